//! The product of a column and a row, which is one pass over the result.

use super::grid::Grid;
use crate::jit::kernels::axes::Axis;
use crate::jit::kernels::kernel::{Kernel, Operands};
use crate::jit::kernels::simd::{Body, Vector};

pub fn outer<V: Vector>(grid: Grid) -> Kernel {
    if grid.scaled { Body::<V>::kernel(Outer::<true>(grid)) } else { Body::<V>::kernel(Outer::<false>(grid)) }
}

struct Outer<const SCALED: bool>(Grid);

impl<V: Vector, const SCALED: bool> Body<V> for Outer<SCALED> {
    #[inline(always)]
    unsafe fn run(&self, mut start: Operands) {
        let Grid { row, lane, vector, .. } = self.0;
        let vector = Axis { steps: [V::BYTES as isize, 0, V::BYTES as isize, vector.steps[3]], ..vector };
        for _ in 0..row.length {
            let (mut at, a) = (start, V::broadcast(start.args[0]));
            for _ in 0..lane.length / V::LANES {
                Self::add(a, at, V::LANES);
                at = vector.moved(at, 1);
            }
            if lane.length % V::LANES > 0 {
                Self::add(a, at, lane.length % V::LANES);
            }
            start = row.moved(start, 1);
        }
    }
}

impl<const SCALED: bool> Outer<SCALED> {
    #[inline(always)]
    unsafe fn add<V: Vector>(a: V, at: Operands, count: usize) {
        let (b, c, zero) = (V::load_some(at.args[1], count), V::load_some(at.args[2], count), V::splat(0.0));
        let sum = a.mul_add(b, c);
        (if SCALED { V::select(a.eq(zero), c, V::select(b.eq(zero), c, sum)) } else { sum }).store_some(at.out, count)
    }
}
