//! The vector functions against the C library, which is itself up to an ulp or two from the truth.

use std::f64::consts::{FRAC_PI_2, LN_2};

use fastrand::Rng;

use super::support::*;
use crate::jit::kernels::{is_vectorized, map, scalar_binary, scalar_unary};
use crate::jit::{Binary, DType, Elementwise, Narrow, Op, Scalar, Tensor, Unary, math};

/// Ordinary numbers, every magnitude, and the places where a method changes or a result leaves the range.
fn arguments(rng: &mut Rng) -> Vec<f64> {
    let edges = [5e-324, 1e-45, 1.2e-38, 2.3e-308, 3.4e38, f64::MAX, 88.72, 88.73, 103.9, 709.78, 709.79, 745.1, 745.2];
    let mut xs = [&AWKWARD[..], &edges].concat();
    for _ in 0..150 {
        xs.extend([1.0, 6.0, 40.0, 800.0, 2e5].map(|reach| reach * rng.f64()));
        xs.extend([f64::from_bits(rng.u64(..)), f32::from_bits(rng.u32(..)).into(), (-60.0 * rng.f64()).exp2()]);
        xs.extend([1.0 + (rng.f64() - 0.5) * (-50.0 * rng.f64()).exp2(), f64::from(rng.u8(..)) * LN_2 / 4.0]);
        xs.extend([rng.u16(..1000), rng.u16(..)].map(|quadrants| f64::from(quadrants) * FRAC_PI_2));
    }
    xs.iter().flat_map(|&x| [x, -x]).collect()
}

fn assert_right(op: Unary, dtype: DType, x: f64, got: f64, expected: f64) {
    let signs_agree = got.is_nan() || got.is_sign_negative() == expected.is_sign_negative();
    assert!(
        signs_agree && ulps_apart(dtype, got, expected) <= 4.0,
        "{op:?}({x:e}) in {dtype:?} is {got:e}, not {expected:e}"
    );
}

#[test]
fn vector_functions_are_within_four_ulp_and_keep_signs() {
    cases(1, |rng| {
        let xs = arguments(rng);
        for dtype in [DType::F64, DType::F32] {
            let x = Strided::row_major(&Tensor::from_f64(&[xs.len()], xs.clone()).converted(dtype));
            for op in Unary::ALL.into_iter().filter(|&op| is_vectorized(op)) {
                let kernel = map(Elementwise::Unary(op), &[(dtype, x.layout.clone())]);
                let expected = reference(&Op::Map(Elementwise::Unary(op)), &[x.seen()]).floats();
                let got = run(&kernel, &x, &[Arg::Out]).floats();
                for (i, x) in x.storage.floats().into_iter().enumerate() {
                    assert_right(op, dtype, x, got[i], expected[i]);
                }
            }
        }
    });
}

#[test]
fn scalar_functions_match_their_definitions() {
    cases(1, |rng| {
        let xs = arguments(rng);
        for op in Unary::ALL.into_iter().filter(|op| !matches!(op, Unary::Not | Unary::Polygamma(_))) {
            let function = scalar_unary(op).unwrap();
            xs.iter().for_each(|&x| assert_right(op, DType::F64, x, function(x), math::unary(op, x)));
        }
        for op in [Binary::Pow, Binary::Mod, Binary::Rem, Binary::Atan2, Binary::Hypot] {
            assert_eq!(scalar_binary(op).unwrap()(7.5, -2.0), math::binary(op, 7.5, -2.0));
        }
    });
}

fn check_map(op: Elementwise, args: &[Vec<f64>], ulps: f64) {
    for dtype in [DType::F64, DType::F32] {
        let operand = |xs: &Vec<f64>| Strided::row_major(&Tensor::from_f64(&[xs.len()], xs.clone()).converted(dtype));
        let args: Vec<_> = args.iter().map(operand).collect();
        let described: Vec<_> = args.iter().map(|arg| (dtype, arg.layout.clone())).collect();
        check(&map(op, &described), &Op::Map(op), &args, ulps);
    }
}

#[test]
fn powers_are_within_four_ulp() {
    cases(4, |rng| {
        let bases = arguments(rng);
        let exponent =
            |_| if rng.u8(..8) == 0 { pick(rng, &AWKWARD) } else { (rng.f64() - 0.5) * pick(rng, &[4.0, 70.0]) };
        let exponents = (0..bases.len()).map(exponent).collect();
        check_map(Elementwise::Binary(Binary::Pow), &[bases, exponents], 4.0);
        check_map(Elementwise::Binary(Binary::Pow), &[vec![2.0, 10.0, 0.5, 81.0], vec![10.0, 5.0, 3.0, 0.25]], 0.0);
    });
}

#[test]
fn narrowing_rounds_ties_to_even_and_no_other_number() {
    let (tie, nudge) = (1.0 + 0.5f64.powi(11), 0.5f64.powi(23));
    for (x, expected) in [(tie, 1.0), (tie + nudge, 2.0 * tie - 1.0), (65519.9, 65504.0), (65520.0, f64::INFINITY)] {
        assert_eq!(math::apply(Elementwise::Narrow(Narrow::F16), &[Scalar::Float(x)]), Scalar::Float(expected));
    }
    cases(1, |rng| {
        let ties = (-26..17).flat_map(|e| [1.0, 1.5, tie, tie + nudge, tie - nudge].map(|x| x * 2f64.powi(e)));
        let xs = [ties.chain([65519.9, 65520.0]).chain(arguments(rng)).collect()];
        check_map(Elementwise::Narrow(Narrow::F16), &xs, 0.0);
        check_map(Elementwise::Narrow(Narrow::F32), &xs, 0.0);
    });
}
