//! Chooses the loop and the orientation of a float product, and covers the result with blocks.

use std::marker::PhantomData;

use super::dots::{block_width, dots};
use super::grid::Grid;
use super::matrix::{Matrix, Placed, Strips};
use super::tile::{MOST_VECTORS, most_rows, tiles};
use crate::jit::kernels::axes::{Axis, repeated};
use crate::jit::kernels::maths::{Use, vectorized};
use crate::jit::kernels::simd::{Compiled, Function, Vector};
use crate::jit::kernels::steps::{Place, Steps};
use crate::jit::kernels::{Kernel, copy, map};
use crate::jit::{DType, Elementwise, Layout, Unary};

#[derive(Clone)]
pub struct Problem {
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    pub scaled: bool,
    pub activation: Option<Unary>,
}

#[derive(Clone, Copy, PartialEq)]
enum Loop {
    Tiles,
    Dots,
}

pub fn plan<V: Vector>(given: Problem) -> Kernel {
    let (dtype, shape @ [batch, m, n]) = (given.c.dtype, given.c.shape);
    let copied_back = if m > 1 && n > 1 { batch * m * n } else { 0 };
    let orientations = [(given.clone().stacked(), 0), (given.transposed().stacked(), copied_back)];
    let ways = orientations
        .iter()
        .flat_map(|(problem, copied)| [Loop::Tiles, Loop::Dots].map(|kind| (problem, *copied, kind)));
    let cost = |&(problem, copied, kind): &(&Problem, usize, Loop)| problem.cycles::<V>(kind) + copy_cycles(copied);
    let (problem, copied, kind) = ways.min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("there are four ways");

    let mut steps = Steps::default();
    let result = if copied > 0 { steps.temporary(copied * dtype.bytes()) } else { Place::OUT };
    let fusable = given.activation.filter(|_| problem.c.shape[1] == 1 && !given.scaled);
    let fused = fusable.and_then(|op| vectorized(op, Compile::<V>(PhantomData)));
    let cover = Cover::new::<V>(&mut steps, problem, kind, result, fused);
    match kind {
        Loop::Tiles => cover.with_tiles::<V>(&mut steps),
        Loop::Dots => cover.with_dots::<V>(&mut steps),
    }
    if copied > 0 {
        let computed = Matrix::row_major(dtype, [batch, n, m], result).transposed();
        steps.push(copy(dtype, &Layout::row_major(&shape), &computed.layout()), Place::OUT, &[result]);
    }
    activate(&mut steps, given.activation.filter(|_| fused.is_none()), dtype, shape);
    steps.finish()
}

pub fn activate(steps: &mut Steps, activation: Option<Unary>, dtype: DType, shape: [usize; 3]) {
    if let Some(op) = activation {
        steps.push(map(Elementwise::Unary(op), &[(dtype, Layout::row_major(&shape))]), Place::OUT, &[Place::OUT]);
    }
}

struct Compile<V>(PhantomData<V>);

impl<V: Vector> Use for Compile<V> {
    type Made = Compiled;

    fn with<F: Function>(self) -> Compiled {
        V::function::<F>()
    }
}

fn copy_cycles(elements: usize) -> f64 {
    if elements == 0 { 0.0 } else { 30.0 + elements as f64 }
}

impl Problem {
    fn transposed(&self) -> Self {
        Self { a: self.b.transposed(), b: self.a.transposed(), c: self.c.transposed(), ..*self }
    }

    /// A batch that shares `b` is one product with more rows.
    fn stacked(self) -> Self {
        match (self.a.stacked(), self.c.stacked()) {
            (Some(a), Some(c)) if self.b.strides[0] == 0 => Self { a, c, ..self },
            _ => self,
        }
    }

    /// A rough estimate, good enough to rank the ways.
    fn cycles<V: Vector>(&self, kind: Loop) -> f64 {
        let ([batch, m, k], n) = (self.a.shape, self.c.shape[2]);
        let addend = if self.c.strides[2] == 0 { self.c.copied() / n } else { self.c.copied() };
        let (per_row, copies, widened) = match kind {
            Loop::Tiles => {
                let vectors = n.div_ceil(V::LANES) as f64;
                let loads = 0.5 / vectors.min(8.0) + 0.5 / m.min(most_rows::<V>()) as f64;
                (vectors * (k as f64 * loads.max(0.5) + 2.0), copy_cycles(self.b.copied()), self.a.stays_single())
            }
            Loop::Dots => {
                let width = block_width::<V>(n);
                let block = (width + 1) as f64 * k.div_ceil(V::LANES) as f64 * 0.7 + 1.5 * width as f64 + 10.0;
                let copies = copy_cycles(self.a.copied()) + copy_cycles(self.b.transposed().copied());
                // Strips serve every number of rows, so only narrow constants are packed a second way.
                let wide = self.b.is_constant() && n >= V::LANES;
                (n.div_ceil(width) as f64 * block, copies, wide || self.a.stays_single())
            }
        };
        // A large constant that has to be kept as float64 doubles its memory, which is worth only a large gain.
        let penalty = if widened { 1.5 } else { 1.0 };
        penalty * (batch * m) as f64 * per_row + copies + copy_cycles(addend)
    }
}

/// The operands as a loop reads them.
struct Cover {
    /// Everything but the blocks.
    grid: Grid,
    batch: Axis,
    places: [Place; 4],
    padded: bool,
}

impl Cover {
    fn new<V: Vector>(
        steps: &mut Steps,
        problem: &Problem,
        kind: Loop,
        result: Place,
        activation: Option<Compiled>,
    ) -> Self {
        let out = Matrix::row_major(problem.c.dtype, problem.c.shape, result).with_adjacent_columns(steps);
        let (a, Strips { matrix: b, step, padded }) = match kind {
            Loop::Tiles => (problem.a.in_memory(steps), problem.b.in_strips(steps, V::LANES)),
            Loop::Dots => {
                let columns = problem.b.transposed().with_adjacent_columns(steps);
                let matrix = Placed { steps: [0, 2, 1].map(|axis| columns.steps[axis]), ..columns };
                (problem.a.with_adjacent_columns(steps), Strips { matrix, step: 0, padded: false })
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
            singles: b.dtype != a.dtype,
            scaled: problem.scaled,
            activation,
        };
        let operands = [out, a, b, c];
        let batch = Axis { length: batch, steps: operands.map(|operand| operand.steps[0]) };
        Self { grid, batch, places: operands.map(|operand| operand.place), padded }
    }

    fn with_tiles<V: Vector>(&self, steps: &mut Steps) {
        let Grid { row, vector, lane, .. } = self.grid;
        let last_lanes = (lane.length - 1) % V::LANES + 1;
        let whole = if self.padded { vector.length } else { lane.length / V::LANES };
        let ragged = (whole < vector.length).then_some(Blocks { start: whole, size: 1, count: 1 });
        for columns in Blocks::evenly(whole, MOST_VECTORS[usize::from(row.length > 1)]).chain(ragged) {
            let last_lanes =
                if columns.start + columns.size * columns.count == vector.length { last_lanes } else { V::LANES };
            for rows in Blocks::evenly(row.length, most_rows::<V>()) {
                let grid =
                    Grid { row_blocks: rows.of(row), column_blocks: columns.of(vector), last_lanes, ..self.grid };
                let start = |i: usize| row.steps[i] * rows.start as isize + vector.steps[i] * columns.start as isize;
                self.push(
                    steps,
                    tiles::<V>(grid, rows.size, columns.size, columns.start == whole),
                    [0, 1, 2, 3].map(start),
                );
            }
        }
    }

    fn with_dots<V: Vector>(&self, steps: &mut Steps) {
        let Grid { row, lane, .. } = self.grid;
        let size = block_width::<V>(lane.length);
        let column_blocks = Blocks { start: 0, size, count: lane.length.div_ceil(size) }.of(lane);
        let grid = Grid { row_blocks: row, column_blocks, last_lanes: (lane.length - 1) % size + 1, ..self.grid };
        self.push(steps, dots::<V>(grid, size), [0; 4]);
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

    fn of(self, axis: Axis) -> Axis {
        Axis { length: self.count, steps: axis.steps.map(|step| step * self.size as isize) }
    }
}
