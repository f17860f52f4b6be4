//! Runs compiled diagrams. It knows programs, and neither blocks nor ONNX.

mod aligned;
pub mod run;
pub mod solver;
pub mod study;

pub use aligned::Aligned;
