//! Rows picked by indices that are known only at run time. Indices are clamped.

use super::Kernel;
use super::element::{Number, for_number, for_width};
use crate::jit::{Combine, DType};

/// `a` is the data, `[rows, width]`, and `b` holds `count` indices.
pub fn gather(dtype: DType, rows: usize, width: usize, count: usize) -> Kernel {
    fn plan<T: Copy>(rows: usize, width: usize, count: usize) -> Kernel {
        // SAFETY: clamped rows lie inside the data, and `out` has `count` rows.
        Kernel::from_fn(move |at| unsafe {
            let (out, data) = (at.out.cast::<T>(), at.args[0].cast::<T>());
            for (i, row) in clamped(at.args[1], count, rows).enumerate() {
                copy_row(data.add(row * width), out.add(i * width), width);
            }
        })
    }
    for_width!(dtype, plan(rows, width, count))
}

/// Updates `out`, `[rows, width]`, in place. `a` holds `count` indices, and `b` a row for each.
pub fn scatter(how: Combine, dtype: DType, rows: usize, width: usize, count: usize) -> Kernel {
    fn set<T: Copy>(rows: usize, width: usize, count: usize) -> Kernel {
        // SAFETY: clamped rows lie inside `out`, and there are `count` rows of updates.
        Kernel::from_fn(move |at| unsafe {
            let (out, updates) = (at.out.cast::<T>(), at.args[1].cast::<T>());
            for (i, row) in clamped(at.args[0], count, rows).enumerate() {
                copy_row(updates.add(i * width), out.add(row * width), width);
            }
        })
    }
    fn join<T: Number>(op: crate::jit::Binary, rows: usize, width: usize, count: usize) -> Kernel {
        // SAFETY: as in `set`.
        Kernel::from_fn(move |at| unsafe {
            for (i, row) in clamped(at.args[0], count, rows).enumerate() {
                let (old, new) = (at.out.cast::<T>().add(row * width), at.args[1].cast::<T>().add(i * width));
                (0..width).for_each(|j| *old.add(j) = (*old.add(j)).combine(op, *new.add(j)));
            }
        })
    }
    match how {
        Combine::Set => for_width!(dtype, set(rows, width, count)),
        Combine::With(kind) => for_number!(dtype, join(kind.binary(), rows, width, count)),
    }
}

#[inline(always)]
unsafe fn clamped(indices: *const u8, count: usize, rows: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |i| ((*indices.cast::<i64>().add(i)).max(0) as usize).min(rows - 1))
}

#[inline(always)]
unsafe fn copy_row<T: Copy>(from: *const T, to: *mut T, width: usize) {
    if width == 1 { *to = *from } else { from.copy_to_nonoverlapping(to, width) }
}
