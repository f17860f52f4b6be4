//! What a file declares about its inputs and outputs.

use rustc_hash::{FxHashMap, FxHashSet};

use super::plan::initializers;
use super::schema::{NodeProto, ValueInfoProto, tensor_shape_proto::Dimension};
use super::{Elem, Model, refuse};
use crate::jit::{Result, Shape};

pub enum Axis {
    Fixed(usize),
    /// The name may be empty.
    Symbolic(String),
}

pub struct Input {
    pub name: String,
    pub elem: Result<Elem>,
    /// `None` where not even the rank is declared.
    pub axes: Option<Vec<Axis>>,
    /// Whether an initializer has the same name.
    pub has_default: bool,
}

pub fn declared_elem(info: &ValueInfoProto) -> Result<Elem> {
    match info.r#type.as_ref().and_then(|ty| ty.tensor_type.as_ref()) {
        Some(tensor) => Elem::from_code(tensor.elem_type().into()),
        None => refuse!("it is not declared as a tensor; export the model with plain tensors as inputs"),
    }
}

/// The shape, if every length is declared.
pub fn declared_shape(info: &ValueInfoProto) -> Option<Shape> {
    let shape = info.r#type.as_ref()?.tensor_type.as_ref()?.shape.as_ref()?;
    shape.dim.iter().map(|dimension| dimension.dim_value?.try_into().ok()).collect()
}

fn axis(dimension: &Dimension) -> Axis {
    match dimension.dim_value.map(usize::try_from) {
        Some(Ok(length)) => Axis::Fixed(length),
        _ => Axis::Symbolic(dimension.dim_param().into()),
    }
}

impl Model {
    pub fn inputs(&self) -> Vec<Input> {
        let stored: FxHashSet<_> = initializers(&self.graph).map(|(name, _)| name).collect();
        let describe = |info: &ValueInfoProto| {
            let shape = info.r#type.as_ref().and_then(|ty| ty.tensor_type.as_ref()?.shape.as_ref());
            Input {
                name: info.name().into(),
                elem: declared_elem(info),
                axes: shape.map(|shape| shape.dim.iter().map(axis).collect()),
                has_default: stored.contains(info.name()),
            }
        };
        self.graph.input.iter().map(describe).collect()
    }

    pub(super) fn input_elems(&self) -> FxHashMap<&str, Result<Elem>> {
        self.graph.input.iter().map(|info| (info.name(), declared_elem(info))).collect()
    }

    pub fn outputs(&self) -> Vec<&str> {
        self.graph.output.iter().map(ValueInfoProto::name).collect()
    }

    /// Whether an input, initializer or node of the top-level graph has this name.
    pub fn defines(&self, name: &str) -> bool {
        let is_output = |node: &NodeProto| node.output.iter().any(|output| output == name);
        let is_input = self.graph.input.iter().any(|input| input.name() == name);
        is_input || initializers(&self.graph).any(|stored| stored.0 == name) || self.graph.node.iter().any(is_output)
    }

    pub fn producer(&self) -> String {
        let [name, version] = [self.proto.producer_name(), self.proto.producer_version()].map(String::from_utf8_lossy);
        format!("{name} {version}").trim().into()
    }
}
