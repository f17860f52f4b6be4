//! The product as dot products of a row of `a` with `COLUMNS` columns of `b`, both adjacent along the sum.

// Indexed loops of constant length are what the compiler reliably turns into registers.
#![allow(clippy::needless_range_loop)]

use super::grid::Grid;
use crate::jit::kernels::kernel::{Kernel, Operands};
use crate::jit::kernels::simd::{Body, Vector};

/// The columns in a block: a power of two whose results fit one vector.
pub fn block_width<V: Vector>(columns: usize) -> usize {
    columns.next_power_of_two().min(V::LANES).min(8)
}

pub fn dots<V: Vector>(grid: Grid, width: usize) -> Kernel {
    match width {
        8 if const { V::LANES >= 8 } => Body::<V>::kernel(Dots::<8, 1>(grid)),
        4 if const { V::LANES >= 4 } => Body::<V>::kernel(Dots::<4, 2>(grid)),
        2 => Body::<V>::kernel(Dots::<2, 2>(grid)),
        _ => Body::<V>::kernel(Dots::<1, 4>(grid)),
    }
}

/// Each dot product is summed in `CHAINS` independent vectors.
struct Dots<const COLUMNS: usize, const CHAINS: usize>(Grid);

impl<V: Vector, const COLUMNS: usize, const CHAINS: usize> Body<V> for Dots<COLUMNS, CHAINS> {
    #[inline(always)]
    unsafe fn run(&self, mut strip: Operands) {
        let grid = &self.0;
        for left in (0..grid.column_blocks.length).rev() {
            let (mut at, count) = (strip, if left == 0 { grid.last_lanes } else { COLUMNS });
            let mut columns = [at.args[1]; COLUMNS];
            for j in 0..COLUMNS {
                // A short block repeats its last column.
                columns[j] = grid.lane.moved(at, j.min(count - 1)).args[1];
            }
            for _ in 0..grid.row_blocks.length {
                let sums = totals(self.partial_sums::<V>(at.args[0], columns)) + V::load_some(at.args[2], count);
                if grid.scaled && V::bits(sums.unordered(sums)) != 0 {
                    let spilled = sums;
                    grid.store_repaired::<V>(at, (&raw const spilled).cast(), [1, count], 0);
                } else if let Some(activation) = grid.activation {
                    sums.through(activation).store_few(at.out, count);
                } else {
                    sums.store_few(at.out, count);
                }
                at = grid.row_blocks.moved(at, 1);
            }
            strip = grid.column_blocks.moved(strip, 1);
        }
    }
}

impl<const COLUMNS: usize, const CHAINS: usize> Dots<COLUMNS, CHAINS> {
    #[inline(always)]
    unsafe fn partial_sums<V: Vector>(&self, row: *const u8, columns: [*const u8; COLUMNS]) -> [V; COLUMNS] {
        let (whole, rest) = (self.0.term.length / V::LANES, self.0.term.length % V::LANES);
        let (mut chains, mut offset) = ([[V::splat(-0.0); COLUMNS]; CHAINS], 0);
        for _ in 0..whole / CHAINS {
            for sums in &mut chains {
                add_terms(sums, row, columns, offset, V::LANES);
                offset += V::BYTES;
            }
        }
        for _ in 0..whole % CHAINS {
            add_terms(&mut chains[0], row, columns, offset, V::LANES);
            offset += V::BYTES;
        }
        if rest > 0 {
            add_terms(&mut chains[CHAINS - 1], row, columns, offset, rest);
        }
        for chain in 1..CHAINS {
            for j in 0..COLUMNS {
                chains[0][j] = chains[0][j] + chains[chain][j];
            }
        }
        chains[0]
    }
}

#[inline(always)]
unsafe fn add_terms<V: Vector, const COLUMNS: usize>(
    sums: &mut [V; COLUMNS],
    row: *const u8,
    columns: [*const u8; COLUMNS],
    offset: usize,
    count: usize,
) {
    let a = V::load_some(row.add(offset), count);
    for j in 0..COLUMNS {
        sums[j] = a.mul_add(V::load_some(columns[j].add(offset), count), sums[j]);
    }
}

/// Lane `j` is the total of vector `j`. Each round adds neighbouring lanes and packs two vectors into one.
#[inline(always)]
fn totals<V: Vector, const COLUMNS: usize>(mut sums: [V; COLUMNS]) -> V {
    for _ in 0..const { V::LANES.ilog2() } {
        for pair in 0..const { COLUMNS.div_ceil(2) } {
            let (even, odd) = sums[2 * pair].unzipped(sums[(2 * pair + 1) % COLUMNS]);
            sums[pair] = even + odd;
        }
    }
    sums[0]
}
