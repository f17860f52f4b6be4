//! Copying and adding between any two layouts.

use std::cmp::Reverse;

use super::axes::{Axis, axes_of, each_turn, merged, repeated, take_inner};
use super::element::{Number, for_number, for_width, read, write};
use super::kernel::{Kernel, Operands};
use super::map::{AddTo, EveryOther, Identity, over_lines};
use super::reduce;
use super::simd::{Vector, for_vector};
use super::steps::{Place, Steps};
use super::transpose::transpose;
use crate::jit::{Binary, DType, Layout, Reduction};

pub fn copy(dtype: DType, out: &Layout, a: &Layout) -> Kernel {
    fn one_by_one<T>(axes: Vec<Axis>) -> Kernel {
        // SAFETY: each turn points at one element of each operand.
        in_strips(axes, |at| unsafe { write::<T>(at.out, read(at.args[0])) })
    }
    let axes = loops(dtype, out, a);
    let fast = match dtype {
        DType::Bool => suits_vectors(dtype, &axes).then(|| runs_of_bytes(axes.clone())),
        DType::F32 => for_vector!(dtype, copy_in_vectors(dtype, &axes)),
        _ => for_vector!(DType::F64, copy_in_vectors(dtype, &axes)),
    };
    fast.unwrap_or_else(|| for_width!(dtype, one_by_one(axes)))
}

fn copy_in_vectors<V: Vector>(dtype: DType, axes: &[Axis]) -> Option<Kernel> {
    let (line, adjacent) = (axes.last()?, dtype.bytes() as isize);
    if suits_vectors(dtype, axes) {
        Some(over_lines::<V, Identity>(axes.to_vec()))
    } else if line.length > 4 && line.steps[..2] == [adjacent, 2 * adjacent] {
        Some(over_lines::<V, EveryOther>(axes.to_vec()))
    } else {
        transpose::<V>(axes)
    }
}

/// `out += a`, where `out` may name a position many times.
pub fn accumulate(dtype: DType, out: &Layout, a: &Layout) -> Kernel {
    fn in_vectors<V: Vector>(axes: Vec<Axis>) -> Kernel {
        over_lines::<V, AddTo>(axes)
    }
    fn one_by_one<T: Number>(axes: Vec<Axis>) -> Kernel {
        // SAFETY: each turn points at one element of each operand.
        in_strips(axes, |at| unsafe { write(at.out, read::<T>(at.out).combine(Binary::Add, read(at.args[0]))) })
    }
    if let Some(axis) = out.axes().position(|(length, stride)| length > 1 && stride == 0) {
        return accumulate_sums(dtype, axis, out.clone(), a);
    }
    let axes = loops(dtype, out, a);
    if dtype.is_float() && suits_vectors(dtype, &axes) {
        for_vector!(dtype, in_vectors(axes))
    } else {
        for_number!(dtype, one_by_one(axes))
    }
}

/// Sums along an axis on which `out` stands still, so that additions need not wait for memory.
fn accumulate_sums(dtype: DType, axis: usize, mut out: Layout, a: &Layout) -> Kernel {
    out.shape.remove(axis);
    out.strides.remove(axis);
    let mut steps = Steps::default();
    let sums = steps.temporary(out.size() * dtype.bytes());
    steps.push(reduce(Reduction::Sum, axis, dtype, a), sums, &[]);
    steps.push(accumulate(dtype, &out, &Layout::row_major(&out.shape)), Place::OUT, &[sums]);
    steps.finish()
}

/// In the order in which `out` lies in memory.
fn loops(dtype: DType, out: &Layout, a: &Layout) -> Vec<Axis> {
    let mut axes = axes_of(&[(dtype.bytes(), out), (dtype.bytes(), a)]);
    axes.sort_by_key(|axis| Reverse(axis.steps[0].abs()));
    merged(axes)
}

fn suits_vectors(dtype: DType, axes: &[Axis]) -> bool {
    let adjacent = dtype.bytes() as isize;
    axes.last()
        .is_some_and(|line| line.length > 3 && line.steps[0] == adjacent && [0, adjacent].contains(&line.steps[1]))
}

fn runs_of_bytes(mut axes: Vec<Axis>) -> Kernel {
    let line = axes.pop().unwrap_or(Axis::ONCE);
    // SAFETY: each turn points at a run of `out`, and at as long a run of the argument or at its one repeated byte.
    each_turn(axes, move |at| unsafe {
        match line.steps[1] {
            0 => at.out.write_bytes(*at.args[0], line.length),
            _ => at.out.copy_from(at.args[0], line.length),
        }
    })
}

/// Calls `each` for every turn, in strips a few elements wide, so that a transposition uses whole cache lines.
fn in_strips(mut axes: Vec<Axis>, each: impl Fn(Operands) + Copy + Send + Sync + 'static) -> Kernel {
    const WIDTH: usize = 8;
    let (line, lines) = (take_inner(&mut axes), take_inner(&mut axes));
    let kernel = Kernel::from_fn(move |all| {
        let (line, lines) = (line, lines);
        for strip in (0..line.length / WIDTH).map(|strip| line.moved(all, strip * WIDTH)) {
            lines.turns(strip).for_each(|start| Axis { length: WIDTH, ..line }.turns(start).for_each(each));
        }
        for column in line.length / WIDTH * WIDTH..line.length {
            lines.turns(line.moved(all, column)).for_each(each);
        }
    });
    repeated(kernel, &axes)
}
