//! Gathers and scatters by several indices, turned into ones of rows. Indices here are already checked.

use super::{small_constant, table};
use crate::jit::{Binary, Builder, Combine, DType, Layout, Result, Shape, Tensor, Value};
use crate::onnx::ensure;

/// NumPy's `take`. Constant indices at even steps give a view.
pub fn take(b: &mut Builder, data: Value, indices: Value, axis: usize) -> Result<Value> {
    let known = small_constant(b, indices).map_or(Vec::new(), |indices| indices.ints());
    let step = known.get(1).map_or(0, |second| second - known[0]);
    if known.is_empty() || known.windows(2).any(|pair| pair[1] - pair[0] != step) {
        return b.gather(data, indices, axis);
    }
    let (shape, slice) = (b.shape(data), b.slice(data, axis, known[0] as usize, known.len(), step as isize)?);
    b.reshape(slice, &[&shape[..axis], &b.shape(indices), &shape[axis + 1..]].concat())
}

/// `count` slices of an axis, given by a function of their number.
pub fn take_each(
    b: &mut Builder,
    data: Value,
    axis: usize,
    count: usize,
    index: impl Fn(usize) -> i64,
) -> Result<Value> {
    let indices = table(b, DType::I64, &[count], |at| index(at) as f64)?;
    take(b, data, indices, axis)
}

/// NumPy's `take_along_axis`, without broadcasting.
pub fn take_along(b: &mut Builder, data: Value, indices: Value, axis: usize) -> Result<Value> {
    Rows::along(b, data, indices, axis)?.gather(b, data)
}

/// Places in a tensor that is read as a matrix with rows of `width` elements.
pub struct Rows {
    indices: Value,
    width: usize,
    /// The shape of what lies at those places.
    pub shape: Shape,
}

impl Rows {
    /// Each index's own position, with the index as its coordinate on one axis.
    pub fn along(b: &mut Builder, data: Value, indices: Value, axis: usize) -> Result<Self> {
        let (whole, shape) = (Layout::row_major(&b.shape(data)), b.shape(indices));
        let fits = shape.len() == whole.shape.len()
            && (0..shape.len()).all(|other| other == axis || shape[other] <= whole.shape[other]);
        ensure!(fits, "indices of shape {shape:?} do not fit data of shape {:?}", whole.shape);
        let mut others = Layout { shape: shape.clone(), ..whole.clone() };
        (others.shape[axis], others.strides[axis]) = (1, 0);
        let starts = table(b, DType::I64, &others.shape, |at| others.position(at) as f64)?;
        let steps = b.binary_with(Binary::Mul, indices, whole.strides[axis] as f64)?;
        Ok(Self { indices: b.add(starts, steps)?, width: 1, shape })
    }

    /// The slices that the last axis of `tuples` names, after `batch` axes that both share.
    pub fn of_tuples(b: &mut Builder, data: Value, tuples: Value, batch: usize) -> Result<Self> {
        let (whole, last) = (b.shape(data), b.rank(tuples) - 1);
        let (at, indexed) = (b.shape(tuples), batch + b.ty(tuples).shape[last]);
        let strides = Layout::row_major(&whole[..indexed]).strides;
        let steps = table(b, DType::I64, &[indexed - batch], |axis| strides[batch + axis] as f64)?;
        let within = b.matmul(tuples, steps)?;
        let batch_shape: Shape = (0..last).map(|axis| if axis < batch { at[axis] } else { 1 }).collect();
        let rows_per_batch: usize = whole[batch..indexed].iter().product();
        let starts = table(b, DType::I64, &batch_shape, |at| (at * rows_per_batch) as f64)?;
        let shape = at[..last].iter().chain(&whole[indexed..]).copied().collect();
        Ok(Self { indices: b.add(starts, within)?, width: whole[indexed..].iter().product(), shape })
    }

    pub fn gather(&self, b: &mut Builder, data: Value) -> Result<Value> {
        let (matrix, indices) = self.operands(b, data)?;
        let picked = b.gather(matrix, indices, 0)?;
        b.reshape(picked, &self.shape)
    }

    pub fn scatter(&self, b: &mut Builder, combine: Combine, data: Value, updates: Value) -> Result<Value> {
        let given = b.shape(updates);
        ensure!(given == self.shape, "the updates have shape {given:?}, but the indices need {:?}", self.shape);
        let (matrix, indices) = self.operands(b, data)?;
        let updates = b.reshape(updates, &[b.size(indices), b.ty(matrix).shape[1]])?;
        let updated = b.scatter(combine, matrix, indices, updates)?;
        b.reshape(updated, &b.shape(data))
    }

    /// The data as a matrix and flat indices into it. Rows are widened over runs of constant consecutive indices.
    fn operands(&self, b: &mut Builder, data: Value) -> Result<(Value, Value)> {
        let rows = b.size(data) / self.width.max(1);
        let (mut indices, mut run) = (b.flatten(self.indices)?, 1);
        if let Some(known) = small_constant(b, indices).filter(|known| rows > 0 && known.size() > 0) {
            let known = known.ints();
            let starts = (0..known.len()).filter(|&at| at == 0 || known[at] != known[at - 1] + 1);
            run = starts.flat_map(|at| [at, known[at] as usize]).chain([known.len()]).fold(rows, common_divisor);
            let wide: Vec<i64> = known.iter().step_by(run).map(|index| index / run as i64).collect();
            indices = b.constant(Tensor::from_i64(&[wide.len()], wide));
        }
        Ok((b.reshape(data, &[rows / run, self.width * run])?, indices))
    }
}

fn common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { common_divisor(b, a % b) }
}
