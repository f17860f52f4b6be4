//! Runs compiled diagrams. It knows programs, and neither blocks nor ONNX.

pub mod run;
pub mod solver;
pub mod study;
