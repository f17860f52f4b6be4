use std::slice;

use super::Kernel;

/// `a[n, n]⁻¹ b[n, k]` in f64, on row-major operands; all NaN where a pivot is zero.
pub fn solve(n: usize, k: usize) -> Kernel {
    let width = n + k;
    let kernel = Kernel::from_fn(move |at| {
        // SAFETY: these are the sizes of the operands and of the scratch space asked for below.
        let (out, a, b, rows) = unsafe {
            (
                slice::from_raw_parts_mut(at.out.cast::<f64>(), n * k),
                slice::from_raw_parts(at.args[0].cast::<f64>(), n * n),
                slice::from_raw_parts(at.args[1].cast::<f64>(), n * k),
                slice::from_raw_parts_mut(at.scratch.cast::<f64>(), n * width),
            )
        };
        for ((row, a), b) in rows.chunks_mut(width).zip(a.chunks(n)).zip(b.chunks(k)) {
            row[..n].copy_from_slice(a);
            row[n..].copy_from_slice(b);
        }
        match eliminate(rows, n, width) {
            Some(()) => substitute(rows, n, k, out),
            None => out.fill(f64::NAN),
        }
    });
    kernel.with_scratch(n * width * size_of::<f64>())
}

/// Makes the first `n` columns upper triangular, with partial pivoting.
fn eliminate(rows: &mut [f64], n: usize, width: usize) -> Option<()> {
    for column in 0..n {
        let size = |row: usize| rows[row * width + column].abs();
        let best = (column..n).max_by(|&i, &j| size(i).total_cmp(&size(j))).filter(|&row| size(row) != 0.0)?;
        let (pivot, below) = rows[column * width..].split_at_mut(width);
        if best != column {
            pivot.swap_with_slice(&mut below[(best - column - 1) * width..][..width]);
        }
        for row in below.chunks_mut(width) {
            let factor = row[column] / pivot[column];
            subtract(&mut row[column + 1..], factor, &pivot[column + 1..]);
        }
    }
    Some(())
}

fn substitute(rows: &[f64], n: usize, k: usize, out: &mut [f64]) {
    for (i, row) in rows.chunks(n + k).enumerate().rev() {
        let (unknown, known) = out[i * k..].split_at_mut(k);
        unknown.copy_from_slice(&row[n..]);
        row[i + 1..n].iter().zip(known.chunks(k)).for_each(|(&factor, known)| subtract(unknown, factor, known));
        unknown.iter_mut().for_each(|x| *x /= row[i]);
    }
}

fn subtract(from: &mut [f64], factor: f64, row: &[f64]) {
    from.iter_mut().zip(row).for_each(|(x, y)| *x -= factor * y);
}
