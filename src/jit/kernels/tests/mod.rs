//! Kernels against the interpreter, on seeded random shapes, strides and types.

mod maths;
mod products;
mod support;
mod tensors;
