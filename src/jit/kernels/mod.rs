//! Tensor loops that compiled code calls.
