//! The operations that turn tensors into one tensor and cannot fail, written for clarity.

use std::cmp::Ordering;

use smallvec::SmallVec;

use crate::jit::{Binary, Combine, Elementwise, Op, Reduction, Scalar, Tensor, Type, math};

pub fn evaluate(op: &Op, args: &[Tensor], ty: &Type) -> Tensor {
    let each = |element: &dyn Fn(usize) -> Scalar| Tensor::collect(ty, (0..ty.size()).map(element));
    if ty.size() == 0 {
        return Tensor::filled(ty, Scalar::Int(0));
    }
    match op {
        Op::Const(tensor) => tensor.clone(),
        Op::Map(Elementwise::Convert(dtype)) => args[0].converted(*dtype),
        Op::Map(op) => each(&|at| math::apply(*op, &args.iter().map(|arg| arg.get(at)).collect::<SmallVec<[_; 3]>>())),
        Op::View(layout) => args[0].viewed(layout),
        Op::Spread(layout) => update(&args[0], layout.positions(), &args[1], Combine::With(Reduction::Sum)),
        Op::Concat { axis } => {
            let outer: usize = ty.shape[..*axis].iter().product();
            let block = |row, part: &'_ Tensor| row * (part.size() / outer)..(row + 1) * (part.size() / outer);
            let row = |row| args.iter().flat_map(move |part| block(row, part).map(|at| part.get(at)));
            Tensor::collect(ty, (0..outer).flat_map(row))
        }
        Op::Pack(_) => each(&|at| args[at].get(0)),
        Op::Reduce { kind, axis } => {
            let (length, inner) = around(&args[0], *axis);
            let line =
                |at: usize| (0..length).map(move |k| args[0].get((at / inner * length + k) * inner + at % inner));
            let identity = Tensor::filled(&Type::scalar(ty.dtype), Scalar::Float(kind.identity())).get(0);
            each(&|at| line(at).fold(identity, |a, b| combine(kind.binary(), a, b)))
        }
        Op::CumSum { axis, reverse } => running_sums(&args[0], *axis, *reverse),
        Op::ArgSort { descending } => sorting_indices(&args[0], *descending),
        Op::MatMul { scaled } => {
            let (m, n, k) = (ty.shape[ty.rank() - 2], ty.shape[ty.rank() - 1], args[0].shape()[ty.rank() - 1]);
            let times = if *scaled { Binary::Scale } else { Binary::Mul };
            let term = |at: usize, j| {
                combine(times, args[0].get(at / n * k + j), args[1].get((at / n / m * k + j) * n + at % n))
            };
            each(&|at| (0..k).map(|j| term(at, j)).reduce(|a, b| combine(Binary::Add, a, b)).unwrap_or(Scalar::Int(0)))
        }
        Op::Solve => solve(&args[0], &args[1]),
        Op::Gather => Tensor::collect(ty, args[1].row_positions(args[0].ty()).map(|at| args[0].get(at))),
        Op::Scatter(how) => update(&args[0], args[1].row_positions(args[0].ty()), &args[2], *how),
        _ => unreachable!("`{op}` needs the interpreter's state"),
    }
}

fn combine(op: Binary, a: Scalar, b: Scalar) -> Scalar {
    math::apply(Elementwise::Binary(op), &[a, b])
}

/// The length of an axis, and the number of elements in each of its steps.
fn around(x: &Tensor, axis: usize) -> (usize, usize) {
    (x.shape()[axis], x.shape()[axis + 1..].iter().product())
}

fn update(base: &Tensor, positions: impl Iterator<Item = usize>, updates: &Tensor, how: Combine) -> Tensor {
    let mut elements: Vec<_> = base.iter().collect();
    for (at, new) in positions.zip(updates.iter()) {
        elements[at] = match how {
            Combine::Set => new,
            Combine::With(kind) => combine(kind.binary(), elements[at], new),
        };
    }
    Tensor::collect(base.ty(), elements.into_iter())
}

fn running_sums(x: &Tensor, axis: usize, reverse: bool) -> Tensor {
    let (length, inner) = around(x, axis);
    let mut sums: Vec<_> = x.iter().collect();
    for count in (0..sums.len()).filter(|count| count / inner % length > 0) {
        let (at, before) =
            if reverse { (x.size() - 1 - count, x.size() - 1 - count + inner) } else { (count, count - inner) };
        sums[at] = combine(Binary::Add, sums[before], sums[at]);
    }
    Tensor::collect(x.ty(), sums.into_iter())
}

fn sorting_indices(x: &Tensor, descending: bool) -> Tensor {
    let order = |a: Scalar, b: Scalar| match (a, b) {
        (Scalar::Float(a), Scalar::Float(b)) => a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan())),
        _ => a.int().cmp(&b.int()),
    };
    let direction = if descending { Ordering::reverse } else { std::convert::identity };
    let length = x.shape()[x.shape().len() - 1];
    let mut indices: Vec<_> = (0..x.size()).collect();
    for line in indices.chunks_mut(length) {
        line.sort_by(|&a, &b| direction(order(x.get(a), x.get(b))));
    }
    Tensor::from_i64(x.shape(), indices.into_iter().map(|at| (at % length) as i64).collect())
}

/// Gauss-Jordan elimination with partial pivoting.
fn solve(a: &Tensor, b: &Tensor) -> Tensor {
    let (n, k) = (b.shape()[0], b.shape()[1]);
    let mut rows: Vec<_> = a.floats().chunks(n).zip(b.floats().chunks(k)).map(|(a, b)| [a, b].concat()).collect();
    for column in 0..n {
        let best = (column..n).max_by(|&i, &j| rows[i][column].abs().total_cmp(&rows[j][column].abs()));
        rows.swap(column, best.unwrap_or(column));
        let pivot = rows[column].clone();
        if pivot[column] == 0.0 {
            return Tensor::filled(b.ty(), Scalar::Float(f64::NAN));
        }
        for (_, row) in rows.iter_mut().enumerate().filter(|(i, _)| *i != column) {
            let factor = row[column] / pivot[column];
            row.iter_mut().zip(&pivot).for_each(|(x, p)| *x -= factor * p);
        }
    }
    let solution = rows.iter().enumerate().flat_map(|(i, row)| row[n..].iter().map(move |x| x / row[i]));
    Tensor::from_f64(b.shape(), solution.collect())
}
