//! Native code against the interpreter, and how it treats memory and faults.

use super::{assert_close, f64s, joined, random, scalar};
use crate::jit::interp::interpret;
use crate::jit::*;

#[test]
fn optimised_native_and_hosted_programs_equal_the_interpreter() {
    for seed in 0..300 {
        let (function, args) = random::program(seed, Placement::Fused);
        function.verify().unwrap();
        let (want, fused) = (joined(&interpret(&function, &args).unwrap()), Program::compile(&function).unwrap());
        let hosted = Program::compile(&random::program(seed, Placement::Host).0).unwrap();
        for (name, got) in [
            ("optimised", interpret(fused.function(), &args)),
            ("native", fused.run(&args)),
            ("hosted", hosted.run(&args)),
        ] {
            assert_close(
                &joined(&got.unwrap()),
                &want,
                1e-9,
                &format_args!("{name}, seed {seed}\n{}", fused.function()),
            );
        }
    }
}

#[test]
fn long_bodies_are_outlined_with_many_values_alive() {
    let function = Builder::function(&[f64s(&[])], |b, x| {
        let trips = b.int(3);
        b.repeat(trips, x, |b, _, x| {
            let waves =
                (0..1500).map(|k| b.binary_with(Binary::Add, x[0], k.into()).and_then(|x| b.unary(Unary::Sin, x)));
            let waves = waves.collect::<Result<Vec<_>>>()?;
            Ok(vec![waves.into_iter().rev().try_fold(x[0], |sum, wave| b.add(sum, wave))?])
        })
    })
    .unwrap();
    let (got, want) = (Program::compile(&function).unwrap().run(&[scalar(0.3)]), interpret(&function, &[scalar(0.3)]));
    assert_close(&joined(&got.unwrap()), &joined(&want.unwrap()), 1e-10, &"outlined");
}

/// The powers of a number, each from the one before it in the array, written under a condition.
fn powers(count: usize, placement: Placement) -> Function {
    Builder::function(&[f64s(&[])], |b, x| {
        b.placement = placement;
        let (trips, ones) = (b.int(count as i64 - 1), b.filled(&f64s(&[count]), Scalar::Int(1))?);
        let array = b.repeat(trips, &[ones], |b, i, array| {
            let positive = b.compare_with(Compare::Gt, x[0], 0.0)?;
            b.if_else(positive, |b, taken| {
                let (last, next) = (b.gather(array[0], i, 0)?, b.binary_with(Binary::Add, i, 1.0)?);
                let power = b.mul(last, x[0])?;
                Ok(vec![if taken { b.scatter(Combine::Set, array[0], next, power)? } else { array[0] }])
            })
        })?;
        Ok(vec![b.reduce_all(Reduction::Sum, array[0])?])
    })
    .unwrap()
}

#[test]
fn a_loop_and_its_gradient_update_their_array_in_place() {
    let count = 10_000;
    for placement in [Placement::Fused, Placement::Host] {
        let gradient = Program::compile(&ad::vjp(&powers(count, placement), &[0], &[0]).unwrap()).unwrap();
        // A copy on each trip would need a second array.
        assert!(gradient.workspace_bytes() < 2 * 8 * count, "{}", gradient.function());
        assert_close(&joined(&gradient.run(&[scalar(0.5), scalar(1.0)]).unwrap()), &[2.0, 4.0], 1e-14, &"1 / (1 - x)");
    }
}

#[test]
fn reading_the_old_array_after_a_write_costs_no_copy() {
    let count = 1000;
    let function = Builder::function(&[f64s(&[])], |b, x| {
        let (trips, ones) = (b.int(count as i64), b.filled(&f64s(&[count]), Scalar::Int(1))?);
        let last = b.repeat(trips, &[ones, x[0]], |b, i, carried| {
            let (written, old) = (b.scatter(Combine::Set, carried[0], i, carried[1])?, b.gather(carried[0], i, 0)?);
            Ok(vec![written, b.add(carried[1], old)?])
        })?;
        Ok(vec![last[1]])
    });
    let program = Program::compile(&function.unwrap()).unwrap();
    assert!(program.workspace_bytes() < 2 * 8 * count);
    assert_eq!(program.run(&[scalar(5.0)]).unwrap(), [scalar(1005.0)]);
}

#[test]
fn loops_read_strided_views_without_writing_them_out() {
    let (trips, width) = (500, 12);
    let views = [(0, [1, trips as isize]), ((trips - 1) * width, [-(width as isize), 1])];
    for (offset, strides) in views {
        let function = Builder::function(&[f64s(&[trips * width])], |b, x| {
            let rows =
                b.view(x[0], Layout { offset, shape: [trips, width][..].into(), strides: strides[..].into() })?;
            let (count, zeros) = (b.int(trips as i64), b.zeros(&f64s(&[width]))?);
            b.repeat(count, &[zeros], |b, i, sum| {
                let (row, half) = (b.gather(rows, i, 0)?, b.binary_with(Binary::Mul, sum[0], 0.99)?);
                Ok(vec![b.add(half, row)?])
            })
        })
        .unwrap();
        let program = Program::compile(&function).unwrap();
        assert!(program.workspace_bytes() < 8 * trips * width, "{}", program.function());
        let x: Vec<_> = (0..trips * width).map(|at| (at as f64).sin()).collect();
        let at = |i: usize, j: usize| x[(offset as isize + i as isize * strides[0] + j as isize * strides[1]) as usize];
        let want: Vec<_> = (0..width).map(|j| (0..trips).fold(0.0, |sum, i| 0.99 * sum + at(i, j))).collect();
        let got = program.run(&[Tensor::from_f64(&[x.len()], x.clone())]).unwrap();
        assert_close(&joined(&got), &want, 1e-12, &offset);
    }
}

#[test]
fn gradients_of_weights_are_summed_in_place() {
    let layer = Builder::function(&[f64s(&[1, 30]), f64s(&[2 + 40 * 30])], |b, args| {
        let weights = b.view(args[1], Layout::run(2, &[40, 30])).and_then(|weights| b.transpose_matrices(weights))?;
        Ok(vec![b.matmul(args[0], weights)?])
    })
    .unwrap();
    let program = Program::compile_updating(&ad::vjp_accumulating(&layer, &[0], &[], &[1]).unwrap(), 1).unwrap();
    assert!(program.workspace_bytes() < 8 * 40 * 30, "{}", program.function());
    let (x, mut sums, mut workspace) =
        ((0..30).map(f64::from).collect::<Vec<_>>(), vec![1.0; 1202], program.workspace());
    for _ in 0..2 {
        program.call_f64([&x, &[0.0; 1202], &[0.5; 40]], [&mut sums, &mut [0.0; 40]], &mut workspace).unwrap();
    }
    assert!(sums.into_iter().eq([1.0, 1.0].into_iter().chain((0..1200).map(|at| 1.0 + x[at % 30]))));
}

#[test]
fn a_guard_faults_only_in_the_branch_that_runs() {
    for placement in [Placement::Fused, Placement::Host] {
        let function = Builder::function(&[f64s(&[])], |b, x| {
            b.placement = placement;
            let (negative, never) = (b.compare_with(Compare::Lt, x[0], 0.0)?, b.bool(false));
            b.if_else(negative, |b, taken| Ok(vec![if taken { b.guard(x[0], never, "below zero")? } else { x[0] }]))
        });
        let program = Program::compile(&function.unwrap()).unwrap();
        assert_eq!(program.run(&[scalar(-1.0)]).unwrap_err().to_string(), "below zero");
        assert_eq!(program.run(&[scalar(2.0)]).unwrap(), [scalar(2.0)]);
    }
}
