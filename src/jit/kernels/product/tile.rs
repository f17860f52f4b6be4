//! The product as rank-1 updates of a block of `ROWS` by `VECTORS` vectors that stays in registers.

// Indexed loops of constant length are what the compiler reliably turns into registers.
#![allow(clippy::needless_range_loop)]

use std::marker::PhantomData;

use super::grid::Grid;
use super::packing::Encoding;
use super::pairs;
use crate::jit::kernels::kernel::{Entry, Kernel, Operands};
use crate::jit::kernels::simd::{Body, Vector};

/// The most vectors in a tile of `rows` rows.
pub const fn most_vectors<V: Vector>(rows: usize) -> usize {
    match rows {
        1 if V::FUSES => 8,
        // With no register to spare, the compiler keeps one of the sums in memory.
        _ if 3 * (if rows < most_rows::<V>() { rows } else { most_rows::<V>() } + 1) + 2 > V::REGISTERS => 2,
        _ => 3,
    }
}

/// A processor without fused multiply-add is too rare to compile large tiles for.
pub const fn most_rows<V: Vector>() -> usize {
    match V::REGISTERS {
        _ if !V::FUSES => 2,
        32 => 8,
        _ => 6,
    }
}

const fn is_used<V: Vector>(rows: usize, vectors: usize) -> bool {
    rows <= most_rows::<V>() && vectors <= most_vectors::<V>(rows)
}

/// `ragged` tiles are one vector wide, and read only `last_lanes` columns of `b`.
pub fn tiles<V: Vector>(grid: Grid, rows: usize, vectors: usize, ragged: bool) -> Kernel {
    let entry = match grid.encoding {
        _ if ragged => of_height::<V, Ragged, 1>(rows),
        Encoding::Singles if const { V::DOUBLE } => of_size::<V, Singles>(rows, vectors),
        Encoding::Pairs { .. } if const { V::WIDENS_BY_SHIFTS } => of_size::<V, Pairs>(rows, vectors),
        _ => of_size::<V, Whole>(rows, vectors),
    };
    let offsets = |step: isize| std::array::from_fn(|i| i as isize * step);
    Kernel::new(entry, Tiling { grid, a_rows: offsets(grid.row.steps[1]), b_vectors: offsets(grid.vector.steps[2]) })
}

// Constant conditions keep the sizes that an instruction set never uses from being compiled.
fn of_size<V: Vector, R: Reader>(rows: usize, vectors: usize) -> Entry {
    match vectors {
        1 => of_height::<V, R, 1>(rows),
        2 => of_height::<V, R, 2>(rows),
        4 if const { is_used::<V>(1, 4) } => V::entry::<Tile<R, 1, 4>>(),
        5 if const { is_used::<V>(1, 5) } => V::entry::<Tile<R, 1, 5>>(),
        6 if const { is_used::<V>(1, 6) } => V::entry::<Tile<R, 1, 6>>(),
        7 if const { is_used::<V>(1, 7) } => V::entry::<Tile<R, 1, 7>>(),
        8 if const { is_used::<V>(1, 8) } => V::entry::<Tile<R, 1, 8>>(),
        _ => of_height::<V, R, 3>(rows),
    }
}

fn of_height<V: Vector, R: Reader, const VECTORS: usize>(rows: usize) -> Entry {
    match rows {
        1 => V::entry::<Tile<R, 1, VECTORS>>(),
        3 if const { is_used::<V>(3, VECTORS) } => V::entry::<Tile<R, 3, VECTORS>>(),
        4 if const { is_used::<V>(4, VECTORS) } => V::entry::<Tile<R, 4, VECTORS>>(),
        5 if const { is_used::<V>(5, VECTORS) } => V::entry::<Tile<R, 5, VECTORS>>(),
        6 if const { is_used::<V>(6, VECTORS) } => V::entry::<Tile<R, 6, VECTORS>>(),
        7 if const { is_used::<V>(7, VECTORS) } => V::entry::<Tile<R, 7, VECTORS>>(),
        8 if const { is_used::<V>(8, VECTORS) } => V::entry::<Tile<R, 8, VECTORS>>(),
        _ => V::entry::<Tile<R, 2, VECTORS>>(),
    }
}

/// How a vector of `b` is read.
trait Reader: Send + Sync + 'static {
    const PAIRED: bool = false;

    /// `odd` says whether the number of the term is, but only if `PAIRED`.
    unsafe fn load<V: Vector>(from: *const u8, lanes: usize, odd: bool) -> V;
}

struct Whole;
struct Singles;
struct Pairs;
struct Ragged;

impl Reader for Whole {
    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const u8, _: usize, _: bool) -> V {
        V::load(from)
    }
}

impl Reader for Singles {
    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const u8, _: usize, _: bool) -> V {
        V::load_singles(from)
    }
}

impl Reader for Pairs {
    const PAIRED: bool = true;

    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const u8, _: usize, odd: bool) -> V {
        pairs::weights(V::load(if odd { from.sub(V::BYTES / 2) } else { from }), odd)
    }
}

impl Reader for Ragged {
    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const u8, lanes: usize, _: bool) -> V {
        V::load_part(from, lanes)
    }
}

/// Given steps instead of these tables of offsets, the compiler chains the addresses, each waiting for the last.
struct Tiling {
    grid: Grid,
    a_rows: [isize; 8],
    b_vectors: [isize; 8],
}

/// A tile of one row computes a single block, since loops over blocks would slow the start of small layers.
#[repr(transparent)]
struct Tile<R, const ROWS: usize, const VECTORS: usize>(Tiling, PhantomData<R>);

impl<V: Vector, R: Reader, const ROWS: usize, const VECTORS: usize> Body<V> for Tile<R, ROWS, VECTORS> {
    #[inline(always)]
    unsafe fn run(&self, mut strip: Operands) {
        let grid = &self.0.grid;
        if const { ROWS == 1 } {
            return self.store(self.sums::<V>(strip, grid.last_lanes), strip, grid.last_lanes);
        }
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
    unsafe fn sums<V: Vector>(&self, at: Operands, lanes: usize) -> [[V; VECTORS]; ROWS] {
        let mut sums = [[V::splat(-0.0); VECTORS]; ROWS];
        if const { R::PAIRED }
            && let Encoding::Pairs { unit } = self.0.grid.encoding
        {
            sums = self.with_terms(sums, at, lanes);
            return self.with_addend(sums, V::splat(unit), at, lanes);
        }
        self.with_terms(self.with_addend(sums, V::splat(1.0), at, lanes), at, lanes)
    }

    /// `sums · factor + c`.
    #[inline(always)]
    unsafe fn with_addend<V: Vector>(
        &self,
        mut sums: [[V; VECTORS]; ROWS],
        factor: V,
        at: Operands,
        lanes: usize,
    ) -> [[V; VECTORS]; ROWS] {
        let (grid, mut row) = (&self.0.grid, at.args[2]);
        for i in 0..ROWS {
            for v in 0..VECTORS {
                let from = row.offset(v as isize * grid.vector.steps[3]);
                let addend = if v + 1 < VECTORS { V::load(from) } else { V::load_some(from, lanes) };
                sums[i][v] = if const { R::PAIRED } { sums[i][v].mul_add(factor, addend) } else { addend };
            }
            row = row.wrapping_offset(grid.row.steps[3]);
        }
        sums
    }

    /// Two multipliers of latency four need eight sums in flight, so small tiles keep several sets of them.
    #[inline(always)]
    unsafe fn with_terms<V: Vector>(
        &self,
        mut sums: [[V; VECTORS]; ROWS],
        mut at: Operands,
        lanes: usize,
    ) -> [[V; VECTORS]; ROWS] {
        let (mut terms, zeros) = (self.0.grid.term.length, [[V::splat(-0.0); VECTORS]; ROWS]);
        if const { ROWS * VECTORS < 8 && ROWS * VECTORS * 3 <= V::REGISTERS } {
            let mut second = zeros;
            if const { ROWS * VECTORS < 4 } && terms >= 8 {
                let (mut third, mut fourth) = (zeros, zeros);
                for _ in 0..terms / 4 {
                    self.add_term(&mut sums, &mut at, lanes, false);
                    self.add_term(&mut second, &mut at, lanes, true);
                    self.add_term(&mut third, &mut at, lanes, false);
                    self.add_term(&mut fourth, &mut at, lanes, true);
                }
                (sums, second, terms) = (added(sums, third), added(second, fourth), terms % 4);
            }
            for _ in 0..terms / 2 {
                self.add_term(&mut sums, &mut at, lanes, false);
                self.add_term(&mut second, &mut at, lanes, true);
            }
            if terms % 2 == 1 {
                self.add_term(&mut sums, &mut at, lanes, false);
            }
            return added(sums, second);
        }
        if const { R::PAIRED } {
            for _ in 0..terms / 2 {
                self.add_term(&mut sums, &mut at, lanes, false);
                self.add_term(&mut sums, &mut at, lanes, true);
            }
            terms %= 2;
        }
        for _ in 0..terms {
            self.add_term(&mut sums, &mut at, lanes, false);
        }
        sums
    }

    #[inline(always)]
    unsafe fn add_term<V: Vector>(&self, sums: &mut [[V; VECTORS]; ROWS], at: &mut Operands, lanes: usize, odd: bool) {
        let grid = &self.0.grid;
        let mut b = [V::splat(0.0); VECTORS];
        for v in 0..VECTORS {
            b[v] = R::load(at.args[1].offset(self.0.b_vectors[v]), lanes, odd);
        }
        for i in 0..ROWS {
            let a = V::broadcast(at.args[0].offset(self.0.a_rows[i]));
            for v in 0..VECTORS {
                sums[i][v] = a.mul_add(b[v], sums[i][v]);
            }
        }
        at.args[0] = at.args[0].wrapping_offset(grid.term.steps[1]);
        at.args[1] = at.args[1].wrapping_offset(if R::PAIRED { V::BYTES as isize / 2 } else { grid.term.steps[2] });
    }

    #[inline(always)]
    unsafe fn store<V: Vector>(&self, mut sums: [[V; VECTORS]; ROWS], at: Operands, lanes: usize) {
        let grid = &self.0.grid;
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
            let (last, to) = (sums[i][VECTORS - 1], out.add((VECTORS - 1) * V::BYTES));
            if const { ROWS == 1 } { last.store_few(to, lanes) } else { last.store_some(to, lanes) }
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
