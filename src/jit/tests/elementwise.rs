//! Every elementwise operation as scalar code, at awkward values, and its derivative.

use super::{assert_close, f64s, joined, scalar};
use crate::jit::interp::interpret;
use crate::jit::*;

const AWKWARD: [f64; 12] =
    [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -7.25, 1e-310, 1e19, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
const DTYPES: [DType; 4] = [DType::F64, DType::F32, DType::I64, DType::Bool];

fn operations() -> Vec<Elementwise> {
    let narrow = [
        Narrow::F32,
        Narrow::F16,
        Narrow::Bf16,
        Narrow::Int { bits: 8, signed: true },
        Narrow::Int { bits: 8, signed: false },
    ];
    let mut all = vec![Elementwise::Select, Elementwise::Fma];
    all.extend(Unary::ALL.map(Elementwise::Unary));
    all.extend(Binary::ALL.map(Elementwise::Binary));
    all.extend(Compare::ALL.map(Elementwise::Compare));
    all.extend(DTYPES.map(Elementwise::Convert));
    all.extend(narrow.map(Elementwise::Narrow));
    all
}

fn function(op: Elementwise, types: &[Type]) -> Result<Function> {
    Builder::function(types, |b, args| b.emit(Op::Map(op), args).map(|result| vec![result]))
}

#[test]
fn scalar_code_equals_the_reference() {
    for (op, dtype) in operations().into_iter().flat_map(|op| DTYPES.map(|dtype| (op, dtype))) {
        let dtype_at = |at| if op == Elementwise::Select && at == 0 { DType::Bool } else { dtype };
        let types: Vec<_> = (0..op.arity()).map(|at| Type::scalar(dtype_at(at))).collect();
        let Ok(function) = function(op, &types) else { continue };
        let program = Program::compile(&function).unwrap();
        for case in 0..AWKWARD.len().pow(op.arity() as u32) {
            let pick =
                |(ty, at)| Tensor::filled(ty, Scalar::Float(AWKWARD[case / AWKWARD.len().pow(at) % AWKWARD.len()]));
            let args: Vec<_> = types.iter().zip(0..).map(pick).collect();
            let (got, want) = (program.run(&args).unwrap(), interpret(&function, &args).unwrap());
            let tolerance = if dtype == DType::F32 { 2e-7 } else { 1e-15 };
            assert_close(&joined(&got), &joined(&want), tolerance, &format_args!("{op} of {args:?}"));
        }
    }
}

#[test]
fn simplification_with_a_constant_keeps_the_reference_result() {
    let constants = AWKWARD.into_iter().chain([2.0, 3.0, 4.0]);
    for (op, c) in constants.flat_map(|c| Binary::ALL.map(|op| (op, c))).filter(|(op, _)| op.accepts(DType::F64)) {
        let function =
            Builder::function(&[f64s(&[])], |b, x| b.binary_with(op, x[0], c).map(|result| vec![result])).unwrap();
        for x in AWKWARD {
            // NumPy too takes the square root for this exponent, which differs from `pow` at -∞.
            let want = if (op, c) == (Binary::Pow, 0.5) { x.sqrt() } else { math::binary(op, x, c) };
            assert_close(
                &joined(&interpret(&function, &[scalar(x)]).unwrap()),
                &[want],
                1e-15,
                &format_args!("{op:?} {x} {c}"),
            );
        }
    }
}

#[test]
fn first_and_second_derivatives_equal_differences() {
    for op in operations().into_iter().filter(|op| !matches!(op, Elementwise::Narrow(_) | Elementwise::Convert(_))) {
        let Ok(mut function) = function(op, &vec![f64s(&[]); op.arity()]) else { continue };
        for (order, wrt) in [0, op.arity() - 1].into_iter().enumerate() {
            let Ok(slope) = ad::jacobian(&function, order, wrt) else { break };
            for point in [[0.3, 1.7, 0.9], [1.9, 0.7, -0.2], [-0.6, 2.0, 0.4]] {
                let at = |function: &Function, result: usize, shift: f64| {
                    let args: Vec<_> =
                        (0..op.arity()).map(|at| scalar(point[at] + if at == wrt { shift } else { 0.0 })).collect();
                    interpret(function, &args).unwrap()[result].get(0).float()
                };
                let want = (at(&function, order, 1e-6) - at(&function, order, -1e-6)) / 2e-6;
                if want.is_finite() && at(&function, 0, 0.0).is_finite() {
                    assert_close(
                        &[at(&slope, order + 1, 0.0)],
                        &[want],
                        1e-7,
                        &format_args!("{op}, order {order}, at {point:?}"),
                    );
                }
            }
            function = slope;
        }
    }
}
