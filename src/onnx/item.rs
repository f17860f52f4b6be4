//! What a name in a graph can stand for.

use super::{Elem, Form};
use crate::jit::Value;

/// An IR value with the element type that the file declares for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Operand {
    pub value: Value,
    pub elem: Elem,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Item {
    Tensor(Operand),
    /// The result of a node that was refused. The walk goes on, to find the other obstacles.
    Failed,
}

impl Item {
    /// The IR values that make up the item.
    pub fn parts(&self) -> (Form, Elem, Vec<Value>) {
        match self {
            Self::Tensor(x) => (Form::Tensor, x.elem, vec![x.value]),
            Self::Failed => (Form::Nothing, Elem::F32, Vec::new()),
        }
    }
}
