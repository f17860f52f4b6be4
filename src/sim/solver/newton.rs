//! The implicit equation of a stage, solved with a Jacobian and factors that are kept while they work.

use super::Failure;
use super::context::Context;
use super::linear::Linearization;
use super::vector::{add_scaled, combine, first_non_finite, largest};

/// The share of a step's tolerance that is left to the iteration.
const SHARE: f64 = 0.02;
/// A correction this far inside the tolerance needs no second one to confirm it.
const NEGLIGIBLE: f64 = 1e-4;
/// Corrections that shrink more slowly than this call for a new Jacobian.
const SLOW_CONTRACTION: f64 = 0.2;
/// Factors are kept while their `gamma` is within this fraction of the one needed.
const GAMMA_DRIFT: f64 = 0.1;
/// Beyond this a shorter step is cheaper than more iterations.
const ADAPTIVE_ITERATIONS: u32 = 10;

#[derive(Clone, Default)]
pub struct Newton {
    pub linear: Linearization,
    point: Vec<f64>,
    correction: Vec<f64>,
    applied: Vec<f64>,
}

impl Newton {
    /// Improves the guess `increment` until it equals `gamma * rate(t, base + increment)`.
    /// `began` is the start of the step, which failures name.
    pub fn solve(
        &mut self,
        cx: &mut Context<'_>,
        began: f64,
        t: f64,
        gamma: f64,
        base: &[f64],
        increment: &mut [f64],
    ) -> Result<(), Failure> {
        for buffer in [&mut self.point, &mut self.correction, &mut self.applied] {
            buffer.resize(base.len(), 0.0);
        }
        let limit = if cx.adaptive { ADAPTIVE_ITERATIONS } else { cx.control.newton_iterations };
        let mut renew = !self.linear.is_known();
        // The size of the last correction with these factors, and how many were made since the Jacobian was new.
        let (mut previous, mut age, mut worst) = (f64::INFINITY, None, 0);
        for _ in 0..limit {
            if renew {
                (previous, age) = (f64::INFINITY, Some(0));
            }
            let size;
            (size, worst) = self.correct(cx, t, gamma, base, increment, renew)?;
            let (contraction, first) = (size / previous, previous == f64::INFINITY);
            let remaining = if contraction < 1.0 { size * contraction / (1.0 - contraction) } else { f64::INFINITY };
            // With a new Jacobian, only rounding keeps small corrections from shrinking.
            let converged = size <= NEGLIGIBLE || !first && (remaining <= 1.0 || age.is_some() && size <= 1.0);
            renew = !converged && contraction > SLOW_CONTRACTION;
            if converged || contraction <= SLOW_CONTRACTION {
                add_scaled(increment, 1.0, &self.correction);
                if converged {
                    return Ok(());
                }
                std::mem::swap(&mut self.applied, &mut self.correction);
                (previous, age) = (size, age.map(|age| age + 1));
            } else if first {
                if age.is_some() {
                    return Err(Failure::NonFinite { time: began, index: worst });
                }
                renew = true;
            } else if cx.adaptive && age.is_some() {
                break;
            } else if contraction >= 1.0 {
                // Take the last correction back. If it was a true Newton step, try half of it.
                renew = age != Some(1);
                if !renew {
                    self.applied.iter_mut().for_each(|applied| *applied *= 0.5);
                }
                add_scaled(increment, -1.0, &self.applied);
            }
        }
        Err(Failure::Newton { time: began, index: worst })
    }

    /// Finds the next correction. Gives its size in tolerances, and the state in which it is greatest.
    fn correct(
        &mut self,
        cx: &mut Context<'_>,
        t: f64,
        gamma: f64,
        base: &[f64],
        increment: &[f64],
        renew: bool,
    ) -> Result<(f64, usize), Failure> {
        cx.work.iterations += 1;
        combine(&mut self.point, base, 1.0, &[(0, 1.0)], increment);
        if renew {
            self.linear.update(cx, t, &self.point)?;
        }
        let kept = self.linear.gamma().filter(|kept| (kept - gamma).abs() <= GAMMA_DRIFT * gamma);
        self.linear.factor(cx, kept.unwrap_or(gamma))?;
        cx.rate(t, &self.point, &mut self.correction)?;
        self.correction.iter_mut().zip(increment).for_each(|(rate, increment)| *rate = gamma * *rate - increment);
        if let Some(index) = first_non_finite(&self.correction) {
            return Ok((f64::INFINITY, index));
        }
        self.linear.solve(&mut self.correction);
        let sizes = || self.point.iter().zip(base).map(|(point, base)| point.abs().max(base.abs()));
        // A fixed step's tolerance is relative above one, and shrinks with a system whose states are all small.
        let unit = if cx.adaptive { 0.0 } else { largest(sizes().chain(self.correction.iter().copied())).0.min(1.0) };
        let tolerance = |size: f64| {
            let whole =
                if cx.adaptive { cx.control.tolerance(size) } else { cx.control.newton_tolerance * size.max(unit) };
            (SHARE * whole).max(16.0 * f64::EPSILON * size).max(f64::MIN_POSITIVE)
        };
        Ok(largest(self.correction.iter().zip(sizes()).map(|(correction, size)| correction / tolerance(size))))
    }
}
