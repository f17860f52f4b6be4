//! Discrete Fourier transforms as matrix products. Complex numbers are a last axis of length 2.

use std::f64::consts::TAU;

use super::table;
use crate::jit::{Builder, Result, Value};

/// Longer transforms are split into two shorter ones, where their length has a factor.
const DIRECT_LENGTH: usize = 128;

#[derive(Debug, Clone, Copy)]
pub struct Transform {
    pub length: usize,
    pub inverse: bool,
}

impl Transform {
    /// The first `bins` terms of the unscaled transform of `x[rows, length, 1 or 2]`, as `[rows, bins, 2]`.
    pub fn apply(self, b: &mut Builder, x: Value, bins: usize) -> Result<Value> {
        let factor = (2..=self.length.isqrt()).rev().find(|&factor| self.length.is_multiple_of(factor));
        let Some(inner) = factor.filter(|_| self.length > DIRECT_LENGTH) else { return self.direct(b, x, bins) };
        // Cooley and Tukey: sample `inner * i + j` goes to term `outer * l + k`.
        let (rows, parts, outer) = (b.ty(x).shape[0], b.ty(x).shape[2], self.length / inner);
        let x = swap_middle(b, x, [rows, outer, inner, parts])?;
        let x = Self { length: outer, ..self }.apply(b, x, outer)?;
        let x = b.reshape(x, &[rows, inner, outer, 2])?;
        let x = self.twiddled(b, x)?;
        let x = swap_middle(b, x, [rows, inner, outer, 2])?;
        let x = Self { length: inner, ..self }.apply(b, x, inner)?;
        let x = swap_middle(b, x, [rows, outer, inner, 2])?;
        let x = b.reshape(x, &[rows, self.length, 2])?;
        b.slice(x, 1, 0, bins, 1)
    }

    fn direct(self, b: &mut Builder, x: Value, bins: usize) -> Result<Value> {
        let (rows, parts) = (b.ty(x).shape[0], b.ty(x).shape[2]);
        let matrix = table(b, b.dtype(x), &[self.length * parts, bins * 2], |at| {
            let (row, column) = (at / (bins * 2), at % (bins * 2));
            let (cos, sin) = self.root(row / parts * (column / 2));
            [[cos, sin], [-sin, cos]][row % parts][column % 2]
        })?;
        let x = b.reshape(x, &[rows, self.length * parts])?;
        let spectrum = b.matmul(x, matrix)?;
        b.reshape(spectrum, &[rows, bins, 2])
    }

    /// `x[rows, j, k, 2]` times the root of unity to the power `j * k`.
    fn twiddled(self, b: &mut Builder, x: Value) -> Result<Value> {
        let (shape, dtype) = (b.shape(x), b.dtype(x));
        let root = |at: usize| self.root(at / 2 / shape[2] * (at / 2 % shape[2]));
        let cos = table(b, dtype, &shape[1..], |at| root(at).0)?;
        let sin = table(b, dtype, &shape[1..], |at| root(at).1 * [-1.0, 1.0][at % 2])?;
        let swapped = b.flip(x, 3)?;
        let (straight, crossed) = (b.mul(x, cos)?, b.mul(swapped, sin)?);
        b.add(straight, crossed)
    }

    /// The root of unity to this power. It is exact at quarter turns, so that real terms come out real.
    fn root(self, power: usize) -> (f64, f64) {
        let quarters = 4 * (power % self.length);
        let (sin, cos) = (TAU / 4.0 * (quarters % self.length) as f64 / self.length as f64).sin_cos();
        let (cos, sin) = [(cos, sin), (-sin, cos), (-cos, -sin), (sin, -cos)][quarters / self.length];
        (cos, if self.inverse { sin } else { -sin })
    }
}

/// `x`, read as `[a, b, c, d]`, rearranged to `[a * c, b, d]`.
fn swap_middle(b: &mut Builder, x: Value, shape: [usize; 4]) -> Result<Value> {
    let x = b.reshape(x, &shape)?;
    let x = b.move_axis(x, 2, 1)?;
    b.reshape(x, &[shape[0] * shape[2], shape[1], shape[3]])
}
