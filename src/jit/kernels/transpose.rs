//! Copies in which the argument is adjacent along one axis and `out` along another.

// Indexed loops of constant length are what the compiler reliably turns into registers.
#![allow(clippy::needless_range_loop)]

use super::axes::{Axis, repeated};
use super::kernel::{Kernel, Operands};
use super::simd::{Body, Vector, WIDEST};

/// `None` unless the last of `axes` and one other are such axes, long enough to be worth a square of vectors.
pub fn transpose<V: Vector>(axes: &[Axis]) -> Option<Kernel> {
    let suits = |axis: &Axis, operand: usize| {
        axis.steps[operand] == size_of::<V::Element>() as isize && axis.length >= V::LANES.min(8)
    };
    let mut outer = axes.to_vec();
    let written = outer.pop().filter(|axis| suits(axis, 0))?;
    let read = outer.remove(outer.iter().rposition(|axis| suits(axis, 1))?);
    Some(repeated(Body::<V>::kernel(Transpose { read, written }), &outer))
}

struct Transpose {
    read: Axis,
    written: Axis,
}

impl<V: Vector> Body<V> for Transpose {
    #[inline(always)]
    unsafe fn run(&self, all: Operands) {
        for i in 0..self.read.length.div_ceil(V::LANES) {
            for j in 0..self.written.length.div_ceil(V::LANES) {
                let at = self.written.moved(self.read.moved(all, i * V::LANES), j * V::LANES);
                let (read, written) = (self.read.length - i * V::LANES, self.written.length - j * V::LANES);
                self.square::<V>(at, read.min(V::LANES), written.min(V::LANES));
            }
        }
    }
}

impl Transpose {
    /// Unzipping the square once per bit of the lane number exchanges rows and columns.
    #[inline(always)]
    unsafe fn square<V: Vector>(&self, at: Operands, read: usize, written: usize) {
        let mut rows = [V::splat(0.0); WIDEST / 4];
        for row in 0..V::LANES {
            rows[row] = V::load_some(self.written.moved(at, row.min(written - 1)).args[0], read);
        }
        for _ in 0..const { V::LANES.ilog2() } {
            let before = rows;
            for pair in 0..V::LANES / 2 {
                (rows[pair], rows[pair + V::LANES / 2]) = before[2 * pair].unzipped(before[2 * pair + 1]);
            }
        }
        for row in 0..V::LANES {
            if row < read {
                rows[row].store_some(self.read.moved(at, row).out, written);
            }
        }
    }
}
