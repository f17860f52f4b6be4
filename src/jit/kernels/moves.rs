use super::Kernel;
use super::axes::{Axis, axes_of, each_element, merged};
use super::element::{Number, for_number, for_width, read, write};
use crate::jit::{Binary, DType, Layout};

pub fn copy(dtype: DType, out: &Layout, a: &Layout) -> Kernel {
    fn plan<T>(axes: Vec<Axis>) -> Kernel {
        // SAFETY: each turn points at one element of each operand.
        each_element(axes, |at| unsafe { write::<T>(at.out, read(at.args[0])) })
    }
    for_width!(dtype, plan(merged(axes_of(&[(dtype.bytes(), out), (dtype.bytes(), a)]))))
}

/// `out += a`, where `out` may name a position many times.
pub fn accumulate(dtype: DType, out: &Layout, a: &Layout) -> Kernel {
    fn plan<T: Number>(axes: Vec<Axis>) -> Kernel {
        // SAFETY: each turn points at one element of each operand.
        each_element(axes, |at| unsafe { write(at.out, read::<T>(at.out).combine(Binary::Add, read(at.args[0]))) })
    }
    for_number!(dtype, plan(merged(axes_of(&[(dtype.bytes(), out), (dtype.bytes(), a)]))))
}
