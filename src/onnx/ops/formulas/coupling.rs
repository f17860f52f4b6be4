//! Class probabilities from those of pairs, by the second method of Wu, Lin and Weng (2004).
//!
//! The iteration stops where LIBSVM's does, so that results equal those of the trained model.

use super::{affine, clamp, table};
use crate::jit::{Binary, Builder, Compare, DType, Reduction, Result, Unary, Value};

const LEAST_CHANCE: f64 = 1e-7;
const MAX_SWEEPS: i64 = 100;

/// `chances[row, pair]` is the probability that the first class of the pair beats the second.
pub fn coupled_probabilities(
    b: &mut Builder,
    chances: Value,
    pairs: &[(usize, usize)],
    classes: usize,
) -> Result<Value> {
    let (rows, form) = (b.ty(chances).shape[0], quadratic_form(b, chances, pairs, classes)?);
    let even = b.number(chances, 1.0 / classes as f64);
    let (start, sweeps, go) =
        (b.broadcast(even, &[rows, classes, 1])?, b.int(MAX_SWEEPS.max(classes as i64)), b.bool(true));
    let last = b.repeat_while(sweeps, go, &[start], |b, _, shares| -> Result<_> {
        let errors = residuals(b, form, shares[0])?;
        let errors = b.unary(Unary::Abs, errors)?;
        let worst = b.reduce(Reduction::Max, errors, &[1], true)?;
        let unsettled = b.compare_with(Compare::Ge, worst, 0.005 / classes as f64)?;
        let next = (0..classes).try_fold(shares[0], |shares, class| improved(b, form, shares, class))?;
        let count = b.convert(unsettled, DType::I64)?;
        let count = b.reduce_all(Reduction::Sum, count)?;
        Ok((b.compare_with(Compare::Gt, count, 0.0)?, vec![b.select(unsettled, next, shares[0])?]))
    })?;
    b.reshape(last[0], &[rows, classes])
}

/// The matrices `Q[row, class, class]` of the form `pᵀQp` that the probabilities minimise.
fn quadratic_form(b: &mut Builder, chances: Value, pairs: &[(usize, usize)], classes: usize) -> Result<Value> {
    let wins = clamp(b, chances, LEAST_CHANCE, 1.0 - LEAST_CHANCE)?;
    let (losses, zero) = (affine(b, wins, -1.0, 1.0)?, b.number(wins, 0.0));
    let both = b.concat(&[wins, losses], 1)?;
    let both = b.pad(both, 1, 0, 1, zero)?;
    let mut places = vec![2 * pairs.len(); classes * classes];
    for (at, &(first, second)) in pairs.iter().enumerate() {
        (places[first * classes + second], places[second * classes + first]) = (at, pairs.len() + at);
    }
    let places = table(b, DType::I64, &[classes, classes], |at| places[at] as f64)?;
    let beats = b.gather(both, places, 1)?;
    let (beaten, identity) = (b.transpose_matrices(beats)?, b.identity(b.dtype(beats), classes)?);
    let (squares, crossed) = (b.mul(beaten, beaten)?, b.mul(beats, beaten)?);
    let sums = b.reduce(Reduction::Sum, squares, &[2], true)?;
    let diagonal = b.mul(sums, identity)?;
    b.sub(diagonal, crossed)
}

/// `pᵀQp - Qp`, which is zero at the minimum.
fn residuals(b: &mut Builder, form: Value, shares: Value) -> Result<Value> {
    let (gradient, row) = (b.matmul(form, shares)?, b.transpose_matrices(shares)?);
    let value = b.matmul(row, gradient)?;
    b.sub(value, gradient)
}

/// One step along the coordinate of a class, scaled back to a total of 1.
fn improved(b: &mut Builder, form: Value, shares: Value, class: usize) -> Result<Value> {
    let (residuals, row) = (residuals(b, form, shares)?, b.slice(form, 1, class, 1, 1)?);
    let (residual, curvature) = (b.slice(residuals, 1, class, 1, 1)?, b.slice(row, 2, class, 1, 1)?);
    let (step, zero) = (b.div(residual, curvature)?, b.number(shares, 0.0));
    let change = b.pad(step, 1, class, b.ty(shares).shape[1] - 1 - class, zero)?;
    let (moved, total) = (b.add(shares, change)?, b.binary_with(Binary::Add, step, 1.0)?);
    b.div(moved, total)
}
