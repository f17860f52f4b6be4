//! Matrix products, with an addend and an activation.
//!
//! There are two loops. A tile keeps a block of the result in registers and reads `b` along its rows; dots read
//! both factors along the sum. Either may compute the transposed result. The planner estimates the cost of all four.

mod dots;
mod grid;
mod matrix;
mod packing;
mod plan;
mod tile;

use super::Kernel;
use super::axes::{Axis, each_turn};
use super::element::{read, write};
use super::simd::for_vector;
use super::steps::{Place, Steps};
use crate::jit::{DType, Layout, Scalar, Tensor, Type, Unary};
use matrix::Matrix;
use plan::{Problem, plan};

#[derive(Debug, Clone)]
pub enum Factor {
    Memory(Layout),
    /// Packed by the kernel, so its pointer is unused. Here the layout's offset counts.
    Constant(Tensor, Layout),
}

/// `out = activation(a·b + addend)`, of rank 2 or 3 as `Op::MatMul`.
#[derive(Debug, Clone)]
pub struct Product {
    pub dtype: DType,
    pub a: Factor,
    pub b: Factor,
    pub scaled: bool,
    /// The third argument, in the result's shape. If row-major it may be `out` itself.
    pub addend: Option<Factor>,
    pub activation: Option<Unary>,
}

pub fn product(Product { dtype, a, b, scaled, addend, activation }: Product) -> Kernel {
    let (a, b) = (Matrix::new(dtype, a, Place::ARGS[0]), Matrix::new(dtype, b, Place::ARGS[1]));
    let addend = addend.unwrap_or_else(|| {
        let layout =
            Layout { offset: 0, shape: [a.shape[0], a.shape[1], b.shape[2]][..].into(), strides: [0; 3][..].into() };
        // Negative zero is what changes no sum.
        Factor::Constant(Tensor::filled(&Type::scalar(dtype), Scalar::Float(-0.0)), layout)
    });
    let problem = Problem { a, b, c: Matrix::new(dtype, addend, Place::ARGS[2]), scaled, activation };
    if dtype.is_float() { for_vector!(dtype, plan(problem)) } else { of_integers(problem) }
}

fn of_integers(Problem { a, b, c, activation, .. }: Problem) -> Kernel {
    let mut steps = Steps::default();
    let [a, b, c] = [a, b, c].map(|matrix| matrix.in_memory(&mut steps));
    let out = Matrix::row_major(c.dtype, c.shape, Place::OUT).in_memory(&mut steps);
    let axis = |axis, [in_a, in_b]: [isize; 2]| Axis {
        length: c.shape[axis],
        steps: [out.steps[axis], in_a, in_b, c.steps[axis]],
    };
    let axes = vec![axis(0, [a.steps[0], b.steps[0]]), axis(1, [a.steps[1], 0]), axis(2, [0, b.steps[2]])];
    let along = Axis { length: a.shape[2], steps: [0, a.steps[2], b.steps[1], 0] };
    // SAFETY: each turn points at a result, its addend, and the starts of its row and column.
    let kernel = each_turn(axes, move |at| unsafe {
        let terms = along.turns(at).map(|at| read::<i64>(at.args[0]).wrapping_mul(read(at.args[1])));
        write(at.out, terms.fold(read(at.args[2]), i64::wrapping_add));
    });
    steps.push(kernel, Place::OUT, &[a.place, b.place, c.place]);
    plan::activate(&mut steps, activation, c.dtype, c.shape);
    steps.finish()
}
