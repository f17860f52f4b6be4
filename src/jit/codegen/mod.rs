//! From a function to something that runs.

mod program;

pub use program::{Program, Workspace};
