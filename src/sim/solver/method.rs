//! Methods are coefficients, checked on construction. `fastsim.solvers` holds the numbers.

use std::sync::Arc;

use super::order_conditions;
use super::vector::{Terms, terms};
use crate::jit::{Error, Result};

#[derive(Debug, Clone)]
pub enum Method {
    RungeKutta(Arc<Tableau>),
    /// Its steps are differentiated as those of `stand_in`, since their own derivatives would need the Hessian.
    Rosenbrock {
        tableau: Arc<RosenbrockTableau>,
        stand_in: Arc<Tableau>,
    },
    /// Backward differentiation. `starter` takes the steps for which there is too little history.
    Bdf {
        lowest: u32,
        highest: u32,
        adaptive: bool,
        starter: Arc<Tableau>,
    },
}

/// An explicit or diagonally implicit Runge-Kutta method.
#[derive(Debug, PartialEq)]
pub struct Tableau {
    pub(in crate::sim) stages: Vec<Stage>,
    pub(in crate::sim) weights: Terms,
    /// The weights less those of the embedded method. Empty without one.
    pub(in crate::sim) error: Terms,
    pub(in crate::sim) order: u32,
    /// The lower order of the pair.
    pub(in crate::sim) error_order: u32,
    /// The last stage is the new state, so its slope is the next step's first.
    pub(in crate::sim) ends_on_last_stage: bool,
}

#[derive(Debug, PartialEq)]
pub(in crate::sim) struct Stage {
    pub node: f64,
    pub earlier: Terms,
    pub diagonal: f64,
}

/// A stiffly accurate Rosenbrock method in the variables of Hairer and Wanner's section IV.7:
/// `(I/(γh) - J) kᵢ = f(t + nodeᵢ h, x + Σ aᵢⱼ kⱼ) + Σ cᵢⱼ kⱼ/h + driftᵢ h ∂f/∂t`.
/// The new state is the last stage's point plus its `k`, which is also the error estimate.
#[derive(Debug)]
pub struct RosenbrockTableau {
    pub(super) gamma: f64,
    pub(super) stages: Vec<RosenbrockStage>,
    /// With `dᵢ` these sums of the `k`: `x(θ) = (1 - θ) x₀ + θ (x₁ + (1 - θ) (d₀ + θ (d₁ + ...)))`.
    pub(super) dense: Vec<Terms>,
    pub(super) order: u32,
}

#[derive(Debug)]
pub(super) struct RosenbrockStage {
    pub node: f64,
    pub drift: f64,
    pub a: Terms,
    pub c: Terms,
}

fn check(holds: bool, message: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(message())) }
}

impl Method {
    pub fn bdf(lowest: u32, highest: u32, adaptive: bool, starter: &Self) -> Result<Self> {
        check(1 <= lowest && lowest <= highest && highest <= 6, || "BDF is stable for orders 1 to 6 only".into())?;
        match starter {
            // Its few steps add their local errors, which are one order higher than its global error.
            Self::RungeKutta(starter) if starter.order + 1 >= highest && !starter.error.is_empty() => {
                Ok(Self::Bdf { lowest, highest, adaptive, starter: starter.clone() })
            }
            _ => Err(Error::Invalid(format!("BDF{highest} must start with a Runge-Kutta pair of its order less one"))),
        }
    }

    pub fn rosenbrock(tableau: RosenbrockTableau, stand_in: &Self) -> Self {
        Self::Rosenbrock { tableau: Arc::new(tableau), stand_in: stand_in.differentiated().clone() }
    }

    /// The Runge-Kutta method that carries derivatives across this method's steps.
    pub fn differentiated(&self) -> &Arc<Tableau> {
        match self {
            Self::RungeKutta(own) | Self::Rosenbrock { stand_in: own, .. } | Self::Bdf { starter: own, .. } => own,
        }
    }

    pub fn order(&self) -> u32 {
        match self {
            Self::RungeKutta(tableau) => tableau.order,
            Self::Rosenbrock { tableau, .. } => tableau.order,
            Self::Bdf { highest, .. } => *highest,
        }
    }

    pub fn estimates_error(&self) -> bool {
        match self {
            Self::RungeKutta(tableau) => !tableau.error.is_empty(),
            Self::Rosenbrock { .. } => true,
            Self::Bdf { adaptive, .. } => *adaptive,
        }
    }

    pub fn is_explicit(&self) -> bool {
        matches!(self, Self::RungeKutta(tableau) if tableau.is_explicit())
    }
}

impl Tableau {
    /// Row `i` of `a` has `i` entries, or one more on the diagonal. `error` may be empty; other rows may end early.
    pub fn new(order: u32, a: &[Vec<f64>], b: &[f64], error: &[f64]) -> Result<Self> {
        let triangular = a.iter().enumerate().all(|(i, row)| row.len() <= i + 1);
        check(!a.is_empty() && triangular && b.len().max(error.len()) <= a.len(), || {
            "a tableau must be lower triangular, with at most one weight for each stage".into()
        })?;
        check((1..=10).contains(&order), || format!("an order of {order} is out of range"))?;
        let found = order_conditions::order(a, b, order + 1);
        check(found == order, || format!("the tableau has order {found}, not {order}"))?;
        let at = |row: &[f64], i: usize| row.get(i).copied().unwrap_or(0.0);
        let embedded: Vec<f64> = (0..a.len()).map(|i| at(b, i) - at(error, i)).collect();
        let error_order = order_conditions::order(a, &embedded, order);
        check(error_order > 0, || "the embedded method is not consistent".into())?;
        let stages = a.iter().enumerate().map(|(i, row)| Stage {
            node: row.iter().sum(),
            earlier: terms(&row[..i.min(row.len())]),
            diagonal: at(row, i),
        });
        let ends_on_last_stage = terms(b) == terms(&a[a.len() - 1]);
        let (weights, error) = (terms(b), terms(error));
        Ok(Self { stages: stages.collect(), weights, error, order, error_order, ends_on_last_stage })
    }

    pub fn is_explicit(&self) -> bool {
        self.stages.iter().all(|stage| stage.diagonal == 0.0)
    }
}

impl RosenbrockTableau {
    /// Row `i` of `a` and of `c` has `i` entries. Nodes and drifts follow from them.
    pub fn new(order: u32, gamma: f64, a: &[Vec<f64>], c: &[Vec<f64>], dense: &[Vec<f64>]) -> Result<Self> {
        let strict = |rows: &[Vec<f64>]| rows.iter().enumerate().all(|(i, row)| row.len() == i);
        let fits = strict(a) && strict(c) && a.len() == c.len() && dense.iter().all(|row| row.len() == a.len());
        check(fits && !a.is_empty() && gamma > 0.0, || "a Rosenbrock tableau must be strictly triangular".into())?;
        // The stages of t' = 1 give the drifts, and its stage points the nodes.
        let mut stages: Vec<RosenbrockStage> = Vec::new();
        for (a, c) in a.iter().zip(c) {
            let sum = |row: &[f64]| row.iter().zip(&stages).map(|(weight, stage)| weight * stage.drift).sum::<f64>();
            stages.push(RosenbrockStage { node: sum(a), drift: gamma * (1.0 + sum(c)), a: terms(a), c: terms(c) });
        }
        let tableau = Self { gamma, stages, dense: dense.iter().map(|row| terms(row)).collect(), order };
        let found = tableau.linear_order();
        check(found >= order, || format!("the tableau has order {found} on linear equations, not {order}"))?;
        Ok(tableau)
    }

    /// How many terms of the exponential one step of `x' = zx` gets right, as a power series in `z`.
    fn linear_order(&self) -> u32 {
        const TERMS: usize = 12;
        let (mut k, mut result) = (Vec::<[f64; TERMS]>::new(), [0.0; TERMS]);
        for stage in &self.stages {
            let sum = |terms: &Terms, power: usize| terms.iter().map(|&(j, weight)| weight * k[j][power]).sum::<f64>();
            let mut own = [0.0; TERMS];
            result[0] = 1.0;
            for power in 1..TERMS {
                own[power] = self.gamma * (result[power - 1] + sum(&stage.c, power));
                result[power] = sum(&stage.a, power) + own[power];
            }
            k.push(own);
        }
        let factorial = |n: usize| (1..=n).product::<usize>() as f64;
        (1..TERMS).take_while(|&power| (result[power] * factorial(power) - 1.0).abs() < 1e-9).count() as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(order: u32, last_row: &[f64], error: &[f64]) -> Option<String> {
        let a = [vec![], vec![0.5], last_row.to_vec()];
        Tableau::new(order, &a, &[1.0 / 6.0, 2.0 / 3.0, 1.0 / 6.0], error).err().map(|error| error.to_string())
    }

    #[test]
    fn a_tableau_must_have_the_order_that_it_claims() {
        assert_eq!(refusal(3, &[-1.0, 2.0], &[]), None);
        assert_eq!(refusal(4, &[-1.0, 2.0], &[]).unwrap(), "the tableau has order 3, not 4");
        // The nodes are still right, so only a condition on a branched tree can notice.
        assert_eq!(refusal(3, &[0.0, 1.0], &[]).unwrap(), "the tableau has order 2, not 3");
        assert!(refusal(3, &[-1.0, 2.0], &[0.1]).unwrap().contains("not consistent"));
        assert!(refusal(3, &[-1.0, 2.0, 0.0, 1.0], &[]).unwrap().contains("lower triangular"));
    }

    #[test]
    fn a_rosenbrock_tableau_is_checked_too() {
        let one_stage = |gamma: f64, order: u32| RosenbrockTableau::new(order, gamma, &[vec![]], &[vec![]], &[]);
        assert!(one_stage(1.0, 1).is_ok());
        assert!(one_stage(1.0, 2).is_err() && one_stage(0.9, 1).is_err());
    }
}
