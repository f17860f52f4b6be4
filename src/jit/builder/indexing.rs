//! Indexing at run time, and the guards that go with it.

use super::Builder;
use crate::jit::{Binary, Combine, Compare, Op, Result, Shape, Value};

impl Builder {
    /// `x`, with a fault at run time unless all of `ok` is true. It only runs if the result is used.
    pub fn guard(&mut self, x: Value, ok: Value, message: &str) -> Result<Value> {
        self.emit(Op::Guard(message.into()), &[x, ok])
    }

    /// Indices into an axis of this length (a scalar): negative ones count from the end, and others
    /// outside it fault with the message. Constant indices give a constant unless they fault.
    pub fn checked_indices(&mut self, indices: Value, length: Value, message: &str) -> Result<Value> {
        let negative = self.compare_with(Compare::Lt, indices, 0.0)?;
        let from_end = self.add(indices, length)?;
        let indices = self.select(negative, from_end, indices)?;
        let above = self.compare_with(Compare::Ge, indices, 0.0)?;
        let below = self.compare(Compare::Lt, indices, length)?;
        let inside = self.binary(Binary::And, above, below)?;
        self.guard(indices, inside, message)
    }

    /// NumPy's `take`, for indices that are known or checked to be in range.
    pub fn gather(&mut self, data: Value, indices: Value, axis: usize) -> Result<Value> {
        let rows = self.move_axis(data, axis, 0)?;
        let picked = self.emit(Op::Gather, &[rows, indices])?;
        let count = self.rank(indices);
        let order: Shape = (count..count + axis).chain(0..count).chain(count + axis..self.rank(picked)).collect();
        self.transpose(picked, &order)
    }

    /// Updates rows of `data`, at indices that are known or checked to be in range.
    pub fn scatter(&mut self, combine: Combine, data: Value, indices: Value, updates: Value) -> Result<Value> {
        self.emit(Op::Scatter(combine), &[data, indices, updates])
    }
}
