//! Covers the result of a product with blocks, each size of which is one step.

use super::dots::{block_width, dots};
use super::grid::Grid;
use super::matrix::{Matrix, Placed, Strips};
use super::outer::outer;
use super::plan::{Loop, Problem};
use super::tile::{most_rows, most_vectors, tiles};
use crate::jit::kernels::Kernel;
use crate::jit::kernels::axes::{Axis, repeated};
use crate::jit::kernels::simd::{Compiled, Vector};
use crate::jit::kernels::steps::{Place, Steps};

/// The operands as a loop reads them.
pub struct Cover {
    /// Everything but the blocks.
    grid: Grid,
    batch: Axis,
    places: [Place; 4],
    padded: bool,
}

impl Cover {
    pub fn new<V: Vector>(
        steps: &mut Steps,
        problem: &Problem,
        kind: Loop,
        result: Place,
        activation: Option<Compiled>,
    ) -> Self {
        let out = Matrix::row_major(problem.c.dtype, problem.c.shape, result).with_adjacent_columns(steps);
        let (a, Strips { matrix: b, step, padded, encoding }) = match kind {
            Loop::Tiles => (problem.a.in_memory(steps), problem.b.in_strips::<V>(steps)),
            Loop::Outer => (problem.a.in_memory(steps), Strips::plain(problem.b.with_adjacent_columns(steps), 0)),
            Loop::Dots => {
                let columns = problem.b.transposed().with_adjacent_columns(steps);
                let matrix = Placed { steps: [0, 2, 1].map(|axis| columns.steps[axis]), ..columns };
                (problem.a.with_adjacent_columns(steps), Strips::plain(matrix, 0))
            }
        };
        let (c, [batch, m, n], lanes) = (problem.c.as_addend(steps, V::LANES), out.shape, V::LANES as isize);
        let grid = Grid {
            row_blocks: Axis::ONCE,
            column_blocks: Axis::ONCE,
            last_lanes: V::LANES,
            term: Axis { length: a.shape[2], steps: [0, a.steps[2], b.steps[1], 0] },
            row: Axis { length: m, steps: [out.steps[1], a.steps[1], 0, c.steps[1]] },
            lane: Axis { length: n, steps: [out.steps[2], 0, b.steps[2], c.steps[2]] },
            vector: Axis { length: n.div_ceil(V::LANES), steps: [out.steps[2] * lanes, 0, step, c.steps[2] * lanes] },
            encoding,
            scaled: problem.scaled,
            activation,
        };
        let operands = [out, a, b, c];
        let batch = Axis { length: batch, steps: operands.map(|operand| operand.steps[0]) };
        Self { grid, batch, places: operands.map(|operand| operand.place), padded }
    }

    pub fn with_tiles<V: Vector>(&self, steps: &mut Steps) {
        let Grid { row, vector, lane, .. } = self.grid;
        let whole = if self.padded { vector.length } else { lane.length / V::LANES };
        let ragged = (whole < vector.length).then_some(Blocks { start: whole, size: 1, count: 1 });
        for columns in Blocks::evenly(whole, most_vectors::<V>(row.length)).chain(ragged) {
            let last_lanes = (lane.length - (columns.end() - 1) * V::LANES).min(V::LANES);
            for rows in Blocks::evenly(row.length, most_rows::<V>()) {
                let grid =
                    Grid { row_blocks: rows.of(row), column_blocks: columns.of(vector), last_lanes, ..self.grid };
                let tiles = |grid| tiles::<V>(grid, rows.size, columns.size, columns.start == whole);
                let start = |column: usize| {
                    [0, 1, 2, 3].map(|i| row.steps[i] * rows.start as isize + vector.steps[i] * column as isize)
                };
                if rows.size > 1 {
                    self.push(steps, tiles(grid), start(columns.start));
                    continue;
                }
                // A tile of one row does not loop over blocks itself. There is never more than one such row.
                if columns.count > 1 {
                    let leading = Blocks { count: columns.count - 1, ..columns }.of(vector);
                    let kernel = repeated(tiles(Grid { last_lanes: V::LANES, ..grid }), &[leading]);
                    self.push(steps, kernel, start(columns.start));
                }
                self.push(steps, tiles(grid), start(columns.end() - columns.size));
            }
        }
    }

    pub fn with_dots<V: Vector>(&self, steps: &mut Steps) {
        let Grid { row, lane, .. } = self.grid;
        let size = block_width::<V>(lane.length);
        let column_blocks = Blocks { start: 0, size, count: lane.length.div_ceil(size) }.of(lane);
        let grid = Grid { row_blocks: row, column_blocks, last_lanes: (lane.length - 1) % size + 1, ..self.grid };
        self.push(steps, dots::<V>(grid, size), [0; 4]);
    }

    pub fn with_outer_products<V: Vector>(&self, steps: &mut Steps) {
        self.push(steps, outer::<V>(self.grid), [0; 4]);
    }

    fn push(&self, steps: &mut Steps, kernel: Kernel, starts: [isize; 4]) {
        let [out, args @ ..] = [0, 1, 2, 3].map(|i| self.places[i].moved(starts[i]));
        steps.push(repeated(kernel, &[self.batch]), out, &args);
    }
}

/// `count` blocks of `size` turns each, from turn `start`.
#[derive(Clone, Copy)]
struct Blocks {
    start: usize,
    size: usize,
    count: usize,
}

impl Blocks {
    /// As few blocks as possible, whose sizes differ by at most one.
    fn evenly(total: usize, most: usize) -> impl Iterator<Item = Self> {
        let count = total.div_ceil(most).max(1);
        let (size, larger) = (total / count, total % count);
        let both = [
            Self { start: 0, size: size + 1, count: larger },
            Self { start: larger * (size + 1), size, count: count - larger },
        ];
        both.into_iter().filter(|blocks| blocks.size * blocks.count > 0)
    }

    fn end(self) -> usize {
        self.start + self.size * self.count
    }

    fn of(self, axis: Axis) -> Axis {
        Axis { length: self.count, steps: axis.steps.map(|step| step * self.size as isize) }
    }
}
