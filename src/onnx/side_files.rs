//! Files of weights beside a model. Each is read once, and only from the model's own folder.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

use super::schema::TensorProto;
use super::{ensure, limits, refuse};
use crate::jit::{Error, Result};

/// Where a tensor lies in a side file.
pub struct Extent<'m> {
    pub location: &'m str,
    pub offset: usize,
    pub length: Option<usize>,
}

impl<'m> Extent<'m> {
    /// `None` for a tensor whose data is in the model file.
    pub fn of(tensor: &'m TensorProto) -> Result<Option<Self>> {
        const EXTERNAL: i32 = 1;
        if tensor.data_location() != EXTERNAL {
            return Ok(None);
        }
        let entry = |key| tensor.external_data.iter().rfind(|entry| entry.key() == key).map(|entry| entry.value());
        let number = |key| {
            let parse = |text: &str| text.parse().map_err(|_| Error::Invalid(format!("its {key} {text:?} is no size")));
            entry(key).map(parse).transpose()
        };
        let Some(location) = entry("location") else { refuse!("it lies in a side file, but names none") };
        Ok(Some(Self { location, offset: number("offset")?.unwrap_or(0), length: number("length")? }))
    }
}

#[derive(Default)]
pub struct SideFiles {
    /// The model's own file, if it came from one.
    model_path: Option<PathBuf>,
    contents: Mutex<BTreeMap<String, Bytes>>,
}

impl SideFiles {
    pub fn new(model_path: Option<PathBuf>, contents: BTreeMap<String, Bytes>) -> Self {
        Self { model_path, contents: Mutex::new(contents) }
    }

    /// The files read so far.
    pub fn contents(&self) -> MutexGuard<'_, BTreeMap<String, Bytes>> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn file(&self, location: &str) -> Result<Bytes> {
        let mut contents = self.contents();
        if let Some(content) = contents.get(location) {
            return Ok(content.clone());
        }
        let already = contents.values().map(Bytes::len).sum();
        let content = read_file(&self.locate(location)?, already).map_err(|error| match error {
            Error::Invalid(why) => Error::Invalid(format!("the side file {location:?} cannot be read: {why}")),
            limit => limit,
        })?;
        contents.insert(location.into(), content.clone());
        Ok(content)
    }

    /// The `length` bytes of a tensor.
    pub fn slice(&self, extent: &Extent, length: usize) -> Result<Bytes> {
        let Extent { location, offset, .. } = *extent;
        let stated = extent.length.unwrap_or(length);
        ensure!(stated == length, "it has {stated} bytes in the side file {location:?}, but its shape needs {length}");
        let (content, end) = (self.file(location)?, offset.saturating_add(length));
        ensure!(
            !content.starts_with(super::screening::LFS_POINTER),
            "the side file {location:?} is a Git LFS pointer; fetch it with `git lfs pull`"
        );
        ensure!(
            end <= content.len(),
            "the side file {location:?} is too short, at {} bytes; download or copy it again",
            content.len()
        );
        Ok(content.slice(offset..end))
    }

    fn locate(&self, location: &str) -> Result<PathBuf> {
        let outside =
            format!("the side file {location:?} lies outside the model's folder; put a copy beside the model");
        let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        ensure!(Path::new(location).components().all(stays), "{outside}");
        let Some(folder) = self.model_path.as_deref().and_then(Path::parent) else {
            refuse!("its data is in the side file {location:?}; pass the model's path, so that this can be found")
        };
        let (Ok(folder), Ok(path)) = (folder.canonicalize(), folder.join(location).canonicalize()) else {
            refuse!("the side file {location:?} is missing; copy it into the model's folder, {}", folder.display())
        };
        ensure!(path.starts_with(folder), "{outside}");
        Ok(path)
    }
}

/// A regular file's bytes, which with `already` bytes must stay within the memory limit.
pub fn read_file(path: &Path, already: usize) -> Result<Bytes> {
    let invalid = |error: std::io::Error| Error::Invalid(error.to_string());
    let metadata = path.metadata().map_err(invalid)?;
    // Reading a pipe or a device might never end.
    ensure!(metadata.is_file(), "it is not a regular file");
    limits::check(already.saturating_add(metadata.len() as usize), limits::MEMORY, "bytes of files")?;
    Ok(std::fs::read(path).map_err(invalid)?.into())
}
