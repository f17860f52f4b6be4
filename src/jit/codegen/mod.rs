//! From a function to native code.
//!
//! ```text
//! Function ──plan──▶ Steps ──outline──▶ Steps per native function ──emit──▶ machine code
//! ```
//!
//! `plan` gives each scalar a register and each tensor a place in memory, and picks the kernels.
//! `emit` hands the steps to Cranelift. `runtime` and `host` are what the code calls back into.

mod emit;
mod fusion;
mod host;
mod memory;
mod outline;
mod plan;
mod poller;
mod program;
mod runtime;
mod scalar;
mod steps;

pub use program::Program;
pub use runtime::{Workspace, set_interrupt_check};
