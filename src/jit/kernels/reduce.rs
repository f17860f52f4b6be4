use super::Kernel;
use super::axes::{Axis, axes_of, each_element, merged};
use super::element::{Number, for_number, read, write};
use crate::jit::{DType, Layout, Reduction};

pub fn reduce(kind: Reduction, axis: usize, dtype: DType, a: &Layout) -> Kernel {
    fn plan<T: Number>(kind: Reduction, kept: Vec<Axis>, along: Axis) -> Kernel {
        // SAFETY: each turn points at one result and at the start of its line.
        each_element(kept, move |at| unsafe {
            let line = along.turns(at).map(|at| read::<T>(at.args[0]));
            write(at.out, line.fold(T::from_f64(kind.identity()), |a, b| a.combine(kind.binary(), b)));
        })
    }
    let mut kept = a.clone();
    let along =
        Axis { length: kept.shape.remove(axis), steps: [0, kept.strides.remove(axis) * dtype.bytes() as isize, 0, 0] };
    let kept = merged(axes_of(&[(dtype.bytes(), &Layout::row_major(&kept.shape)), (dtype.bytes(), &kept)]));
    for_number!(dtype, plan(kind, kept, along))
}
