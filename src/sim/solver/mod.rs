//! Advances `x' = rate(t, x)` one step at a time. It knows nothing of events or recording.
//!
//! ```text
//! Method (coefficients) ─┐
//! Ode (lazy programs) ───┼─▶ Stepper (step sizes) ─▶ runge_kutta | rosenbrock | bdf ─▶ newton ─▶ linear
//! Control (tolerances) ──┘
//! ```

mod bdf;
mod context;
mod control;
mod failure;
mod fused;
mod linear;
mod memory;
mod method;
mod newton;
mod ode;
mod order_conditions;
mod rosenbrock;
mod runge_kutta;
mod scheme;
mod stepper;
mod vector;

pub use context::Work;
pub use control::Control;
pub use failure::Failure;
pub use method::{Method, RosenbrockTableau, Tableau};
pub use ode::{Constants, Ode};
pub use stepper::{Stepper, Trial};
