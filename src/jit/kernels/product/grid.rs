//! What the two loops of a product have in common.

use super::packing::Encoding;
use super::pairs;
use crate::jit::Binary;
use crate::jit::kernels::axes::Axis;
use crate::jit::kernels::element::{Number, read, write};
use crate::jit::kernels::kernel::Operands;
use crate::jit::kernels::simd::{Compiled, Vector};

/// Blocks of one size that cover a part of the result. Steps are in bytes.
#[derive(Clone, Copy)]
pub struct Grid {
    pub row_blocks: Axis,
    pub column_blocks: Axis,
    /// The lanes that count in the last vector of the last block of columns.
    pub last_lanes: usize,
    /// One term of the sums.
    pub term: Axis,
    pub row: Axis,
    /// One column within a vector.
    pub lane: Axis,
    /// One vector of columns.
    pub vector: Axis,
    /// Of `b`.
    pub encoding: Encoding,
    pub scaled: bool,
    /// Only for blocks of one row, and never together with `scaled`.
    pub activation: Option<Compiled>,
}

impl Grid {
    /// Stores a block of sums, `pitch` elements to a row, after computing again those that are NaN.
    ///
    /// Zero beats NaN in a scaled product, but no other result can differ from the plain one.
    #[cold]
    #[inline(never)]
    pub unsafe fn store_repaired<V: Vector>(
        &self,
        block: Operands,
        sums: *const V::Element,
        size: [usize; 2],
        pitch: usize,
    ) {
        for (i, j) in (0..size[0]).flat_map(|i| (0..size[1]).map(move |j| (i, j))) {
            let at = self.lane.moved(self.vector.moved(self.row.moved(block, i), j / V::LANES), j % V::LANES);
            let sum = *sums.add(i * pitch + j);
            write(at.out, if sum.is_nan() { self.scaled_sum(at) } else { sum });
        }
    }

    unsafe fn scaled_sum<T: Number>(&self, at: Operands) -> T {
        let mut sum: T = read(at.args[2]);
        for (i, term) in self.term.turns(at).enumerate() {
            let b = match self.encoding {
                Encoding::Same => read(term.args[1]),
                Encoding::Singles => T::from_f64(read::<f32>(term.args[1]).into()),
                Encoding::Pairs { unit } => {
                    T::from_f64(unit * pairs::weight(read(self.term.moved(at, i / 2 * 2).args[1]), i % 2 == 1))
                }
            };
            sum = sum.combine(Binary::Add, read::<T>(term.args[0]).combine(Binary::Scale, b));
            if sum.is_nan() {
                break;
            }
        }
        sum
    }
}
