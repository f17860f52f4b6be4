//! The gather and scatter families. Every index is checked, at run time if it is not known before.

use super::formulas::indices::{Rows, take, take_each};
use super::formulas::{check_table, table};
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("Gather", 1, gather),
    op("GatherElements", 11, |n| elements(n).and_then(|rows| gather_rows(n, &rows))),
    op("GatherND", 11, |n| tuples(n, n.attr("batch_dims", 0)?).and_then(|rows| gather_rows(n, &rows))),
    op("Scatter", 9, |n| elements(n).and_then(|rows| scatter_rows(n, &rows))),
    op("ScatterElements", 11, |n| elements(n).and_then(|rows| scatter_rows(n, &rows))),
    op("ScatterND", 11, |n| tuples(n, 0).and_then(|rows| scatter_rows(n, &rows))),
    op("OneHot", 9, one_hot),
    op("Compress", 9, compress),
    op("NonZero", 9, non_zero),
];

fn gather(n: &mut Node) -> Result<()> {
    let (data, indices, axis) = (n.input(0)?, n.integers(1)?, n.axis(0)?);
    let indices = n.indices_into(indices, &[n.ty(data).shape[axis]])?;
    let y = take(n, data, indices, axis)?;
    n.output(y)
}

fn elements(n: &mut Node) -> Result<Rows> {
    let (data, indices, axis) = (n.input(0)?, n.integers(1)?, n.axis(0)?);
    let indices = n.indices_into(indices, &[n.ty(data).shape[axis]])?;
    Rows::along(n, data, indices, axis)
}

fn tuples(n: &mut Node, batch: usize) -> Result<Rows> {
    let ((data, shape), (_, at), indices) = (n.ranked(0, 1..)?, n.ranked(1, 1..)?, n.integers(1)?);
    let depth = at[at.len() - 1];
    let fits = batch < at.len() && batch + depth <= shape.len() && at[..batch] == shape[..batch];
    ensure!(fits, "indices of shape {at:?} with {batch} batch axes do not fit data of shape {shape:?}");
    let indices = n.indices_into(indices, &shape[batch..batch + depth])?;
    Rows::of_tuples(n, data, indices, batch)
}

fn gather_rows(n: &mut Node, rows: &Rows) -> Result<()> {
    let data = n.input(0)?;
    let y = rows.gather(n, data)?;
    n.output(y)
}

fn scatter_rows(n: &mut Node, rows: &Rows) -> Result<()> {
    use Reduction::*;
    let kinds = [
        ("none", None),
        ("add", Some(Sum)),
        ("mul", Some(Prod)),
        ("max", Some(Max)),
        ("min", Some(Min)),
        ("mean", Some(Sum)),
    ];
    let (kind, mut data, mut updates) = (n.choice("reduction", &kinds)?, n.input(0)?, n.input(2)?);
    if kind.is_some() && n.dtype(data) == DType::Bool {
        (data, updates) = (n.convert(data, DType::I64)?, n.convert(updates, DType::I64)?);
    }
    let mut y = rows.scatter(n, kind.map_or(Combine::Set, Combine::With), data, updates)?;
    if n.maybe("reduction")? == Some("mean") {
        let one = n.number(data, 1.0);
        let (shape, ones) = (n.shape(data), n.broadcast(one, &rows.shape)?);
        let own = n.broadcast(one, &shape)?;
        let counts = rows.scatter(n, Combine::With(Sum), own, ones)?;
        if !n.dtype(y).is_float() {
            // The mean of integers rounds down.
            let excess = n.binary(Binary::Mod, y, counts)?;
            y = n.sub(y, excess)?;
        }
        y = n.div(y, counts)?;
    }
    n.output(y)
}

fn one_hot(n: &mut Node) -> Result<()> {
    let (indices, values) = (n.rounded(0)?, n.input(2)?);
    let depth = match n.known_floats(1)?[..] {
        [depth] if depth >= 1.0 => depth as usize,
        _ => refuse!("the depth must be one number of 1 or more"),
    };
    ensure!(n.size(values) == 2, "input {} must hold two values", n.input_name(2));
    let rank = n.rank(indices) + 1;
    let axis = axis_index(n.attr("axis", -1)?, rank)?;
    check_table(n, &Type::new(DType::I64, &[depth]))?;
    let indices = n.convert(indices, DType::I64)?;
    let (indices, places) = (n.insert_axis(indices, axis)?, n.iota_along(rank, axis, depth)?);
    let (negative, from_end) =
        (n.compare_with(Compare::Lt, indices, 0.0)?, n.binary_with(Binary::Add, indices, depth as f64)?);
    let indices = if n.opset < 11 { indices } else { n.select(negative, from_end, indices)? };
    let (hit, off, on) = (n.compare(Compare::Eq, indices, places)?, n.element(values, 0)?, n.element(values, 1)?);
    let y = n.select(hit, on, off)?;
    n.output_as(y, n.elem(2)?)
}

/// Where a known input is not zero. The number of such places sets a shape, so it cannot wait for run time.
fn places_of_non_zeros(n: &Node, slot: usize) -> Result<Vec<usize>> {
    check_table(n, n.ty(n.input(slot)?))?;
    Ok(n.known(slot)?.iter().enumerate().filter(|(_, element)| element.bool()).map(|(at, _)| at).collect())
}

fn compress(n: &mut Node) -> Result<()> {
    let (x, places) = (n.input(0)?, places_of_non_zeros(n, 1)?);
    let (x, axis) = if n.maybe::<i64>("axis")?.is_some() { (x, n.axis(0)?) } else { (n.flatten(x)?, 0) };
    let length = n.ty(x).shape[axis];
    ensure!(places.iter().all(|&at| at < length), "the condition is longer than the axis of {length}");
    let y = take_each(n, x, axis, places.len(), |at| places[at] as i64)?;
    n.output(y)
}

fn non_zero(n: &mut Node) -> Result<()> {
    let (whole, places) = (Layout::row_major(&n.ranked(0, ..)?.1), places_of_non_zeros(n, 0)?);
    let y = table(n, DType::I64, &[whole.shape.len(), places.len()], |at| {
        let axis = at / places.len();
        (places[at % places.len()] / whole.strides[axis] as usize % whole.shape[axis]) as f64
    })?;
    n.output_as(y, Elem::I64)
}
