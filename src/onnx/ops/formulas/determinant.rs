//! Determinants by elimination with complete pivoting, whose first derivatives hold at singular matrices too.

use super::indices::take_along;
use super::{affine, divided_unless_zero};
use crate::jit::{Binary, Builder, Compare, DType, Reduction, Result, Type, Unary, Value};
use crate::onnx::limits;

/// Each row costs a few dozen instructions.
const MAX_ORDER: usize = 256;

/// Takes `[count, n, n]` to `[count]`.
pub fn determinants(b: &mut Builder, mut x: Value) -> Result<Value> {
    let (count, order) = (b.ty(x).shape[0], b.ty(x).shape[1]);
    limits::check(order, MAX_ORDER, "rows in a determinant")?;
    let mut product = b.filled(&Type::new(b.dtype(x), &[count, 1, 1]), crate::jit::Scalar::Int(1))?;
    for _ in 2..order {
        let factor;
        (factor, x) = eliminate(b, x)?;
        product = b.mul(product, factor)?;
    }
    let (product, flat) = (b.flatten(product)?, b.reshape(x, &[count, order.min(2).pow(2)])?);
    let rest = match order {
        0 => return Ok(product),
        1 => b.flatten(flat)?,
        _ => {
            let entries = (0..4).map(|at| b.pick(flat, 1, at)).collect::<Result<Vec<_>>>()?;
            let (main, other) = (b.mul(entries[0], entries[3])?, b.mul(entries[1], entries[2])?);
            b.sub(main, other)?
        }
    };
    b.mul(product, rest)
}

/// The signed pivot of each matrix, and what is left when its row and column are eliminated.
fn eliminate(b: &mut Builder, x: Value) -> Result<(Value, Value)> {
    let (count, order) = (b.ty(x).shape[0], b.ty(x).shape[1]);
    let flat = b.reshape(x, &[count, 1, order * order])?;
    let sizes = b.unary(Unary::Abs, flat)?;
    let largest = b.arg_reduce(Reduction::Max, sizes, 2, true)?;
    let row = b.binary_with(Binary::Div, largest, order as f64)?;
    let column = b.binary_with(Binary::Rem, largest, order as f64)?;
    let (x, row_sign) = move_to_front(b, x, row, 1)?;
    let (x, column_sign) = move_to_front(b, x, column, 2)?;
    let (top, lower) = (b.slice(x, 1, 0, 1, 1)?, b.slice(x, 1, 1, order - 1, 1)?);
    let (pivot, beside) = (b.slice(top, 2, 0, 1, 1)?, b.slice(top, 2, 1, order - 1, 1)?);
    let (below, minor) = (b.slice(lower, 2, 0, 1, 1)?, b.slice(lower, 2, 1, order - 1, 1)?);
    let factors = divided_unless_zero(b, below, pivot)?;
    let removed = b.mul(factors, beside)?;
    let sign = b.mul(row_sign, column_sign)?;
    let sign = b.convert(sign, b.dtype(x))?;
    Ok((b.mul(pivot, sign)?, b.sub(minor, removed)?))
}

/// Moves one row or column of each matrix before the others, and gives the sign of that permutation.
fn move_to_front(b: &mut Builder, x: Value, index: Value, axis: usize) -> Result<(Value, Value)> {
    let shape = b.shape(x);
    let places = b.iota_along(3, axis, shape[axis])?;
    let (first, passed) = (b.compare_with(Compare::Eq, places, 0.0)?, b.compare(Compare::Le, places, index)?);
    let passed = b.convert(passed, DType::I64)?;
    let shifted = b.sub(places, passed)?;
    let sources = b.select(first, index, shifted)?;
    let sources = b.broadcast(sources, &shape)?;
    let parity = b.binary_with(Binary::Rem, index, 2.0)?;
    Ok((take_along(b, x, sources, axis)?, affine(b, parity, -2.0, 1.0)?))
}
