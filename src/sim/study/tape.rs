//! A stretch of a run as a chain of linear maps, and the reverse pass through it.

use std::ops::Range;
use std::sync::Arc;

use super::Poll;
use super::maps::{BATCH, Cotangents, Map, Maps, Point};
use super::shifts::Shift;
use crate::sim::solver::vector::{add_scaled, dot};
use crate::sim::solver::{Constants, Failure, Span, Stages, Tableau};

/// Links between polls.
const STRIDE: usize = 32;

/// A [`Point`], its vectors given by where they start among the tape's numbers.
#[derive(Clone, Copy)]
struct Stored {
    time: f64,
    /// It is followed by whatever else the link keeps.
    continuous: usize,
    discrete: usize,
}

enum Link {
    /// Followed by the slopes.
    Step {
        from: Stored,
        h: f64,
    },
    /// Followed by its cause, of this length.
    Jump {
        map: Map,
        at: Stored,
        cause: usize,
    },
    /// Of the signals at these of the times.
    Read {
        at: Stored,
        times: Range<usize>,
    },
    /// The rate, followed by the gradient of the event's time.
    Arrive {
        rate: usize,
    },
    Leave {
        rate: usize,
    },
}

#[derive(Default)]
pub struct Tape {
    links: Vec<Link>,
    numbers: Vec<f64>,
    /// The copy of the discrete state that links share until it changes.
    discrete: Option<usize>,
}

impl Tape {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.links[..]) + size_of_val(&self.numbers[..])
    }

    pub fn clear(&mut self) {
        self.links.clear();
        self.numbers.clear();
        self.discrete = None;
    }

    pub fn note_new_discrete_state(&mut self) {
        self.discrete = None;
    }

    fn keep(&mut self, values: &[f64]) -> usize {
        self.numbers.extend_from_slice(values);
        self.numbers.len() - values.len()
    }

    fn store(&mut self, at: Point<'_>) -> Stored {
        let discrete = self.discrete.unwrap_or_else(|| self.keep(at.constants.discrete));
        self.discrete = Some(discrete);
        let continuous = self.keep(at.continuous);
        self.keep(at.extra);
        Stored { time: at.time, continuous, discrete }
    }

    pub fn step(&mut self, span: Span<'_>, slopes: &[f64], constants: Constants<'_>) {
        let from = self.store(Point { extra: slopes, ..Point::new(span.t, span.x, constants) });
        self.links.push(Link::Step { from, h: span.h });
    }

    pub fn jump(&mut self, map: Map, at: Point<'_>) {
        let link = Link::Jump { map, at: self.store(at), cause: at.extra.len() };
        self.links.push(link);
    }

    pub fn read(&mut self, at: Point<'_>, times: Range<usize>) {
        let link = Link::Read { at: self.store(at), times };
        self.links.push(link);
    }

    pub fn arrive(&mut self, Shift { normal, speed, .. }: &Shift, rate: &[f64]) {
        let link = Link::Arrive { rate: self.keep(rate) };
        self.links.push(link);
        let slopes = [&normal.continuous[..], &normal.discrete, &normal.parameters].into_iter().flatten();
        self.numbers.extend(slopes.map(|slope| -slope / speed));
    }

    pub fn leave(&mut self, rate: &[f64]) {
        let link = Link::Leave { rate: self.keep(rate) };
        self.links.push(link);
    }
}

/// The gradient by the state and the parameters, carried backwards.
pub struct Adjoint {
    maps: Maps,
    stages: Stages,
    tableau: Arc<Tableau>,
    /// Of the time of the present instant, and of the continuous state.
    time: f64,
    continuous: Vec<f64>,
    /// What the last map gave for those two, and the running sums for the discrete state and the parameters.
    pub pulled: Cotangents,
    /// Of each stage's slope, end to end.
    slopes: Vec<f64>,
    point: Vec<f64>,
    /// The times, both states and the cotangents of the stages whose gradient by the parameters is still to add.
    batch: [Vec<f64>; 4],
}

impl Adjoint {
    pub fn new(maps: Maps, stages: Stages, tableau: Arc<Tableau>, sizes: [usize; 3]) -> Self {
        let zeros = vec![0.0; sizes[0]];
        let (slopes, pulled) = (zeros.repeat(tableau.stages.len()), Cotangents::zeros(sizes));
        Self {
            maps,
            stages,
            tableau,
            time: 0.0,
            continuous: zeros.clone(),
            pulled,
            slopes,
            point: zeros,
            batch: Default::default(),
        }
    }

    /// Goes back through a tape. `seeds` is the gradient by the signals, as `[time, channel]`.
    pub fn unwind(&mut self, tape: &Tape, parameters: &[f64], seeds: &[f64], poll: Poll<'_>) -> Result<(), Failure> {
        let (n, held, numbers) = (self.continuous.len(), self.pulled.discrete.len(), &tape.numbers);
        let load = |at: Stored, extra: usize| {
            let constants = Constants { discrete: &numbers[at.discrete..][..held], parameters };
            let (continuous, extra) = numbers[at.continuous..][..n + extra].split_at(n);
            Point { time: at.time, continuous, constants, extra }
        };
        for (position, link) in tape.links.iter().enumerate().rev() {
            match *link {
                Link::Step { from, h } => self.step(load(from, self.slopes.len()), h)?,
                Link::Jump { map, at, cause } => self.jump(map, load(at, cause))?,
                Link::Read { at, ref times } => self.read(load(at, 0), times.clone(), seeds)?,
                Link::Arrive { rate } => self.arrive(&numbers[rate..]),
                Link::Leave { rate } => self.time = -dot(&self.continuous, &numbers[rate..]),
            }
            if position % STRIDE == 0 {
                poll()?;
            }
        }
        self.finish_batch(parameters)
    }

    fn finish_batch(&mut self, parameters: &[f64]) -> Result<(), Failure> {
        let count = self.batch[0].len();
        if count == 0 {
            return Ok(());
        }
        // Spare lanes repeat a real point, which cannot fault, with a cotangent of zero.
        for rows in &mut self.batch[..3] {
            let width = rows.len() / count;
            (count..BATCH).for_each(|_| rows.extend_from_within(..width));
        }
        self.batch[3].resize(BATCH * self.continuous.len(), 0.0);
        self.maps.pull_batch(&self.batch, parameters, &mut self.pulled.parameters)?;
        self.batch.iter_mut().for_each(Vec::clear);
        Ok(())
    }

    /// The transpose of [`Tangents::attempt`](super::tangents::Tangents::attempt). `from.extra` holds the slopes.
    fn step(&mut self, from: Point<'_>, h: f64) -> Result<(), Failure> {
        let (n, span) = (self.continuous.len(), Span { t: from.time, h, x: from.continuous });
        self.slopes.fill(0.0);
        self.tableau.weights.iter().for_each(|&(i, b)| add_scaled(&mut self.slopes[i * n..], h * b, &self.continuous));
        for i in (0..self.tableau.stages.len()).rev() {
            let stage = &self.tableau.stages[i];
            let (earlier, own) = self.slopes[..(i + 1) * n].split_at_mut(i * n);
            if own.iter().all(|&cotangent| cotangent == 0.0) {
                continue;
            }
            let time = self.tableau.stage_point(i, span, from.extra, &mut self.point);
            if stage.diagonal != 0.0 {
                self.stages.factor(time, &self.point, from.constants, h * stage.diagonal)?.solve_transposed(own);
            }
            let at = Point::new(time, &self.point, from.constants);
            if self.maps.functions.batches_rate {
                self.maps.pull_by_states(at, own, &mut self.pulled)?;
                let row = [&[time], at.continuous, at.constants.discrete, own];
                self.batch.iter_mut().zip(row).for_each(|(rows, row)| rows.extend_from_slice(row));
            } else {
                self.maps.pull(self.maps.functions.rate, at, [own, &[]], &mut self.pulled)?;
            }
            add_scaled(&mut self.continuous, 1.0, &self.pulled.continuous);
            stage.earlier.iter().for_each(|&(j, a)| add_scaled(&mut earlier[j * n..], h * a, &self.pulled.continuous));
            if self.batch[0].len() == BATCH {
                self.finish_batch(from.constants.parameters)?;
            }
        }
        Ok(())
    }

    fn jump(&mut self, map: Map, at: Point<'_>) -> Result<(), Failure> {
        let discrete = self.pulled.discrete.clone();
        self.pulled.discrete.fill(0.0);
        self.maps.pull(map, at, [&self.continuous, &discrete], &mut self.pulled)?;
        self.time += self.pulled.time;
        self.continuous.copy_from_slice(&self.pulled.continuous);
        Ok(())
    }

    fn read(&mut self, at: Point<'_>, times: Range<usize>, seeds: &[f64]) -> Result<(), Failure> {
        let signals = self.maps.functions.signals;
        let width = self.maps.functions.width(signals);
        for time in times {
            self.maps.pull(signals, at, [&seeds[time * width..][..width], &[]], &mut self.pulled)?;
            add_scaled(&mut self.continuous, 1.0, &self.pulled.continuous);
        }
        Ok(())
    }

    fn arrive(&mut self, numbers: &[f64]) {
        let (rate, mut gradient) = numbers.split_at(self.continuous.len());
        let time = self.time + dot(&self.continuous, rate);
        for sum in [&mut self.continuous[..], &mut self.pulled.discrete, &mut self.pulled.parameters] {
            add_scaled(sum, time, gradient);
            gradient = &gradient[sum.len()..];
        }
    }
}
