//! A run of fixed, fused steps with every choice made beforehand. Their arithmetic is that of any other step.

use super::Constants;
use super::context::Work;
use super::control::Grid;
use super::ode::Runner;

pub struct Coast<'a> {
    pub(super) runner: &'a mut Runner,
    pub(super) slopes: &'a mut [f64],
    pub(super) other: &'a mut Vec<f64>,
    pub(super) grid: &'a mut Grid,
    pub(super) work: &'a mut Work,
    pub(super) stages: u64,
}

impl Coast<'_> {
    /// Takes a whole step from the last point of the grid and gives the new time. If the step would come near `stop`
    /// or fails, nothing changes, and it is left to [`Stepper::step`](super::Stepper::step).
    #[inline(always)]
    pub fn step(&mut self, t: f64, x: &mut Vec<f64>, constants: Constants<'_>, stop: f64) -> Option<f64> {
        let grid = self.grid.advanced();
        let end = grid.time();
        if end + grid.dt >= stop || end <= t {
            return None;
        }
        let args = [&[t], &[end - t], &x[..], &[], constants.discrete, constants.parameters];
        self.runner.call(args, [self.other, &mut [], self.slopes]).ok()?;
        if !self.other.iter().all(|x| x.is_finite()) {
            return None;
        }
        std::mem::swap(x, self.other);
        *self.grid = grid;
        self.work.steps += 1;
        self.work.evaluations += self.stages;
        Some(end)
    }
}
