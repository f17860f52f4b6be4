//! Rearranging elements. All but joining and padding are views, which move no data.

use super::Builder;
use crate::jit::error::require;
use crate::jit::{Layout, Op, Result, Scalar, Shape, Strides, Type, Value, Values};

impl Builder {
    /// The elements that `layout` picks from the row-major elements of `x`.
    pub fn view(&mut self, x: Value, layout: Layout) -> Result<Value> {
        require!(layout.shape.len() == layout.strides.len(), "a view needs one stride per axis");
        self.emit(Op::View(layout.canonical()), &[x])
    }

    /// The transpose of [`view`](Self::view): adds `x` into `base` at the positions of `layout`.
    pub fn spread(&mut self, base: Value, x: Value, layout: Layout) -> Result<Value> {
        require!(layout.shape.len() == layout.strides.len(), "a view needs one stride per axis");
        self.emit(Op::Spread(layout.canonical()), &[base, x])
    }

    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        let layout = Layout::row_major(shape);
        require!(layout.size() == self.size(x), "cannot reshape {:?} to {shape:?}", self.ty(x).shape);
        self.view(x, layout)
    }

    pub fn flatten(&mut self, x: Value) -> Result<Value> {
        self.reshape(x, &[self.size(x)])
    }

    /// The element that is number `flat` in row-major order, as a scalar.
    pub fn element(&mut self, x: Value, flat: usize) -> Result<Value> {
        self.view(x, Layout::run(flat, &[]))
    }

    /// Every element as a scalar, in row-major order.
    pub fn elements(&mut self, x: Value) -> Result<Vec<Value>> {
        (0..self.size(x)).map(|at| self.element(x, at)).collect()
    }

    /// Adds an axis of length 1.
    pub fn insert_axis(&mut self, x: Value, axis: usize) -> Result<Value> {
        let mut shape = self.shape(x);
        require!(axis <= shape.len(), "axis {axis} is out of range for {}", self.ty(x));
        shape.insert(axis, 1);
        self.reshape(x, &shape)
    }

    /// Axis `i` of the result is axis `order[i]` of `x`.
    pub fn transpose(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        let old = Layout::row_major(&self.ty(x).shape);
        let permutes = order.len() == old.shape.len() && (0..order.len()).all(|axis| order.contains(&axis));
        require!(permutes, "{order:?} is not an order of the axes of {}", self.ty(x));
        let (shape, strides) = order.iter().map(|&axis| (old.shape[axis], old.strides[axis])).unzip();
        self.view(x, Layout { offset: 0, shape, strides })
    }

    pub fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        self.check_axis(x, from.max(to))?;
        let mut order: Shape = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.transpose(x, &order)
    }

    /// Swaps the last two axes.
    pub fn transpose_matrices(&mut self, x: Value) -> Result<Value> {
        self.check_axis(x, 1)?;
        self.move_axis(x, self.rank(x) - 1, self.rank(x) - 2)
    }

    pub fn broadcast(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        if self.ty(x).shape[..] == *shape {
            return Ok(x);
        }
        let old = Layout::row_major(&self.ty(x).shape);
        let fits = old.shape.len() <= shape.len()
            && old.shape.iter().rev().zip(shape.iter().rev()).all(|(&from, &to)| from == to || from == 1);
        require!(fits, "cannot broadcast {:?} to {shape:?}", old.shape);
        let added = std::iter::repeat_n(0, shape.len() - old.shape.len());
        let strides: Strides =
            added.chain(old.axes().map(|(length, stride)| if length == 1 { 0 } else { stride })).collect();
        self.view(x, Layout { offset: 0, shape: shape.into(), strides })
    }

    /// `count` elements along an axis, from `start` in steps of `step`, which may be negative.
    pub fn slice(&mut self, x: Value, axis: usize, start: usize, count: usize, step: isize) -> Result<Value> {
        self.check_axis(x, axis)?;
        let mut layout = Layout::row_major(&self.ty(x).shape);
        let line = Layout { offset: start, shape: [count][..].into(), strides: [step][..].into() };
        require!(line.fits_in(layout.shape[axis]), "a slice of axis {axis} reaches outside {}", self.ty(x));
        layout.offset = if count == 0 { 0 } else { start * layout.strides[axis] as usize };
        layout.shape[axis] = count;
        layout.strides[axis] *= if count > 1 { step } else { 1 };
        self.view(x, layout)
    }

    /// The slice at one index of an axis, without that axis.
    pub fn pick(&mut self, x: Value, axis: usize, index: usize) -> Result<Value> {
        let slice = self.slice(x, axis, index, 1, 1)?;
        let mut shape = self.shape(x);
        shape.remove(axis);
        self.reshape(slice, &shape)
    }

    pub fn flip(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.check_axis(x, axis)?;
        let length = self.ty(x).shape[axis];
        self.slice(x, axis, length.saturating_sub(1), length, -1)
    }

    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        self.emit(Op::Concat { axis }, parts)
    }

    /// Joins tensors of one shape along a new axis.
    pub fn stack(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        if axis == 0 && parts.iter().all(|&part| self.rank(part) == 0) {
            return self.emit(Op::Pack([parts.len()][..].into()), parts);
        }
        let parts = parts.iter().map(|&part| self.insert_axis(part, axis)).collect::<Result<Values>>()?;
        self.concat(&parts, axis)
    }

    /// Puts `before` and `after` copies of the scalar `fill` round an axis.
    pub fn pad(&mut self, x: Value, axis: usize, before: usize, after: usize, fill: Value) -> Result<Value> {
        self.check_axis(x, axis)?;
        let mut shape = self.shape(x);
        let mut border = |length| {
            shape[axis] = length;
            self.broadcast(fill, &shape)
        };
        let parts = [border(before)?, x, border(after)?];
        self.concat(&parts, axis)
    }

    /// The integers up to `length` along one axis of a tensor whose other axes have length 1.
    pub fn iota_along(&mut self, rank: usize, axis: usize, length: usize) -> Result<Value> {
        let shape: Shape = (0..rank).map(|other| if other == axis { length } else { 1 }).collect();
        let iota = self.iota(length)?;
        self.reshape(iota, &shape)
    }

    /// The identity matrix, as a view of one short vector.
    pub fn identity(&mut self, dtype: crate::jit::DType, n: usize) -> Result<Value> {
        let line = (0..2 * n + 1).map(|at| Scalar::Bool(at == n));
        self.check_size(&Type::new(dtype, &[n, n]))?;
        let line = self.constant(crate::jit::Tensor::collect(&Type::new(dtype, &[2 * n + 1]), line));
        self.view(line, Layout { offset: n, shape: [n, n][..].into(), strides: [-1, 1][..].into() })
    }

    pub(super) fn check_axis(&self, x: Value, axis: usize) -> Result<()> {
        require!(axis < self.rank(x), "axis {axis} is out of range for {}", self.ty(x));
        Ok(())
    }
}
