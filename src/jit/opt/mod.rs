//! Optimisation. The builder folds, simplifies and merges as it goes, so most of the work is
//! rebuilding a function through it: once as it is, and once with small tensors split into scalars.

mod fma;
mod rebuild;
mod split;

pub use self::fma::has_native_fma;
use super::{Function, Result};

/// A function with the same signature and, up to rounding, the same results. It has no `root` left.
pub fn optimize(function: &Function) -> Result<Function> {
    let pruned = opened(function)?;
    let split = rebuild::rebuilt(&pruned, split::emit)?;
    let optimized = if has_native_fma() { fma::fused(&split)? } else { split };
    debug_assert_eq!(optimized.verify(), Ok(()));
    Ok(optimized)
}

/// The same function, with each region simplified for its operands and nothing unused left. Tensors stay whole.
pub fn opened(function: &Function) -> Result<Function> {
    rebuild::rebuilt(function, |b, op, args| b.emit_many(op.clone(), args))
}
