//! Kernels against the interpreter, on seeded random shapes, strides and types.

mod products;
mod support;
mod tensors;
