//! Looks at a file before it is parsed: says what it is if it is no model, and checks its size.

use super::wire::{Damage, fields, number};
use super::{ensure, limits, refuse};
use crate::jit::Result;

pub const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// What files that get mistaken for models start with.
const OTHER_FORMATS: [(&[u8], &str); 8] = [
    (LFS_POINTER, "a Git LFS pointer, not the model; fetch the model with `git lfs pull`"),
    (b"PK\x03\x04", "a zip archive, as PyTorch, Keras and Stable-Baselines3 save; unpack it, or export it to ONNX"),
    (b"\x1f\x8b", "compressed with gzip; unpack it first"),
    (b"\x89HDF", "an HDF5 file, as Keras saves; export it to ONNX"),
    (b"\x80\x02", "a Python pickle; export the model in it to ONNX"),
    (b"\x80\x04", "a Python pickle; export the model in it to ONNX"),
    (b"\x80\x05", "a Python pickle; export the model in it to ONNX"),
    (b"\x93NUMPY", "a NumPy array, not a model"),
];

pub fn screen(bytes: &[u8]) -> Result<()> {
    ensure!(!bytes.is_empty(), "the file is empty; download or export it again");
    if let Some((_, what)) = OTHER_FORMATS.iter().find(|(start, _)| bytes.starts_with(start)) {
        refuse!("the file is {what}");
    }
    let start = bytes[..bytes.len().min(1024)].to_ascii_lowercase();
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start).trim_ascii_start();
    let has_tag = |tag: &[u8]| text.windows(tag.len()).any(|window| window == tag);
    let is_page = text.starts_with(b"<") && [&b"html"[..], b"<head", b"<body"].into_iter().any(has_tag);
    ensure!(!is_page, "the file is an HTML page, not a model; download the raw file instead of the page about it");
    limits::check(bytes.len(), limits::MEMORY, "bytes of files")?;
    // Writers put the IR version first.
    let starts_well = bytes[0] == 0x08;
    match Census::default().count(Message::Model, bytes, 0)? {
        None => Ok(()),
        Some(Damage::CutShort) if starts_well => refuse!("the file is truncated; download or copy it again"),
        Some(_) if starts_well => refuse!("the file is damaged or truncated; download or export it again"),
        Some(_) => refuse!("the file is not an ONNX model in binary form; export the model to ONNX"),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Message {
    Model,
    Graph,
    Function,
    Node,
    Attribute,
    SparseTensor,
    /// A level of the description of an input or output, with this many levels of messages below it.
    Description(u8),
    Tensor,
}

impl Message {
    fn child(self, field: u32) -> Option<Self> {
        use Message::*;
        Some(match (self, field) {
            (Model, number::MODEL_GRAPH) | (Attribute, number::ATTRIBUTE_GRAPH) => Graph,
            (Model, number::MODEL_FUNCTION) => Function,
            (Graph, number::GRAPH_NODE) | (Function, number::FUNCTION_NODE) => Node,
            (Node, number::NODE_ATTRIBUTE) | (Function, number::FUNCTION_ATTRIBUTE) => Attribute,
            (Graph, number::GRAPH_INITIALIZER) | (Attribute, number::ATTRIBUTE_TENSOR) | (SparseTensor, 1 | 2) => {
                Tensor
            }
            (Graph, number::GRAPH_SPARSE_INITIALIZER) | (Attribute, number::ATTRIBUTE_SPARSE_TENSOR) => SparseTensor,
            (Graph, number::GRAPH_INPUT | number::GRAPH_OUTPUT) => Description(3),
            (Description(below @ (3 | 1)), 2) | (Description(below @ 2), 1) => Description(below - 1),
            _ => return None,
        })
    }
}

/// Two bytes of file can become hundreds once parsed, so the parts are counted first.
#[derive(Default)]
struct Census {
    nodes: usize,
    entries: usize,
}

impl Census {
    fn count(&mut self, kind: Message, message: &[u8], graphs_outside: usize) -> Result<Option<Damage>> {
        self.nodes += usize::from(kind == Message::Node);
        limits::check(self.nodes, limits::NODES, "nodes")?;
        limits::check(graphs_outside.saturating_sub(1), limits::SUBGRAPH_NESTING, "levels of nesting of subgraphs")?;
        for field in fields(message) {
            let (number, payload) = match field {
                Ok(field) => (field.number, field.payload),
                Err(damage) => return Ok(Some(damage)),
            };
            let Some(payload) = payload else { continue };
            self.entries += 1;
            limits::check(self.entries, limits::ENTRIES, "names, attributes and other entries")?;
            let Some(child) = kind.child(number) else { continue };
            if self.count(child, payload, graphs_outside + usize::from(child == Message::Graph))?.is_some() {
                return Ok(Some(Damage::Malformed));
            }
        }
        Ok(None)
    }
}
