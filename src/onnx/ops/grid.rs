//! Sampling at coordinates that are computed at run time, as look-up tables and spatial transformers do.

use super::formulas::{affine, along, clamp, floating, replaced, table};
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[op("GridSample", 16, grid_sample), op("AffineGrid", 20, affine_grid)];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

/// Takes positions along one axis to samples round them.
struct Sampler {
    /// 1, 2 or 4: nearest, linear or cubic.
    taps: usize,
    outside: Outside,
    align_corners: bool,
}

impl Sampler {
    /// The index and the weight of each tap, on a new leading axis, for coordinates from -1 to 1.
    fn taps(&self, b: &mut Builder, coordinate: Value, length: usize) -> Result<(Value, Value)> {
        let last = length as f64 - 1.0;
        let mut position = affine(b, coordinate, if self.align_corners { last } else { last + 1.0 } / 2.0, last / 2.0)?;
        if self.taps < 4 {
            position = self.brought_inside(b, position, last)?;
        }
        let position = b.insert_axis(position, 0)?;
        let whole = b.unary(if self.taps == 1 { Unary::Round } else { Unary::Floor }, position)?;
        let steps = table(b, b.dtype(position), &[self.taps], |tap| tap as f64 - ((self.taps - 1) / 2) as f64)?;
        let (steps, fraction) = (along(b, steps, b.rank(position), 0)?, b.sub(position, whole)?);
        let (places, weights) = (b.add(whole, steps)?, self.weights(b, fraction)?);
        let places = if self.taps == 4 { self.brought_inside(b, places, last)? } else { places };
        let inside = clamp(b, places, 0.0, last)?;
        let index = b.convert(inside, DType::I64)?;
        if self.outside != Outside::Zeros {
            return Ok((index, weights));
        }
        let (below, above) = (b.compare_with(Compare::Lt, places, 0.0)?, b.compare_with(Compare::Gt, places, last)?);
        let outside = b.binary(Binary::Or, below, above)?;
        Ok((index, replaced(b, weights, outside, 0.0)?))
    }

    fn brought_inside(&self, b: &mut Builder, mut position: Value, last: f64) -> Result<Value> {
        let margin = if self.align_corners { 0.0 } else { 0.5 };
        let width = last + 2.0 * margin;
        if self.outside == Outside::Reflection && width > 0.0 {
            let shifted = b.binary_with(Binary::Add, position, margin)?;
            let wrapped = b.binary_with(Binary::Mod, shifted, 2.0 * width)?;
            let centred = b.binary_with(Binary::Sub, wrapped, width)?;
            let distance = b.unary(Unary::Abs, centred)?;
            position = affine(b, distance, -1.0, width - margin)?;
        }
        if self.outside == Outside::Zeros { Ok(position) } else { clamp(b, position, 0.0, last) }
    }

    /// Each tap's weight is a polynomial in the fraction; the cubic ones are Keys's with a slope of -3/4.
    fn weights(&self, b: &mut Builder, fraction: Value) -> Result<Value> {
        let powers: &[&[f64]] = match self.taps {
            1 => &[&[0.0], &[1.0]],
            2 => &[&[-1.0, 1.0], &[1.0, 0.0]],
            _ => &[
                &[-0.75, 1.25, -1.25, 0.75],
                &[1.5, -2.25, 1.5, -0.75],
                &[-0.75, 0.0, 0.75, 0.0],
                &[0.0, 1.0, 0.0, 0.0],
            ],
        };
        let mut sum = None;
        for coefficients in powers {
            let term = table(b, b.dtype(fraction), &[self.taps], |tap| coefficients[tap])?;
            let term = along(b, term, b.rank(fraction), 0)?;
            sum = Some(sum.map_or(Ok(term), |sum| b.mul(sum, fraction).and_then(|scaled| b.add(scaled, term)))?);
        }
        Ok(sum.unwrap_or(fraction))
    }
}

fn grid_sample(n: &mut Node) -> Result<()> {
    let sampler = Sampler {
        taps: n.choice("mode", &[("linear", 2), ("nearest", 1), ("cubic", 4), ("bilinear", 2), ("bicubic", 4)])?,
        outside: n.choice(
            "padding_mode",
            &[("zeros", Outside::Zeros), ("border", Outside::Border), ("reflection", Outside::Reflection)],
        )?,
        align_corners: n.flag("align_corners", false)?,
    };
    let ((x, shape), (_, places)) = (n.ranked(0, 3..)?, n.ranked(1, 3..)?);
    let rank = shape.len() - 2;
    let fits =
        places.len() == shape.len() && places[0] == shape[0] && places[rank + 1] == rank && !shape[2..].contains(&0);
    ensure!(fits, "a grid of shape {places:?} does not fit an input of shape {shape:?}");
    let (x, grid) = (floating(n, x)?, if sampler.taps == 1 { n.rounded(1)? } else { n.floats(1)? });
    let (points, dtype) = (volume(&places[1..=rank]), n.dtype(x));
    let grid = n.convert(grid, dtype)?;
    let grid = n.reshape(grid, &[shape[0], 1, points, rank])?;
    // Both are [taps of each axis so far..., batch, channels, points].
    let mut index = table(n, DType::I64, &[shape[0], shape[1], 1], |plane| plane as f64)?;
    let mut weight = n.number(x, 1.0);
    for axis in 0..rank {
        let mut coordinate = n.pick(grid, 3, rank - 1 - axis)?;
        coordinate = (0..axis).try_fold(coordinate, |coordinate, _| n.insert_axis(coordinate, 0))?;
        let (own_index, own_weight) = sampler.taps(n, coordinate, shape[2 + axis])?;
        let starts = n.binary_with(Binary::Mul, index, shape[2 + axis] as f64)?;
        (index, weight) = (n.add(starts, own_index)?, n.mul(weight, own_weight)?);
    }
    let flat = n.flatten(x)?;
    let samples = n.gather(flat, index, 0)?;
    let weighted = n.binary(Binary::Scale, samples, weight)?;
    let y = n.reduce(Reduction::Sum, weighted, &(0..rank).collect::<Shape>(), false)?;
    let y = n.reshape(y, &[&shape[..2], &places[1..=rank]].concat())?;
    n.output(y)
}

fn affine_grid(n: &mut Node) -> Result<()> {
    let (theta, size, align_corners) = (n.floats(0)?, lengths(&n.known_ints(1)?)?, n.flag("align_corners", false)?);
    ensure!(size.len() > 2, "the size {size:?} has no spatial axis");
    let (space, rank, dtype) = (Layout::row_major(&size[2..]), size.len() - 2, n.dtype(theta));
    n.shaped(0, &[size[0], rank, rank + 1])?;
    // Each row is a point, with its last axis first, and then a one.
    let points = table(n, dtype, &[space.size(), rank + 1], |at| {
        let Some(axis) = (rank - 1).checked_sub(at % (rank + 1)) else { return 1.0 };
        let (length, step) =
            (space.shape[axis] as f64, at / (rank + 1) / space.strides[axis] as usize % space.shape[axis]);
        if align_corners {
            2.0 * step as f64 / (length - 1.0).max(1.0) - 1.0
        } else {
            (2.0 * step as f64 + 1.0) / length - 1.0
        }
    })?;
    let theta = n.transpose_matrices(theta)?;
    let y = n.matmul(points, theta)?;
    let y = n.reshape(y, &[&size[..1], &size[2..], &[rank]].concat())?;
    n.output(y)
}
