//! Reads ONNX files and lowers them to the IR. It knows the builder, and nothing of Python or simulation.
//!
//! ```text
//! bytes ──▶ Model ──▶ plan (which nodes, in what order) ──▶ walk ──▶ ops/<family> ──▶ Function
//! ```
//!
//! A file is untrusted: nothing here may panic, hang, or allocate before checking a size.

mod attributes;
mod control;
mod elem;
mod item;
mod limits;
mod lower;
mod model;
mod node;
mod ops;
mod patch;
mod plan;
mod ragged;
mod random;
mod screening;
mod side_files;
mod signature;
mod stored;
mod tensors;
mod walk;
mod weights;
mod wire;

mod schema {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}

pub use elem::{Elem, Precision};
pub use lower::{Form, Lowered, Obstacles, Options, lower};
pub use model::Model;
pub use ops::operators;
pub use patch::Patched;
pub use signature::{Axis, Input};
pub use weights::Weight;

/// Returns an error with this message. The walk puts the node's name in front.
macro_rules! refuse {
    ($($message:tt)+) => {
        return Err($crate::jit::Error::Invalid(format!($($message)+)))
    };
}
use refuse;

/// Refuses with the message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if $condition {
        } else {
            $crate::onnx::refuse!($($message)+);
        }
    };
}
use ensure;
