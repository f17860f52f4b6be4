//! The Jacobian `J` of the rate, and solves with `I - γJ`.

mod dense;
mod sparse;

use dense::DenseLu;
pub use sparse::Pattern;
use sparse::SparseLu;

use super::context::Context;
use super::memory::{Reader, write_list};
use super::ode::Runner;
use super::{Failure, Ode};

#[derive(Clone)]
enum Factors {
    Dense(DenseLu),
    Sparse(Box<SparseLu>),
}

/// The rate and its derivatives at one point. It allocates on first use, so explicit methods pay nothing.
#[derive(Clone, Default)]
pub struct Linearization {
    pub rate: Vec<f64>,
    pub by_time: Vec<f64>,
    by_state: Vec<f64>,
    known: bool,
    runner: Option<Runner>,
    factors: Option<Factors>,
    /// The `γ` last asked for with this Jacobian.
    gamma: Option<f64>,
    factored: bool,
}

impl Linearization {
    pub fn is_known(&self) -> bool {
        self.known
    }

    pub fn gamma(&self) -> Option<f64> {
        self.gamma
    }

    pub fn forget(&mut self) {
        (self.known, self.gamma, self.factored) = (false, None, false);
    }

    fn allocate(&mut self, ode: &Ode) -> crate::jit::Result<()> {
        let jacobian = ode.jacobian()?;
        let types = jacobian.program.result_types();
        [self.rate, self.by_state, self.by_time] = [0, 1, 2].map(|result| vec![0.0; types[result].size()]);
        self.runner = Some(Runner::new(jacobian.program.clone()));
        self.factors = Some(match &jacobian.pattern {
            Some(pattern) => Factors::Sparse(Box::new(SparseLu::new(pattern.clone()))),
            None => Factors::Dense(DenseLu::new(self.rate.len())),
        });
        Ok(())
    }

    pub fn update(&mut self, cx: &mut Context<'_>, t: f64, x: &[f64]) -> Result<(), Failure> {
        self.forget();
        if self.runner.is_none() {
            self.allocate(cx.ode)?;
        }
        cx.work.jacobians += 1;
        let runner = self.runner.as_mut().expect("it was just allocated");
        let args = [&[t], x, cx.constants.discrete, cx.constants.parameters];
        runner.call(args, [&mut self.rate, &mut self.by_state, &mut self.by_time])?;
        // A rate can be finite where its slope is not, as a square root is at zero. Such a term is left explicit.
        for values in [&mut self.by_state, &mut self.by_time] {
            values.iter_mut().for_each(|value| *value = if value.is_finite() { *value } else { 0.0 });
        }
        self.known = true;
        Ok(())
    }

    /// Factors `I - γJ`, unless it already has. Solving with a singular matrix gives numbers that are not finite.
    pub fn factor(&mut self, cx: &mut Context<'_>, gamma: f64) -> Result<(), Failure> {
        if self.factored && self.gamma == Some(gamma) {
            return Ok(());
        }
        cx.work.factorizations += 1;
        match self.factors.as_mut().expect("a Jacobian comes before its factors") {
            Factors::Dense(lu) => lu.factor(gamma, &self.by_state),
            Factors::Sparse(lu) => lu.factor(gamma, &self.by_state)?,
        }
        (self.gamma, self.factored) = (Some(gamma), true);
        Ok(())
    }

    /// Replaces `x` by `(I - γJ)⁻¹ x`.
    #[inline]
    pub fn solve(&mut self, x: &mut [f64]) {
        match self.factors.as_mut().expect("factors come before a solve") {
            Factors::Dense(lu) => lu.solve(x),
            Factors::Sparse(lu) => lu.solve(x, false),
        }
    }

    /// Replaces `x` by `(I - γJ)⁻ᵀ x`.
    pub fn solve_transposed(&mut self, x: &mut [f64]) {
        match self.factors.as_mut().expect("factors come before a solve") {
            Factors::Dense(lu) => lu.solve_transposed(x),
            Factors::Sparse(lu) => lu.solve(x, true),
        }
    }

    pub fn save(&self, memory: &mut Vec<f64>) {
        memory.push(self.gamma.unwrap_or(0.0));
        write_list(memory, if self.known { &self.by_state } else { &[] });
    }

    pub fn load(&mut self, ode: &Ode, reader: &mut Reader<'_>) -> Option<()> {
        let (gamma, by_state) = (reader.number()?, reader.list()?);
        if gamma > 0.0 || !by_state.is_empty() {
            self.allocate(ode).ok()?;
            (by_state.len() == self.by_state.len()).then(|| self.by_state.copy_from_slice(by_state))?;
            (self.known, self.gamma) = (true, (gamma > 0.0).then_some(gamma));
        }
        Some(())
    }
}
