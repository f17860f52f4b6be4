//! Facts about functions that the transformations need.

mod dependence;
mod liveness;
mod reach;

pub use dependence::{Through, dependence};
pub use liveness::{live_carried, live_values, used_params};
pub use reach::Reach;
