//! Elementwise loops that take one element at a time, with any strides.

use crate::jit::kernels::axes::{Axis, each_turn, repeated, take_inner};
use crate::jit::kernels::element::{Number, for_number, for_width, read, read_scalar, write, write_scalar};
use crate::jit::kernels::kernel::{Kernel, Operands};
use crate::jit::{Binary, DType, Elementwise, Narrow, Scalar, Unary, math};

/// `from` is the type of the last argument.
pub fn plan(op: Elementwise, from: DType, to: DType, axes: Vec<Axis>) -> Kernel {
    match (op, from) {
        (Elementwise::Select, _) => for_width!(from, select(axes)),
        (Elementwise::Unary(Unary::Not), DType::Bool) => typed(axes, |a: u8, (), ()| a ^ 1),
        (Elementwise::Binary(Binary::And), DType::Bool) => typed(axes, |a: u8, b: u8, ()| a & b),
        (Elementwise::Binary(Binary::Or), DType::Bool) => typed(axes, |a: u8, b: u8, ()| a | b),
        (Elementwise::Binary(Binary::Add), DType::I64) => typed(axes, |a: i64, b, ()| a.wrapping_add(b)),
        (Elementwise::Binary(op), _) if from.is_number() => for_number!(from, binary(op, axes)),
        (Elementwise::Compare(op), DType::I64) => typed(axes, move |a: i64, b, ()| math::compare(op, a, b)),
        (Elementwise::Unary(op), DType::F64) => typed(axes, move |x, (), ()| math::unary(op, x)),
        (Elementwise::Narrow(Narrow::Int { bits, signed }), _) => {
            typed(axes, move |i, (), ()| math::wrap(i, bits, signed))
        }
        (Elementwise::Fma, DType::F32) => typed(axes, f32::mul_add),
        _ => by_definition(op, from, to, axes),
    }
}

fn select<T>(axes: Vec<Axis>) -> Kernel {
    typed(axes, |condition: u8, yes: T, no: T| if condition != 0 { yes } else { no })
}

fn binary<T: Number>(op: Binary, axes: Vec<Axis>) -> Kernel {
    typed(axes, move |a: T, b, ()| a.combine(op, b))
}

fn by_definition(op: Elementwise, from: DType, to: DType, axes: Vec<Axis>) -> Kernel {
    // SAFETY: each turn points at one element of each operand.
    each_turn(axes, move |at| unsafe {
        let mut values = [Scalar::Int(0); 3];
        for (value, arg) in values.iter_mut().zip(at.args).take(op.arity()) {
            *value = read_scalar(from, arg);
        }
        write_scalar(to, at.out, math::apply(op, &values));
    })
}

/// Applies `function`, whose unused arguments are `()`. Adjacent elements get a loop that the compiler vectorises.
fn typed<A, B, C, R>(mut axes: Vec<Axis>, function: impl Fn(A, B, C) -> R + Send + Sync + 'static) -> Kernel {
    let (line, lines) = (take_inner(&mut axes), take_inner(&mut axes));
    let kernel = Kernel::from_fn(move |all| {
        let adjacent = Axis {
            steps: [size_of::<R>(), size_of::<A>(), size_of::<B>(), size_of::<C>()].map(|n| n as isize),
            ..line
        };
        // SAFETY: each turn points at one element of each operand.
        let each =
            |at: Operands| unsafe { write(at.out, function(read(at.args[0]), read(at.args[1]), read(at.args[2]))) };
        for start in lines.turns(all) {
            if line == adjacent { adjacent.turns(start).for_each(each) } else { line.turns(start).for_each(each) }
        }
    });
    repeated(kernel, &axes)
}
