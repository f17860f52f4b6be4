//! Running sums and sorting, on row-major operands.

use std::slice;

use super::Kernel;
use super::element::{Number, for_number};
use crate::jit::{Binary, Type};

pub fn cumsum(axis: usize, reverse: bool, ty: &Type) -> Kernel {
    fn plan<T: Number>(blocks: usize, length: usize, width: usize, reverse: bool) -> Kernel {
        let (first, step) = if reverse { (length - 1, -(width as isize)) } else { (0, width as isize) };
        // SAFETY: both operands are `[blocks, length, width]`, and only `length - 1` steps are taken in a block.
        Kernel::from_fn(move |at| unsafe {
            for start in (0..blocks).map(|block| (block * length + first) * width) {
                let (mut sums, mut terms) = (at.out.cast::<T>().add(start), at.args[0].cast::<T>().add(start));
                terms.copy_to(sums, width);
                for _ in 1..length {
                    let before = sums;
                    (sums, terms) = (sums.offset(step), terms.offset(step));
                    (0..width).for_each(|j| *sums.add(j) = (*before.add(j)).combine(Binary::Add, *terms.add(j)));
                }
            }
        })
    }
    let (blocks, width) = (ty.shape[..axis].iter().product(), ty.shape[axis + 1..].iter().product());
    for_number!(ty.dtype, plan(blocks, ty.shape[axis], width, reverse))
}

pub fn argsort(descending: bool, ty: &Type) -> Kernel {
    fn plan<T: Number>(size: usize, length: usize, descending: bool) -> Kernel {
        Kernel::from_fn(move |at| {
            // SAFETY: both operands have `size` elements.
            let (indices, keys) = unsafe {
                (slice::from_raw_parts_mut(at.out.cast(), size), slice::from_raw_parts(at.args[0].cast::<T>(), size))
            };
            for (indices, keys) in indices.chunks_mut(length).zip(keys.chunks(length)) {
                sort_line(indices, keys, descending);
            }
        })
    }
    for_number!(ty.dtype, plan(ty.size(), ty.shape[ty.rank() - 1], descending))
}

/// The stable sort allocates, so this one breaks ties by index.
fn sort_line<T: Number>(indices: &mut [i64], keys: &[T], descending: bool) {
    indices.iter_mut().zip(0..).for_each(|(index, i)| *index = i);
    indices.sort_unstable_by(|&i, &j| {
        let (a, b) = (keys[i as usize], keys[j as usize]);
        let order = a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
        (if descending { order.reverse() } else { order }).then(i.cmp(&j))
    });
}
