//! What a name in a graph can stand for.

use std::rc::Rc;

use super::{Elem, Form};
use crate::jit::{Builder, Result, Value};

/// An IR value with the element type that the file declares for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Operand {
    pub value: Value,
    pub elem: Elem,
}

/// A buffer of which only the first `length` places along an axis count. The rest may hold anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ragged {
    pub buffer: Value,
    pub elem: Elem,
    pub axis: usize,
    /// An i64 scalar.
    pub length: Value,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Item {
    Tensor(Operand),
    /// A tensor with one axis whose length is known only at run time.
    Ragged(Ragged),
    /// A sequence whose elements are known one by one. They may differ in shape.
    List(Elem, Rc<[Value]>),
    /// A sequence with one element per row of a buffer, so its axis is 0.
    Rows(Ragged),
    /// An optional value that is absent. One that is present is just the value.
    Nothing,
    /// The result of a node that was refused. The walk goes on, to find the other obstacles.
    Failed,
}

impl Item {
    /// The IR values that make up the item.
    pub fn parts(&self) -> (Form, Elem, Vec<Value>) {
        match self {
            Self::Tensor(x) => (Form::Tensor, x.elem, vec![x.value]),
            Self::Ragged(x) => (Form::Ragged(x.axis), x.elem, vec![x.buffer, x.length]),
            Self::List(elem, values) => (Form::List(values.len()), *elem, values.to_vec()),
            Self::Rows(x) => (Form::Rows, x.elem, vec![x.buffer, x.length]),
            Self::Nothing | Self::Failed => (Form::Nothing, Elem::F32, Vec::new()),
        }
    }

    /// The inverse of [`parts`](Self::parts).
    pub fn from_parts(form: Form, elem: Elem, values: &[Value]) -> Self {
        match (form, values) {
            (Form::Tensor, &[value]) => Self::Tensor(Operand { value, elem }),
            (Form::Ragged(axis), &[buffer, length]) => Self::Ragged(Ragged { buffer, elem, axis, length }),
            (Form::Rows, &[buffer, length]) => Self::Rows(Ragged { buffer, elem, axis: 0, length }),
            (Form::List(_), _) => Self::List(elem, values.into()),
            _ => Self::Nothing,
        }
    }

    /// The item without the unused part of its buffer, if its length turns out to be known.
    pub fn settled(self, b: &mut Builder) -> Result<Self> {
        let (Self::Ragged(x) | Self::Rows(x)) = self else { return Ok(self) };
        let Some(length) = x.known_length(b) else { return Ok(self) };
        let value = b.slice(x.buffer, x.axis, 0, length, 1)?;
        Ok(match self {
            Self::Rows(_) => Self::Rows(Ragged { buffer: value, ..x }),
            _ => Self::Tensor(Operand { value, elem: x.elem }),
        })
    }
}

impl Ragged {
    /// A tensor that fills its buffer.
    pub fn full(b: &mut Builder, x: Operand, axis: usize) -> Self {
        let length = b.ty(x.value).shape[axis];
        Self { buffer: x.value, elem: x.elem, axis, length: b.int(length as i64) }
    }

    pub fn capacity(&self, b: &Builder) -> usize {
        b.ty(self.buffer).shape[self.axis]
    }

    pub fn known_length(&self, b: &Builder) -> Option<usize> {
        usize::try_from(b.splat(self.length)?.int()).ok().filter(|&length| length <= self.capacity(b))
    }
}
