//! Reductions, running totals and rankings.

use super::formulas::indices::take_along;
use super::formulas::{affine, floating, is_infinite, mean, norm, replaced};
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("ReduceSum", 1, |n| reduce(n, 13, sum)),
    op("ReduceProd", 1, |n| reduce(n, 18, |b, x, axes| b.reduce(Reduction::Prod, x, axes, true))),
    op("ReduceMax", 1, |n| extreme(n, Reduction::Max)),
    op("ReduceMin", 1, |n| extreme(n, Reduction::Min)),
    op("ReduceMean", 1, |n| reduce(n, 18, mean)),
    op("ReduceL1", 1, |n| reduce(n, 18, |b, x, axes| norm(b, x, 1.0, axes))),
    op("ReduceL2", 1, |n| reduce(n, 18, |b, x, axes| floating(b, x).and_then(|x| norm(b, x, 2.0, axes)))),
    op("ReduceSumSquare", 1, |n| reduce(n, 18, |b, x, axes| b.mul(x, x).and_then(|x| sum(b, x, axes)))),
    op("ReduceLogSum", 1, |n| reduce(n, 18, log_sum)),
    op("ReduceLogSumExp", 1, |n| reduce(n, 18, log_sum_exp)),
    op("ArgMax", 1, |n| arg_extreme(n, Reduction::Max)),
    op("ArgMin", 1, |n| arg_extreme(n, Reduction::Min)),
    op("TopK", 1, top_k),
    op("CumSum", 11, |n| running(n, Reduction::Sum)),
    op("CumProd", 26, |n| running(n, Reduction::Prod)),
    op("LogCumSumExp", 29, log_cum_sum_exp),
];

/// Applies a reduction that keeps its axes. They are an input from opset `since` on.
fn reduced(
    n: &mut Node,
    since: i64,
    over: impl FnOnce(&mut Builder, Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let (x, shape) = n.ranked(0, ..)?;
    let mut axes = axis_list(&n.moved_ints("axes", since, 1)?.unwrap_or_default(), shape.len())?;
    if !n.flag("noop_with_empty_axes", false)? && axes.is_empty() {
        axes = (0..shape.len()).collect();
    }
    let y = over(n, x, &axes)?;
    if n.flag("keepdims", true)? {
        return Ok(y);
    }
    n.reshape(y, &(0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect::<Shape>())
}

fn reduce(n: &mut Node, since: i64, over: fn(&mut Builder, Value, &[usize]) -> Result<Value>) -> Result<()> {
    let y = reduced(n, since, over)?;
    n.output(y)
}

fn extreme(n: &mut Node, kind: Reduction) -> Result<()> {
    let y = reduced(n, 18, |b, x, axes| {
        if b.dtype(x) != DType::Bool {
            return b.reduce(kind, x, axes, true);
        }
        let x = b.convert(x, DType::I64)?;
        let y = b.reduce(kind, x, axes, true)?;
        b.compare_with(Compare::Gt, y, 0.0)
    })?;
    // The extreme of no integers is the bound of their own type.
    if n.size(n.input(0)?) == 0 { n.output_saturated(y, n.elem(0)?) } else { n.output(y) }
}

fn sum(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    b.reduce(Reduction::Sum, x, axes, true)
}

fn log_sum(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let x = floating(b, x)?;
    let total = sum(b, x, axes)?;
    b.unary(Unary::Log, total)
}

fn log_sum_exp(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let x = floating(b, x)?;
    let peak = b.reduce(Reduction::Max, x, axes, true)?;
    let infinite = is_infinite(b, peak)?;
    let shift = replaced(b, peak, infinite, 0.0)?;
    let shifted = b.sub(x, shift)?;
    let weights = b.unary(Unary::Exp, shifted)?;
    let y = log_sum(b, weights, axes)?;
    b.add(y, shift)
}

fn arg_extreme(n: &mut Node, kind: Reduction) -> Result<()> {
    let (x, axis, keep) = (n.rounded(0)?, n.axis(0)?, n.flag("keepdims", true)?);
    let y = if n.flag("select_last_index", false)? {
        let (flipped, last) = (n.flip(x, axis)?, n.ty(x).shape[axis] as f64 - 1.0);
        let from_end = n.arg_reduce(kind, flipped, axis, keep)?;
        affine(n, from_end, -1.0, last)?
    } else {
        n.arg_reduce(kind, x, axis, keep)?
    };
    n.output_as(y, Elem::I64)
}

fn top_k(n: &mut Node) -> Result<()> {
    // A sorted result is right whether or not it was asked for.
    n.ignore(&["sorted"]);
    let (x, seen, axis, descending) = (n.input(0)?, n.rounded(0)?, n.axis(-1)?, n.flag("largest", true)?);
    let (count, length) = (if n.opset < 10 { n.required("k")? } else { n.known_int(1)? }, n.ty(x).shape[axis]);
    ensure!((0..=length as i64).contains(&count), "it cannot take {count} of {length} elements");
    let last = n.rank(x) - 1;
    let rows = n.move_axis(seen, axis, last)?;
    let order = n.emit(crate::jit::Op::ArgSort { descending }, &[rows])?;
    let order = n.move_axis(order, last, axis)?;
    let indices = n.slice(order, axis, 0, count as usize, 1)?;
    n.output_if_wanted(n.elem(0)?, |n| take_along(n, x, indices, axis))?;
    n.output_as(indices, Elem::I64)
}

fn running(n: &mut Node, kind: Reduction) -> Result<()> {
    let (mut x, shape) = n.ranked(0, 1..)?;
    let (axis, reverse) = (axis_index(n.known_int(1)?, shape.len())?, n.flag("reverse", false)?);
    if n.flag("exclusive", false)? && shape[axis] > 0 {
        let (kept, identity) = (n.slice(x, axis, reverse.into(), shape[axis] - 1, 1)?, n.number(x, kind.identity()));
        x = n.pad(kept, axis, (!reverse).into(), reverse.into(), identity)?;
    }
    let y = match (kind, reverse) {
        (Reduction::Sum, _) => n.emit(crate::jit::Op::CumSum { axis, reverse }, &[x])?,
        (_, false) => prefixes(n, x, axis, Builder::mul)?,
        (_, true) => {
            let flipped = n.flip(x, axis)?;
            let y = prefixes(n, flipped, axis, Builder::mul)?;
            n.flip(y, axis)?
        }
    };
    n.output(y)
}

/// Joins each element with all before it, by doubling the reach of each pass.
fn prefixes(
    b: &mut Builder,
    mut x: Value,
    axis: usize,
    join: fn(&mut Builder, Value, Value) -> Result<Value>,
) -> Result<Value> {
    let length = b.ty(x).shape[axis];
    for reach in (0..).map(|pass| 1 << pass).take_while(|&reach| reach < length) {
        let (earlier, later) = (b.slice(x, axis, 0, length - reach, 1)?, b.slice(x, axis, reach, length - reach, 1)?);
        let parts = [b.slice(x, axis, 0, reach, 1)?, join(b, earlier, later)?];
        x = b.concat(&parts, axis)?;
    }
    Ok(x)
}

fn log_cum_sum_exp(n: &mut Node) -> Result<()> {
    let (x, axis) = (n.floats(0)?, n.axis(0)?);
    let y = prefixes(n, x, axis, log_add_exp)?;
    n.output(y)
}

fn log_add_exp(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    let greater = b.compare(Compare::Gt, x, y)?;
    let (high, low) = (b.select(greater, x, y)?, b.select(greater, y, x)?);
    let (gap, equal, infinite) = (b.sub(low, high)?, b.compare(Compare::Eq, x, y)?, is_infinite(b, high)?);
    let undefined = b.binary(Binary::And, equal, infinite)?;
    let gap = replaced(b, gap, undefined, 0.0)?;
    let excess = b.unary(Unary::Softplus, gap)?;
    b.add(high, excess)
}
