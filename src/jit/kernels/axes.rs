//! Loop nests over several operands at once.

use super::kernel::{Kernel, Operands};
use crate::jit::Layout;

/// One loop, with the bytes that each turn adds to `out` and to the three arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Axis {
    pub length: usize,
    pub steps: [isize; 4],
}

impl Axis {
    pub const ONCE: Self = Self { length: 1, steps: [0; 4] };

    #[inline(always)]
    pub fn moved(&self, from: Operands, turns: usize) -> Operands {
        let by = |operand: usize| self.steps[operand] * turns as isize;
        let [a, b, c] = from.args;
        let args = [a.wrapping_offset(by(1)), b.wrapping_offset(by(2)), c.wrapping_offset(by(3))];
        Operands { out: from.out.wrapping_offset(by(0)), args, ..from }
    }

    /// The operands of each turn.
    #[inline(always)]
    pub fn turns(self, from: Operands) -> impl Iterator<Item = Operands> {
        (0..self.length).map(move |turn| self.moved(from, turn))
    }
}

/// One loop per axis of `operands`, which are `out` and the arguments, each with the bytes of an element.
pub fn axes_of(operands: &[(usize, &Layout)]) -> Vec<Axis> {
    let step = |axis, operand| {
        operands.get(operand).map_or(0, |&(bytes, layout): &(usize, &Layout)| {
            let stride: isize = layout.strides[axis];
            stride * bytes as isize
        })
    };
    let lengths = operands[0].1.shape.iter().enumerate();
    lengths.map(|(axis, &length)| Axis { length, steps: std::array::from_fn(|operand| step(axis, operand)) }).collect()
}

/// The same turns in the same order, in as few loops as possible.
pub fn merged(axes: impl IntoIterator<Item = Axis>) -> Vec<Axis> {
    let mut nest: Vec<Axis> = Vec::new();
    for axis in axes.into_iter().filter(|axis| axis.length != 1) {
        match nest.last_mut() {
            Some(outer) if outer.steps == axis.steps.map(|step| step * axis.length as isize) => {
                *outer = Axis { length: outer.length * axis.length, ..axis }
            }
            _ => nest.push(axis),
        }
    }
    nest
}

/// Runs `inner` in the loops `outer`, outermost first.
pub fn repeated(inner: Kernel, outer: &[Axis]) -> Kernel {
    outer.iter().rev().filter(|axis| axis.length != 1).fold(inner, |inner, &axis| {
        let scratch_bytes = inner.scratch_bytes;
        // SAFETY: the axis belongs to the operands, so each turn points at a part that `inner` was planned for.
        Kernel::from_fn(move |all| axis.turns(all).for_each(|part| unsafe { inner.run(part) }))
            .with_scratch(scratch_bytes)
    })
}

/// Takes out the loop to run innermost, where order does not matter: the last, or the longest if that is short.
pub fn take_inner(axes: &mut Vec<Axis>) -> Axis {
    let best = (0..axes.len())
        .max_by_key(|&i| if i + 1 == axes.len() && axes[i].length >= 8 { usize::MAX } else { axes[i].length });
    best.map_or(Axis::ONCE, |i| axes.remove(i))
}

/// Calls `each` for every turn of `axes`, in any order.
pub fn each_turn(mut axes: Vec<Axis>, each: impl Fn(Operands) + Send + Sync + 'static) -> Kernel {
    let line = take_inner(&mut axes);
    repeated(Kernel::from_fn(move |all| line.turns(all).for_each(&each)), &axes)
}
