//! Backward differentiation on the points actually visited, so that uneven steps keep the order.

use std::sync::Arc;

use smallvec::SmallVec;

use super::context::{Context, Span};
use super::control::scale;
use super::newton::Newton;
use super::runge_kutta::RungeKutta;
use super::vector::{add_scaled, combine};
use super::{Control, Failure, Ode, Tableau};

/// A step may grow this much, and then stays as it is until the history is even again.
const GREATEST_GROWTH: f64 = 3.0;
/// Growing by less is not worth new factors.
const LEAST_GROWTH: f64 = 1.2;
/// A step this many times the one before would amplify the errors in the history, so it starts afresh.
const GREATEST_JUMP: f64 = 10.0;
/// After this many failures in a row, the history is taken to span a kink.
const MOST_FAILURES: u32 = 3;

type Weights = SmallVec<[(usize, f64); 8]>;

/// The points visited, newest first.
#[derive(Clone, Default)]
struct History {
    times: Vec<f64>,
    states: Vec<f64>,
}

impl History {
    fn truncate(&mut self, count: usize, states: usize) {
        self.times.truncate(count);
        self.states.truncate(count * states);
    }

    fn push(&mut self, t: f64, x: &[f64]) {
        self.times.insert(0, t);
        self.states.extend_from_slice(x);
        self.states.rotate_right(x.len());
    }

    /// The weights of the newest `count` points in their polynomial at time `t`.
    fn lagrange(&self, count: usize, t: f64) -> Weights {
        let times = &self.times[..count];
        let weight = |j: usize| {
            let others = (0..count).filter(|&m| m != j);
            others.map(|m| (t - times[m]) / (times[j] - times[m])).product()
        };
        (0..count).map(|j| (j, weight(j))).collect()
    }

    /// `Σ weight * state` for weights that sum to one. Summing differences keeps a resting state exactly at rest.
    fn blend(&self, weights: &Weights, out: &mut [f64]) {
        let n = out.len();
        for (i, out) in out.iter_mut().enumerate() {
            let newest = self.states[i];
            *out = newest + weights[1..].iter().map(|&(j, w)| w * (self.states[j * n + i] - newest)).sum::<f64>();
        }
    }

    /// The error of a step of this order that reached `x` at time `t`, from how far it is off the prediction.
    fn error(&self, order: usize, t: f64, x: &[f64], out: &mut [f64]) {
        self.blend(&self.lagrange(order + 1, t), out);
        let share = (t - self.times[0]) / (t - self.times[order]);
        out.iter_mut().zip(x).for_each(|(out, x)| *out = share * (x - *out));
    }
}

#[derive(Clone)]
pub struct Bdf {
    lowest: usize,
    highest: usize,
    order: usize,
    history: History,
    /// Steps since the size or the order changed.
    steady: usize,
    /// Attempts since the last accepted one.
    attempts: u32,
    pub starter: RungeKutta,
    /// The order of the latest attempt, unless the starter took it.
    pub used: Option<usize>,
    base: Vec<f64>,
    increment: Vec<f64>,
}

impl Bdf {
    pub fn new(ode: &Ode, lowest: u32, highest: u32, starter: Arc<Tableau>) -> Self {
        Self {
            lowest: lowest as usize,
            highest: highest as usize,
            order: lowest as usize,
            history: History::default(),
            steady: 0,
            attempts: 0,
            starter: RungeKutta::new(ode, starter),
            used: None,
            base: vec![0.0; ode.states()],
            increment: vec![0.0; ode.states()],
        }
    }

    pub fn restart(&mut self) {
        self.history.truncate(0, 0);
        self.starter.restart();
        (self.order, self.steady, self.attempts) = (self.lowest, 0, 0);
    }

    pub fn attempt(
        &mut self,
        cx: &mut Context<'_>,
        newton: &mut Newton,
        span: Span<'_>,
        next: &mut [f64],
        error: &mut [f64],
    ) -> Result<(), Failure> {
        let (Span { t, h, x }, times) = (span, &self.history.times);
        let jumps = times.get(1).is_some_and(|before| h > GREATEST_JUMP * (t - before));
        if times.first() != Some(&t) || jumps || self.attempts == MOST_FAILURES {
            self.restart();
            self.history.push(t, x);
        }
        self.attempts += 1;
        let (history, order, end) = (&self.history, self.order, t + h);
        self.used = (history.times.len() >= order + usize::from(cx.adaptive)).then_some(order);
        if self.used.is_none() {
            return self.starter.attempt(cx, newton, span, next, error);
        }
        // The polynomial through the new point and `order` old ones has the slope (new - base) / gamma there.
        let gamma = 1.0 / history.times[..order].iter().map(|old| 1.0 / (end - old)).sum::<f64>();
        let mut weights = history.lagrange(order, end);
        weights.iter_mut().for_each(|(j, weight)| *weight *= gamma / (end - history.times[*j]));
        history.blend(&weights, &mut self.base);
        history.blend(&history.lagrange(history.times.len().min(order + 1), end), &mut self.increment);
        add_scaled(&mut self.increment, -1.0, &self.base);
        match newton.solve(cx, t, end, gamma, &self.base, &mut self.increment) {
            // A fixed step cannot shrink, but the prediction may only have overshot.
            Err(failure) if !cx.adaptive && failure.may_pass_with_a_shorter_step() => {
                combine(&mut self.increment, x, -1.0, &[(0, 1.0)], &self.base);
                newton.solve(cx, t, end, gamma, &self.base, &mut self.increment)?;
            }
            solved => solved?,
        }
        combine(next, &self.base, 1.0, &[(0, 1.0)], &self.increment);
        if cx.adaptive {
            history.error(order, end, next, error);
        }
        Ok(())
    }

    /// By how much to scale the step after an attempt with this error norm. It may change the order too.
    pub fn scale(&mut self, control: &Control, span: Span<'_>, next: &[f64], error: f64) -> f64 {
        let Some(order) = self.used else { return scale(error, self.starter.tableau.error_order).min(2.0) };
        // The bias keeps errors clear of the limit while the step stays as it is.
        let biased = |error: f64, order: usize| scale(2.0 * error, order as u32);
        let mut best = (biased(error, order), order);
        self.steady += 1;
        if error <= 1.0 && self.steady <= order {
            return 1.0;
        }
        let highest = if error <= 1.0 { self.highest.min(self.history.times.len() - 1) } else { order };
        for other in [order - 1, order + 1].into_iter().filter(|other| (self.lowest..=highest).contains(other)) {
            self.history.error(other, span.t + span.h, next, &mut self.base);
            let offered = biased(control.error_norm(&self.base, span.x, next).0, other);
            if offered > best.0 {
                best = (offered, other);
            }
        }
        if error <= 1.0 && (0.9..LEAST_GROWTH).contains(&best.0) && best.1 == order {
            return 1.0;
        }
        (self.order, self.steady) = (best.1, 0);
        best.0.min(if error <= 1.0 { GREATEST_GROWTH } else { 0.9 })
    }

    /// Adds the point reached. `usual` is the length of a step that is not cut short.
    pub fn accept(&mut self, t: f64, x: &[f64], usual: f64) {
        if self.used.is_some() {
            self.starter.restart()
        } else {
            self.starter.accept()
        }
        self.attempts = 0;
        let History { times, states } = &mut self.history;
        // Two points close together say less than either does with an older one, and amplify errors.
        if times.len() > 1 && t - times[0] < 0.4 * usual && t - times[1] < 1.5 * usual {
            times[0] = t;
            states[..x.len()].copy_from_slice(x);
        } else {
            self.history.truncate(self.highest, x.len());
            self.history.push(t, x);
        }
    }

    /// The polynomial of the accepted step, which had this order.
    pub fn interpolate(&self, order: usize, t: f64, out: &mut [f64]) {
        self.history.blend(&self.history.lagrange(self.history.times.len().min(order + 1), t), out);
    }
}
