//! The native core of fastsim. `docs/architecture.md` maps the modules and what each may know.

pub mod jit;
pub mod onnx;
#[cfg(feature = "python")]
mod py;
pub mod sim;
