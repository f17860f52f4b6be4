//! Reductions along one axis. Floats are combined in several chains, so not strictly in order.

use std::marker::PhantomData;

use super::axes::{Axis, axes_of, each_turn, merged, repeated, take_inner};
use super::copy;
use super::element::{Number, for_number, read, write};
use super::kernel::{Kernel, Operands};
use super::map::{Pairwise, pairwise};
use super::simd::{Body, Vector, for_vector};
use super::steps::{Place, Steps};
use crate::jit::{Binary, DType, Layout, Reduction};

const CHAINS: usize = 4;

pub fn reduce(kind: Reduction, axis: usize, dtype: DType, a: &Layout) -> Kernel {
    let (bytes, mut kept) = (dtype.bytes(), a.clone());
    let along = Axis { length: kept.shape.remove(axis), steps: [0, kept.strides.remove(axis) * bytes as isize, 0, 0] };
    let kept = merged(axes_of(&[(bytes, &Layout::row_major(&kept.shape)), (bytes, &kept)]));
    let adjacent = |axis: &Axis| axis.steps[1] == bytes as isize;
    if dtype.is_float() && (kept.last().is_some_and(adjacent) || (adjacent(&along) && along.length > 4)) {
        for_vector!(dtype, in_vectors(kind, kept, along))
    } else if dtype.is_float()
        && kept.last().is_some_and(|line| line.length >= 8 && line.steps[1] == 2 * bytes as isize)
    {
        with_axis_first(kind, axis, dtype, a.clone())
    } else {
        for_number!(dtype, one_by_one(kind, kept, along))
    }
}

/// Pooling reads every other element, which a copy does in vectors.
fn with_axis_first(kind: Reduction, axis: usize, dtype: DType, mut a: Layout) -> Kernel {
    a.shape[..=axis].rotate_right(1);
    a.strides[..=axis].rotate_right(1);
    let (mut steps, ordered) = (Steps::default(), Layout::row_major(&a.shape));
    let temporary = steps.temporary(a.size() * dtype.bytes());
    steps.push(copy(dtype, &ordered, &a), temporary, &[]);
    steps.push(reduce(kind, 0, dtype, &ordered), Place::OUT, &[temporary]);
    steps.finish()
}

fn one_by_one<T: Number>(kind: Reduction, kept: Vec<Axis>, along: Axis) -> Kernel {
    fn plan<T: Number>(
        kept: Vec<Axis>,
        along: Axis,
        identity: T,
        join: impl Fn(T, T) -> T + Copy + Send + Sync + 'static,
    ) -> Kernel {
        // SAFETY: each turn points at one result and at the start of its line.
        each_turn(kept, move |at| unsafe {
            write(at.out, along.turns(at).map(|at| read(at.args[0])).fold(identity, join))
        })
    }
    let identity = T::from_f64(kind.identity());
    match kind {
        Reduction::Sum => plan(kept, along, identity, |a, b| a.combine(Binary::Add, b)),
        Reduction::Prod => plan(kept, along, identity, |a, b| a.combine(Binary::Mul, b)),
        Reduction::Min => plan(kept, along, identity, |a, b| a.combine(Binary::Min, b)),
        Reduction::Max => plan(kept, along, identity, |a, b| a.combine(Binary::Max, b)),
    }
}

fn in_vectors<V: Vector>(kind: Reduction, kept: Vec<Axis>, along: Axis) -> Kernel {
    fn plan<V: Vector, P: Pairwise>(mut kept: Vec<Axis>, along: Axis, identity: f64) -> Kernel {
        let (identity, join) = (V::Element::from_f64(identity), PhantomData::<P>);
        let kernel = match kept.pop_if(|line| line.steps[1] == size_of::<V::Element>() as isize) {
            Some(line) => Down::<V, P> { line, along, identity, join }.kernel(),
            None => Across::<V, P> { lines: take_inner(&mut kept), length: along.length, identity, join }.kernel(),
        };
        repeated(kernel, &kept)
    }
    let plan = match kind {
        Reduction::Sum => plan::<V, pairwise::Add>,
        Reduction::Prod => plan::<V, pairwise::Mul>,
        Reduction::Min => plan::<V, pairwise::Min>,
        Reduction::Max => plan::<V, pairwise::Max>,
    };
    plan(kept, along, kind.identity())
}

/// Joins `turns` vectors of `count` lanes, `step` bytes apart, to `first`.
#[inline(always)]
unsafe fn fold<V: Vector, P: Pairwise>(
    mut first: V,
    mut from: *const u8,
    step: isize,
    turns: usize,
    count: usize,
) -> V {
    if turns >= CHAINS {
        let mut chains = [first; CHAINS];
        for chain in &mut chains {
            *chain = V::load_some(from, count);
            from = from.wrapping_offset(step);
        }
        for _ in 1..turns / CHAINS {
            for chain in &mut chains {
                *chain = P::of(*chain, V::load_some(from, count));
                from = from.wrapping_offset(step);
            }
        }
        first = P::of(P::of(first, chains[0]), P::of(P::of(chains[1], chains[2]), chains[3]));
    }
    for _ in 0..turns % CHAINS {
        first = P::of(first, V::load_some(from, count));
        from = from.wrapping_offset(step);
    }
    first
}

/// Each lane is a result of its own.
struct Down<V: Vector, P> {
    line: Axis,
    along: Axis,
    identity: V::Element,
    join: PhantomData<P>,
}

impl<V: Vector, P: Pairwise> Body<V> for Down<V, P> {
    #[inline(always)]
    unsafe fn run(&self, mut at: Operands) {
        let (identity, step, turns) = (V::filled(self.identity), self.along.steps[1], self.along.length);
        for _ in 0..self.line.length / V::LANES {
            fold::<V, P>(identity, at.args[0], step, turns, V::LANES).store(at.out);
            at = self.line.moved(at, V::LANES);
        }
        let rest = self.line.length % V::LANES;
        if rest > 0 {
            fold::<V, P>(identity, at.args[0], step, turns, rest).store_part(at.out, rest);
        }
    }
}

/// Each run of adjacent elements gives one result.
struct Across<V: Vector, P> {
    lines: Axis,
    length: usize,
    identity: V::Element,
    join: PhantomData<P>,
}

impl<V: Vector, P: Pairwise> Body<V> for Across<V, P> {
    #[inline(always)]
    unsafe fn run(&self, mut at: Operands) {
        let (identity, whole, rest) = (V::filled(self.identity), self.length / V::LANES, self.length % V::LANES);
        for _ in 0..self.lines.length {
            let mut lanes = identity;
            if rest > 0 {
                lanes =
                    V::select(V::mask(!(!0 << rest)), V::load_part(at.args[0].add(whole * V::BYTES), rest), identity);
            }
            lanes = fold::<V, P>(lanes, at.args[0], V::BYTES as isize, whole, V::LANES);
            for _ in 0..V::LANES.ilog2() {
                let (even, odd) = lanes.unzipped(lanes);
                lanes = P::of(even, odd);
            }
            write(at.out, lanes.first());
            at = self.lines.moved(at, 1);
        }
    }
}
