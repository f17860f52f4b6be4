//! Sparse Jacobians. Columns that share no row get one colour, and one forward pass serves them all.

use super::jacobian::responses;
use super::{differentiable, jvp};
use crate::jit::analysis::{Through, dependence};
use crate::jit::{Builder, Function, Result, Scalar, Tensor, Type};

/// Where a Jacobian may not be zero, in compressed columns with sorted rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sparsity {
    pub rows: usize,
    pub columns: usize,
    pub column_starts: Vec<usize>,
    pub row_indices: Vec<usize>,
}

impl Sparsity {
    /// The pattern of the result `of` by the parameter `wrt`.
    pub fn of(function: &Function, of: usize, wrt: usize) -> Self {
        let by_row = dependence(function, &[wrt], Through::Derivatives).swap_remove(of);
        let mut by_column = vec![Vec::new(); function.param_types()[wrt].size()];
        for (row, columns) in by_row.iter().enumerate() {
            columns.iter().for_each(|&column| by_column[column as usize].push(row));
        }
        let ends = by_column.iter().scan(0, |end, rows| {
            *end += rows.len();
            Some(*end)
        });
        let column_starts = [0].into_iter().chain(ends).collect();
        Self { rows: by_row.len(), columns: by_column.len(), column_starts, row_indices: by_column.concat() }
    }

    pub fn column(&self, column: usize) -> &[usize] {
        &self.row_indices[self.column_starts[column]..self.column_starts[column + 1]]
    }

    /// Gives each column the first colour that none of its rows has yet.
    fn colours(&self) -> Vec<usize> {
        // Per row, the colours that it has, as a bit set.
        let mut taken = vec![Vec::<u64>::new(); self.rows];
        let colour = |column| {
            let rows = self.column(column);
            let word = |at: usize| rows.iter().fold(0, |word, &row| word | taken[row].get(at).copied().unwrap_or(0));
            let (at, word) =
                (0..).map(|at| (at, word(at))).find(|&(_, word)| word != u64::MAX).expect("rows are finite");
            for &row in rows {
                let length = taken[row].len().max(at + 1);
                taken[row].resize(length, 0);
                taken[row][at] |= 1 << word.trailing_ones();
            }
            64 * at + word.trailing_ones() as usize
        };
        (0..self.columns).map(colour).collect()
    }
}

/// `(params...)` to `(results..., values)`, in the order of the pattern, which must cover the Jacobian.
pub fn sparse_jacobian(function: &Function, of: usize, wrt: usize, sparsity: &Sparsity) -> Result<Function> {
    let dtype = differentiable(function.param_types(), &[wrt])?[0].dtype;
    let (colours, count) = (sparsity.colours(), function.results().len());
    let lanes = colours.iter().max().map_or(1, |last| last + 1);
    let seeds = (0..lanes).flat_map(|lane| colours.iter().map(move |&colour| Scalar::Bool(colour == lane)));
    let seeds = Tensor::collect(&Type::new(dtype, &[lanes, sparsity.columns]), seeds);
    let entries = colours.iter().enumerate().flat_map(|(column, colour)| {
        sparsity.column(column).iter().map(move |row| (colour * sparsity.rows + row) as i64)
    });
    let entries = Tensor::from_i64(&[sparsity.row_indices.len()], entries.collect());
    Builder::function(function.param_types(), |b, args| {
        let (seeds, entries) = (b.constant(seeds), b.constant(entries));
        let (mut results, compressed) = responses(b, &jvp(function, &[wrt])?, args, seeds, count, count + of)?;
        let compressed = b.flatten(compressed)?;
        results.push(b.gather(compressed, entries, 0)?);
        Ok(results)
    })
}
