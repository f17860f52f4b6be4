//! Elementwise operations: in vectors on floats, and else one element at a time.

mod lanewise;
mod plain;

pub use lanewise::{AddTo, EveryOther, Identity, Pairwise, over_lines, pairwise};

use super::axes::{Axis, axes_of, merged};
use super::simd::for_vector;
use super::steps::{Place, Steps};
use super::{Kernel, copy};
use crate::jit::{DType, Elementwise, Layout};

/// `out` may be the very buffer of a row-major argument of its own dtype.
pub fn map(op: Elementwise, args: &[(DType, Layout)]) -> Kernel {
    let last = args[args.len() - 1].0;
    let result = match op {
        Elementwise::Compare(_) => DType::Bool,
        Elementwise::Convert(to) => to,
        _ => last,
    };
    if result == last && matches!(op, Elementwise::Convert(_)) {
        return copy(result, &Layout::row_major(&args[0].1.shape), &args[0].1);
    }
    vectorized(op, result, args).unwrap_or_else(|| plain::plan(op, last, result, loops(result, args)))
}

fn loops(result: DType, args: &[(DType, Layout)]) -> Vec<Axis> {
    let out = Layout::row_major(&args[0].1.shape);
    let mut operands = vec![(result.bytes(), &out)];
    operands.extend(args.iter().map(|(dtype, layout)| (dtype.bytes(), layout)));
    merged(axes_of(&operands))
}

/// Arguments that cannot be read as vectors are first copied into row-major order.
fn vectorized(op: Elementwise, result: DType, args: &[(DType, Layout)]) -> Option<Kernel> {
    use lanewise::plan;

    let last = args[args.len() - 1].0;
    let lanes = [DType::F64, DType::F32].into_iter().find(|&dtype| dtype == result || dtype == last)?;
    let axes = loops(result, args);
    let line = *axes.last()?;
    // A long function would waste its lanes on short lines.
    let short = axes.len() > 1 && line.length < 8 && matches!(op, Elementwise::Unary(_));
    let (mut steps, mut places, mut args) = (Steps::default(), Place::ARGS, args.to_vec());
    let can_repeat = |dtype| op.arity() > 1 && dtype == lanes;
    for (((dtype, layout), place), step) in args.iter_mut().zip(&mut places).zip(&line.steps[1..]) {
        if short || (*step != dtype.bytes() as isize && !(*step == 0 && can_repeat(*dtype))) {
            let (ordered, temporary) =
                (Layout::row_major(&layout.shape), steps.temporary(layout.size() * dtype.bytes()));
            steps.push(copy(*dtype, &ordered, layout), temporary, &[*place]);
            (*layout, *place) = (ordered, temporary);
        }
    }
    steps.push(for_vector!(lanes, plan(op, last, result, loops(result, &args)))?, Place::OUT, &places);
    Some(steps.finish())
}
