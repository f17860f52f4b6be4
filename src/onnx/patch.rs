//! Writes new values of weights into a copy of the file's own bytes, so that all else survives.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use half::{bf16, f16};
use prost::Message;
use rustc_hash::FxHashMap;

use super::schema::{AttributeProto, TensorProto};
use super::side_files::Extent;
use super::stored::{Array, Stored};
use super::wire::{fields, put_payload};
use super::{Elem, Model, ensure, refuse};
use crate::jit::{Result, Scalar, Tensor};

const TENSOR_DATA: &[u32] = &[4, 5, 9, 10];
const TENSOR_EXTERNAL_DATA: &[u32] = &[13];
const ATTRIBUTE_FLOATS: &[u32] = &[2, 7];

/// Changes to a message and to those inside it.
#[derive(Default)]
struct Edit {
    /// The first field with one of these numbers gives way to `replacement`, and the others go.
    replaced: &'static [u32],
    replacement: Vec<u8>,
    inside: FxHashMap<(u32, usize), Edit>,
}

impl Edit {
    fn apply(&self, message: &[u8]) -> Vec<u8> {
        let (mut edited, mut counts) = (Vec::with_capacity(message.len()), FxHashMap::default());
        let mut replacement = &self.replacement[..];
        for field in fields(message).flatten() {
            let count = counts.entry(field.number).or_insert(0);
            match (self.inside.get(&(field.number, *count)), field.payload) {
                (Some(edit), Some(payload)) => put_payload(&mut edited, field.number, &edit.apply(payload)),
                _ if self.replaced.contains(&field.number) => edited.extend(std::mem::take(&mut replacement)),
                _ => edited.extend(field.whole),
            }
            *count += 1;
        }
        edited.extend(replacement);
        edited
    }
}

pub struct Patched {
    pub model: Bytes,
    /// By their new names.
    pub side_files: BTreeMap<String, Bytes>,
}

impl Model {
    pub fn side_file_names(&self) -> Result<BTreeSet<String>> {
        let extents = self.stored().iter().map(|stored| extent(stored.array)).collect::<Result<Vec<_>>>()?;
        Ok(extents.into_iter().flatten().map(|extent| extent.location.into()).collect())
    }

    /// The file with these values for the stored arrays at these positions, and its side files renamed.
    pub fn patched(&self, values: &FxHashMap<usize, Tensor>, renamed: &BTreeMap<String, String>) -> Result<Patched> {
        let (mut root, mut side_files) = (Edit::default(), BTreeMap::new());
        for (old, new) in renamed {
            side_files.insert(new.clone(), self.side_files.file(old)?.to_vec());
        }
        for (index, Stored { array, path, .. }) in self.stored().into_iter().enumerate() {
            let new = values.get(&index).map(|tensor| self.encode(array, tensor)).transpose()?;
            let (replaced, replacement) = match (array, extent(array)?, new) {
                (Array::Tensor(tensor), Some(extent), new) => {
                    let Some(name) = renamed.get(extent.location) else {
                        refuse!("{:?} has no new name", extent.location)
                    };
                    if let (Some((raw, _)), Some(file)) = (new, side_files.get_mut(name)) {
                        // Reading the old values has shown that the file is long enough.
                        file[extent.offset..][..raw.len()].copy_from_slice(&raw);
                    }
                    (TENSOR_EXTERNAL_DATA, relocated(tensor, name))
                }
                (Array::Tensor(tensor), None, Some((raw, elem))) => (TENSOR_DATA, tensor_data(tensor, raw, elem)),
                (Array::Floats(_), _, Some((raw, _))) => (ATTRIBUTE_FLOATS, attribute_floats(array, &raw)),
                _ => continue,
            };
            let edit = path.into_iter().fold(&mut root, |edit, step| edit.inside.entry(step).or_default());
            (edit.replaced, edit.replacement) = (replaced, replacement);
        }
        let side_files = side_files.into_iter().map(|(name, content)| (name, content.into())).collect();
        let patched = Patched { model: root.apply(self.bytes()).into(), side_files };
        self.check_patched(&patched, values)?;
        Ok(patched)
    }

    /// The values in the array's own type, as raw data.
    fn encode(&self, array: Array, values: &Tensor) -> Result<(Vec<u8>, Elem)> {
        let (old, elem) = array.read(self)?;
        ensure!(elem.is_float() && old.size() == values.size(), "the new values do not fit the stored ones");
        let floats = values.iter().map(Scalar::float);
        let raw = match elem {
            Elem::F64 => floats.flat_map(f64::to_le_bytes).collect(),
            Elem::F16 => floats.flat_map(|x| f16::from_f64(x).to_le_bytes()).collect(),
            Elem::Bf16 => floats.flat_map(|x| bf16::from_f64(x).to_le_bytes()).collect(),
            _ => floats.flat_map(|x| (x as f32).to_le_bytes()).collect(),
        };
        Ok((raw, elem))
    }

    /// Reads the values back. They differ where a file splits a message in two, or lets tensors overlap.
    fn check_patched(&self, patched: &Patched, values: &FxHashMap<usize, Tensor>) -> Result<()> {
        let saved = Model::parse(patched.model.clone(), None, patched.side_files.clone())?;
        for (index, Stored { array, name, .. }) in saved.stored().into_iter().enumerate() {
            let Some(wanted) = values.get(&index) else { continue };
            let (found, name) = (array.read(&saved)?.0, name.unwrap_or_default());
            let overflows =
                found.iter().zip(wanted.iter()).any(|(a, b)| a.float().is_infinite() && b.float().is_finite());
            ensure!(!overflows, "a value of {name:?} is too large for the file's element type");
            let same = saved.encode(array, &found)? == saved.encode(array, wanted)?;
            ensure!(same, "the file's layout does not let {name:?} change alone; save it once with the onnx package");
        }
        Ok(())
    }
}

fn extent(array: Array<'_>) -> Result<Option<Extent<'_>>> {
    if let Array::Tensor(tensor) = array { Extent::of(tensor) } else { Ok(None) }
}

/// The entries that place a tensor in a side file of this name. A checksum would no longer hold.
fn relocated(tensor: &TensorProto, name: &str) -> Vec<u8> {
    let mut external_data = tensor.external_data.clone();
    external_data.retain(|entry| entry.key() != "checksum");
    external_data
        .iter_mut()
        .filter(|entry| entry.key() == "location")
        .for_each(|entry| entry.value = Some(name.into()));
    TensorProto { external_data, ..TensorProto::default() }.encode_to_vec()
}

fn singles(raw: &[u8]) -> Vec<f32> {
    raw.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

/// The data, in the field that the old tensor uses.
fn tensor_data(old: &TensorProto, raw: Vec<u8>, elem: Elem) -> Vec<u8> {
    let mut new = TensorProto::default();
    match elem {
        _ if !old.raw_data().is_empty() => new.raw_data = Some(raw.into()),
        Elem::F64 => new.double_data = raw.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect(),
        Elem::F32 => new.float_data = singles(&raw),
        _ => new.int32_data = raw.as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes).into()).collect(),
    }
    new.encode_to_vec()
}

fn attribute_floats(old: Array, raw: &[u8]) -> Vec<u8> {
    let mut new = AttributeProto { floats: singles(raw), ..AttributeProto::default() };
    if old.dims().is_empty() {
        new.f = new.floats.pop();
    }
    new.encode_to_vec()
}
