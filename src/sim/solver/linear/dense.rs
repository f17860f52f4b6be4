//! LU with partial pivoting of a full `I - γJ`.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::{MatMut, Par};

use crate::sim::solver::vector::{add_scaled, dot, largest};

/// Up to this size plain loops beat faer's blocked factorisation.
const LARGEST_PLAIN: usize = 24;

#[derive(Clone)]
pub struct DenseLu {
    n: usize,
    /// Both factors, column by column, with the reciprocals of the pivots on the diagonal.
    lu: Vec<f64>,
    /// The row of the matrix that each row of the factors came from.
    rows: Vec<usize>,
    scratch: Vec<f64>,
}

impl DenseLu {
    pub fn new(n: usize) -> Self {
        Self { n, lu: vec![0.0; n * n], rows: vec![0; n], scratch: vec![0.0; n] }
    }

    /// `jacobian` is row-major.
    pub fn factor(&mut self, gamma: f64, jacobian: &[f64]) {
        let n = self.n;
        for (j, column) in self.lu.chunks_exact_mut(n).enumerate() {
            column.iter_mut().zip(jacobian[j..].iter().step_by(n)).for_each(|(entry, slope)| *entry = -gamma * slope);
            column[j] += 1.0;
        }
        if n <= LARGEST_PLAIN { self.eliminate() } else { self.eliminate_in_blocks() }
    }

    fn eliminate(&mut self) {
        let n = self.n;
        self.rows.iter_mut().enumerate().for_each(|(i, row)| *row = i);
        for k in 0..n {
            let pivot = k + largest(self.lu[k * n..][k..n].iter().copied()).1;
            if pivot != k {
                self.rows.swap(k, pivot);
                self.lu.chunks_exact_mut(n).for_each(|column| column.swap(k, pivot));
            }
            let (own, later) = self.lu[k * n..].split_at_mut(n);
            let reciprocal = 1.0 / own[k];
            own[k] = reciprocal;
            own[k + 1..].iter_mut().for_each(|entry| *entry *= reciprocal);
            for column in later.chunks_exact_mut(n) {
                let factor = column[k];
                add_scaled(&mut column[k + 1..], -factor, &own[k + 1..]);
            }
        }
    }

    fn eliminate_in_blocks(&mut self) {
        let n = self.n;
        let mut memory = MemBuffer::new(lu_in_place_scratch::<usize, f64>(n, n, Par::Seq, Default::default()));
        let matrix = MatMut::from_column_major_slice_mut(&mut self.lu, n, n);
        lu_in_place(matrix, &mut self.rows, &mut vec![0; n], Par::Seq, MemStack::new(&mut memory), Default::default());
        self.lu.iter_mut().step_by(n + 1).for_each(|pivot| *pivot = 1.0 / *pivot);
    }

    pub fn solve(&mut self, x: &mut [f64]) {
        let y = &mut self.scratch;
        y.iter_mut().zip(&self.rows).for_each(|(y, &row)| *y = x[row]);
        for (k, column) in self.lu.chunks_exact(self.n).enumerate() {
            let known = y[k];
            add_scaled(&mut y[k + 1..], -known, &column[k + 1..]);
        }
        for (k, column) in self.lu.chunks_exact(self.n).enumerate().rev() {
            x[k] = y[k] * column[k];
            add_scaled(&mut y[..k], -x[k], &column[..k]);
        }
    }

    pub fn solve_transposed(&mut self, x: &mut [f64]) {
        let y = &mut self.scratch;
        for (k, column) in self.lu.chunks_exact(self.n).enumerate() {
            y[k] = (x[k] - dot(&column[..k], y)) * column[k];
        }
        for (k, column) in self.lu.chunks_exact(self.n).enumerate().rev() {
            y[k] -= dot(&column[k + 1..], &y[k + 1..]);
            x[self.rows[k]] = y[k];
        }
    }
}
