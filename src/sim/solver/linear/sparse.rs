//! faer's sparse LU of `I - γJ`, with the ordering found once.

use std::sync::Arc;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::LuError;
use faer::sparse::linalg::lu::{LuRef, NumericLu, SymbolicLu, factorize_symbolic_lu};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMat};
use faer::{Conj, MatMut, Par};

use crate::jit::{Error, Result};

/// Where `I - γJ` may differ from zero.
pub struct Pattern {
    entries: SymbolicSparseColMat<usize>,
    /// The position among the entries of each value of the Jacobian, and of each element of the diagonal.
    slopes: Vec<usize>,
    diagonal: Vec<usize>,
    symbolic: SymbolicLu<usize>,
}

fn too_large(reason: impl std::fmt::Debug) -> Error {
    Error::Limit(format!("the Jacobian is too large to factor ({reason:?})"))
}

impl Pattern {
    /// From the Jacobian's compressed columns.
    pub fn new(column_starts: &[usize], row_indices: &[usize]) -> Result<Self> {
        let (mut starts, mut rows, mut slopes, mut diagonal) = (vec![0], Vec::new(), Vec::new(), Vec::new());
        for (j, range) in column_starts.windows(2).enumerate() {
            let given = &row_indices[range[0]..range[1]];
            let mut column = [given, &[j]].concat();
            column.sort_unstable();
            column.dedup();
            let position = |row: usize| rows.len() + column.partition_point(|&other| other < row);
            slopes.extend(given.iter().map(|&row| position(row)));
            diagonal.push(position(j));
            rows.extend(column);
            starts.push(rows.len());
        }
        let entries = SymbolicSparseColMat::new_checked(diagonal.len(), diagonal.len(), starts, None, rows);
        let symbolic = factorize_symbolic_lu(entries.as_ref(), Default::default()).map_err(too_large)?;
        Ok(Self { entries, slopes, diagonal, symbolic })
    }
}

pub struct SparseLu {
    pattern: Arc<Pattern>,
    values: Vec<f64>,
    numeric: NumericLu<usize, f64>,
    singular: bool,
    memory: MemBuffer,
}

impl Clone for SparseLu {
    fn clone(&self) -> Self {
        let fresh = Self::new(self.pattern.clone());
        Self { numeric: self.numeric.clone(), singular: self.singular, ..fresh }
    }
}

impl SparseLu {
    pub fn new(pattern: Arc<Pattern>) -> Self {
        let to_factor = pattern.symbolic.factorize_numeric_lu_scratch::<f64>(Par::Seq, Default::default());
        let memory = MemBuffer::new(to_factor.or(pattern.symbolic.solve_in_place_scratch::<f64>(1, Par::Seq)));
        let values = vec![0.0; pattern.entries.row_idx().len()];
        Self { pattern, values, numeric: NumericLu::new(), singular: true, memory }
    }

    pub fn factor(&mut self, gamma: f64, jacobian: &[f64]) -> Result<()> {
        let Pattern { entries, slopes, diagonal, symbolic } = &*self.pattern;
        self.values.fill(0.0);
        slopes.iter().zip(jacobian).for_each(|(&at, slope)| self.values[at] = -gamma * slope);
        diagonal.iter().for_each(|&at| self.values[at] += 1.0);
        let (matrix, stack) = (SparseColMatRef::new(entries.as_ref(), &self.values), MemStack::new(&mut self.memory));
        let factored = symbolic.factorize_numeric_lu(&mut self.numeric, matrix, Par::Seq, stack, Default::default());
        self.singular = factored.is_err();
        match factored {
            Err(LuError::Generic(reason)) => Err(too_large(reason)),
            _ => Ok(()),
        }
    }

    pub fn solve(&mut self, x: &mut [f64], transposed: bool) {
        if self.singular {
            return x.fill(f64::NAN);
        }
        let n = x.len();
        let (x, stack) = (MatMut::from_column_major_slice_mut(x, n, 1), MemStack::new(&mut self.memory));
        let lu = LuRef::new_unchecked(&self.pattern.symbolic, &self.numeric);
        if transposed {
            lu.solve_transpose_in_place_with_conj(Conj::No, x, Par::Seq, stack);
        } else {
            lu.solve_in_place_with_conj(Conj::No, x, Par::Seq, stack);
        }
    }
}
