//! The product as rank-1 updates of a block of `ROWS` by `VECTORS` vectors that stays in registers.

// Indexed loops of constant length are what the compiler reliably turns into registers.
#![allow(clippy::needless_range_loop)]

use std::marker::PhantomData;

use super::grid::Grid;
use crate::jit::kernels::kernel::{Kernel, Operands};
use crate::jit::kernels::simd::{Body, Vector};

/// The most vectors in a tile of one row, and in a taller one.
pub const MOST_VECTORS: [usize; 2] = [8, 3];

pub const fn most_rows<V: Vector>() -> usize {
    V::REGISTERS / 4
}

/// `ragged` tiles are one vector wide, and read only `last_lanes` columns of `b`.
pub fn tiles<V: Vector>(grid: Grid, rows: usize, vectors: usize, ragged: bool) -> Kernel {
    if ragged {
        of_height::<V, Ragged, 1>(grid, rows)
    } else if const { V::DOUBLE } && grid.singles {
        of_size::<V, Singles>(grid, rows, vectors)
    } else {
        of_size::<V, Whole>(grid, rows, vectors)
    }
}

fn of_size<V: Vector, R: Reader>(grid: Grid, rows: usize, vectors: usize) -> Kernel {
    match vectors {
        1 => of_height::<V, R, 1>(grid, rows),
        2 => of_height::<V, R, 2>(grid, rows),
        3 => of_height::<V, R, 3>(grid, rows),
        4 => tile::<V, R, 1, 4>(grid),
        5 => tile::<V, R, 1, 5>(grid),
        6 => tile::<V, R, 1, 6>(grid),
        7 => tile::<V, R, 1, 7>(grid),
        _ => tile::<V, R, 1, 8>(grid),
    }
}

fn of_height<V: Vector, R: Reader, const VECTORS: usize>(grid: Grid, rows: usize) -> Kernel {
    // A constant condition keeps the tiles that do not fit the registers from being compiled.
    if const { most_rows::<V>() > 4 } {
        match rows {
            5 => return tile::<V, R, 5, VECTORS>(grid),
            6 => return tile::<V, R, 6, VECTORS>(grid),
            7 => return tile::<V, R, 7, VECTORS>(grid),
            8 => return tile::<V, R, 8, VECTORS>(grid),
            _ => {}
        }
    }
    match rows {
        1 => tile::<V, R, 1, VECTORS>(grid),
        2 => tile::<V, R, 2, VECTORS>(grid),
        3 => tile::<V, R, 3, VECTORS>(grid),
        _ => tile::<V, R, 4, VECTORS>(grid),
    }
}

fn tile<V: Vector, R: Reader, const ROWS: usize, const VECTORS: usize>(grid: Grid) -> Kernel {
    Body::<V>::kernel(Tile::<R, ROWS, VECTORS>(grid, PhantomData))
}

/// How a vector of `b` is read.
trait Reader: Send + Sync + 'static {
    unsafe fn load<V: Vector>(from: *const u8, lanes: usize) -> V;
}

struct Whole;
struct Singles;
struct Ragged;

impl Reader for Whole {
    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const u8, _: usize) -> V {
        V::load(from)
    }
}

impl Reader for Singles {
    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const u8, _: usize) -> V {
        V::load_singles(from)
    }
}

impl Reader for Ragged {
    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const u8, lanes: usize) -> V {
        V::load_part(from, lanes)
    }
}

struct Tile<R, const ROWS: usize, const VECTORS: usize>(Grid, PhantomData<R>);

impl<V: Vector, R: Reader, const ROWS: usize, const VECTORS: usize> Body<V> for Tile<R, ROWS, VECTORS> {
    #[inline(always)]
    unsafe fn run(&self, mut strip: Operands) {
        let grid = &self.0;
        for left in (0..grid.column_blocks.length).rev() {
            let (mut at, lanes) = (strip, if left == 0 { grid.last_lanes } else { V::LANES });
            for _ in 0..grid.row_blocks.length {
                self.store(self.sums::<V>(at, lanes), at, lanes);
                at = grid.row_blocks.moved(at, 1);
            }
            strip = grid.column_blocks.moved(strip, 1);
        }
    }
}

impl<R: Reader, const ROWS: usize, const VECTORS: usize> Tile<R, ROWS, VECTORS> {
    #[inline(always)]
    unsafe fn sums<V: Vector>(&self, mut at: Operands, lanes: usize) -> [[V; VECTORS]; ROWS] {
        let grid = &self.0;
        let zeros = [[V::splat(-0.0); VECTORS]; ROWS];
        let mut sums = zeros;
        for i in 0..ROWS {
            for v in 0..VECTORS {
                let addend = grid.vector.moved(grid.row.moved(at, i), v).args[2];
                sums[i][v] = if v + 1 < VECTORS { V::load(addend) } else { V::load_some(addend, lanes) };
            }
        }
        // Two multipliers of latency four need eight sums in flight, so small tiles keep several sets of them.
        let mut terms = grid.term.length;
        if const { ROWS * VECTORS < 8 && ROWS * VECTORS * 3 <= V::REGISTERS } {
            let mut second = zeros;
            if const { ROWS * VECTORS < 4 } && terms >= 8 {
                let (mut third, mut fourth) = (zeros, zeros);
                for _ in 0..terms / 4 {
                    self.add_term(&mut sums, &mut at, lanes);
                    self.add_term(&mut second, &mut at, lanes);
                    self.add_term(&mut third, &mut at, lanes);
                    self.add_term(&mut fourth, &mut at, lanes);
                }
                (sums, second, terms) = (added(sums, third), added(second, fourth), terms % 4);
            }
            for _ in 0..terms / 2 {
                self.add_term(&mut sums, &mut at, lanes);
                self.add_term(&mut second, &mut at, lanes);
            }
            if terms % 2 == 1 {
                self.add_term(&mut sums, &mut at, lanes);
            }
            return added(sums, second);
        }
        for _ in 0..terms {
            self.add_term(&mut sums, &mut at, lanes);
        }
        sums
    }

    #[inline(always)]
    unsafe fn add_term<V: Vector>(&self, sums: &mut [[V; VECTORS]; ROWS], at: &mut Operands, lanes: usize) {
        let grid = &self.0;
        let mut b = [V::splat(0.0); VECTORS];
        for v in 0..VECTORS {
            b[v] = R::load(at.args[1].offset(v as isize * grid.vector.steps[2]), lanes);
        }
        for i in 0..ROWS {
            let a = V::broadcast(at.args[0].offset(i as isize * grid.row.steps[1]));
            for v in 0..VECTORS {
                sums[i][v] = a.mul_add(b[v], sums[i][v]);
            }
        }
        at.args[0] = at.args[0].wrapping_offset(grid.term.steps[1]);
        at.args[1] = at.args[1].wrapping_offset(grid.term.steps[2]);
    }

    #[inline(always)]
    unsafe fn store<V: Vector>(&self, mut sums: [[V; VECTORS]; ROWS], at: Operands, lanes: usize) {
        let grid = &self.0;
        if grid.scaled && holds_nan(&sums) {
            let mut spilled = [[V::splat(0.0); VECTORS]; ROWS];
            for i in 0..ROWS {
                for v in 0..VECTORS {
                    sums[i][v].store((&raw mut spilled[i][v]).cast());
                }
            }
            let size = [ROWS, (VECTORS - 1) * V::LANES + lanes];
            return grid.store_repaired::<V>(at, spilled.as_ptr().cast(), size, VECTORS * V::LANES);
        }
        if const { ROWS == 1 }
            && let Some(activation) = grid.activation
        {
            for v in 0..VECTORS {
                sums[0][v] = sums[0][v].through(activation);
            }
        }
        let out_row = grid.row.steps[0];
        for i in 0..ROWS {
            let out = at.out.offset(i as isize * out_row);
            for v in 0..VECTORS - 1 {
                sums[i][v].store(out.add(v * V::BYTES));
            }
            sums[i][VECTORS - 1].store_some(out.add((VECTORS - 1) * V::BYTES), lanes);
        }
    }
}

#[inline(always)]
fn added<V: Vector, const ROWS: usize, const VECTORS: usize>(
    mut a: [[V; VECTORS]; ROWS],
    b: [[V; VECTORS]; ROWS],
) -> [[V; VECTORS]; ROWS] {
    for i in 0..ROWS {
        for v in 0..VECTORS {
            a[i][v] = a[i][v] + b[i][v];
        }
    }
    a
}

#[inline(always)]
fn holds_nan<V: Vector, const ROWS: usize, const VECTORS: usize>(sums: &[[V; VECTORS]; ROWS]) -> bool {
    let mut found = 0;
    for pair in 0..const { (ROWS * VECTORS).div_ceil(2) } {
        let (first, second) = (2 * pair, (2 * pair + 1) % (ROWS * VECTORS));
        found |= V::bits(sums[first / VECTORS][first % VECTORS].unordered(sums[second / VECTORS][second % VECTORS]));
    }
    found != 0
}
