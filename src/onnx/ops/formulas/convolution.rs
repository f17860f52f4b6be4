//! Convolutions as matrix products over strided views of the input.

use super::window::{Slide, overlap, windows};
use super::{along, plus, small_constant};
use crate::jit::{Builder, Layout, Result, Shape, Value};
use crate::onnx::ensure;

/// A row of results that is shorter than this does not fill vectors.
const SHORTEST_ROW: usize = 7;
/// One product per row broadcasts the weights, and their gradient is as large as that broadcast.
const MOST_BROADCAST_WEIGHTS: usize = 1 << 24;
/// A depthwise kernel with more rows than this is not worth one product for each.
const MOST_KERNEL_ROWS: usize = 16;

#[derive(Debug, Clone)]
pub struct Convolution {
    pub slides: Vec<Slide>,
    pub groups: usize,
    pub weights: Value,
    /// One per output channel.
    pub bias: Option<Value>,
}

impl Convolution {
    /// For weights of shape `[outputs, channels / groups, taps...]`.
    pub fn forward(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let (shape, kernel, groups) = (b.shape(x), b.shape(self.weights), self.groups);
        let (channels, outputs, rank) = (shape[1], kernel[0], self.slides.len());
        let fits = channels == kernel[1] * groups && outputs % groups == 0;
        ensure!(fits, "weights of shape {kernel:?} in {groups} group(s) do not fit an input of shape {shape:?}");
        let (padded, layout) = windows(b, x, &self.slides, 0.0)?;
        let (bias, first) = (self.checked_bias(b, outputs)?, self.slides[0]);
        let (counts, planar) = (&layout.shape[2 + rank..], rank > 1 && layout.size() > 0);
        let kernel_rows: usize = kernel[2..1 + rank].iter().product();
        let rows_overlap = first.dilation == 1 && first.kernel > first.stride && counts[0] > 1;
        let dense = self.slides.iter().all(|slide| slide.stride == 1);
        let rows_pay = shape[0] * counts[1..].iter().product::<usize>() >= SHORTEST_ROW
            && counts[0] * b.size(self.weights) <= MOST_BROADCAST_WEIGHTS;
        if planar && groups == 1 && rows_overlap && rows_pay {
            self.by_result_rows(b, padded, &layout, bias)
        } else if planar && groups > 1 && kernel[1] == 1 && dense && kernel_rows <= MOST_KERNEL_ROWS {
            self.by_kernel_rows(b, padded, &layout, bias)
        } else {
            self.at_once(b, padded, &layout, bias)
        }
    }

    /// One product per group, over a copy of every window. Here and below, `layout` is that of the windows.
    fn at_once(&self, b: &mut Builder, padded: Value, layout: &Layout, bias: Option<Value>) -> Result<Value> {
        let (kernel, rank) = (b.shape(self.weights), self.slides.len());
        let (outputs, depth) = (kernel[0], kernel[1..].iter().product());
        let patches = b.view(padded, layout.clone())?;
        let patches = b.move_axis(patches, 0, 1 + rank)?;
        let places = Shape::from(&b.shape(patches)[1 + rank..]);
        let weights = self.grouped(b, self.weights, outputs / self.groups, depth)?;
        let patches = self.grouped(b, patches, depth, places.iter().product())?;
        let product = b.matmul(weights, patches)?;
        let bias = bias.map(|bias| self.grouped(b, bias, outputs / self.groups, 1)).transpose()?;
        let product = plus(b, product, bias)?;
        let product = b.reshape(product, &[&[outputs], &places[..]].concat())?;
        b.move_axis(product, 0, 1)
    }

    /// One product per row of the result. Windows are copied along the other axes only, row by row, so that
    /// neighbouring products share most of their factor and it stays in the cache.
    fn by_result_rows(&self, b: &mut Builder, padded: Value, layout: &Layout, bias: Option<Value>) -> Result<Value> {
        let (kernel, rank, first) = (b.shape(self.weights), self.slides.len(), self.slides[0]);
        let (axes, rows): (Vec<_>, _) = (layout.axes().collect(), layout.shape[2 + rank]);
        let read = (rows - 1) * first.stride as usize + kernel[2];
        // [rows of the input, channels, other taps..., batch, other windows...]
        let copied = [&[(read, axes[2].1), axes[1]], &axes[3..2 + rank], &axes[..1], &axes[3 + rank..]];
        let (shape, strides): (Shape, _) = copied.concat().into_iter().unzip();
        let (places, depth) = (Shape::from(&shape[1 + rank..]), shape[1..1 + rank].iter().product::<usize>());
        let (copy, width) = (b.view(padded, Layout { offset: 0, shape, strides })?, places.iter().product());
        let strides = [first.stride as isize * (depth * width) as isize, width as isize, 1][..].into();
        let factors =
            b.view(copy, Layout { offset: 0, shape: [rows, kernel[2] * depth, width][..].into(), strides })?;
        let weights = b.move_axis(self.weights, 2, 1)?;
        let weights = settled(b, weights, &[kernel[0], kernel[2] * depth])?;
        let (product, bias) = (b.matmul(weights, factors)?, bias.map(|bias| along(b, bias, 2, 0)).transpose()?);
        let product = plus(b, product, bias)?;
        let product = b.reshape(product, &[&[rows, kernel[0]], &places[..]].concat())?;
        b.transpose(product, &[2, 1, 0].into_iter().chain(3..2 + rank).collect::<Shape>())
    }

    /// For depthwise kernels at stride 1: one product per row of the kernel, and no copy. Each plane is read
    /// as one long line, and the results whose window runs over the end of a row are left out afterwards.
    fn by_kernel_rows(&self, b: &mut Builder, padded: Value, layout: &Layout, bias: Option<Value>) -> Result<Value> {
        let (kernel, rank, axes) = (b.shape(self.weights), self.slides.len(), layout.axes().collect::<Vec<_>>());
        let over = |axes: &[(usize, isize)], offset| {
            let (shape, strides) = axes.iter().copied().unzip();
            Layout { offset, shape, strides }
        };
        let (kernel_rows, places) = (over(&axes[2..1 + rank], 0), over(&axes[2 + rank..], 0));
        let (line, copies) = (places.position(places.size() - 1) + 1, kernel[0] / self.groups);
        let weights = b.reshape(self.weights, &[self.groups, copies, kernel_rows.size(), kernel[1 + rank]])?;
        let bias = bias.map(|bias| b.reshape(bias, &[self.groups, copies, 1])).transpose()?;
        let sum = kernel_rows.positions().enumerate().try_fold(bias, |sum, (row, offset)| {
            let lines = b.view(padded, over(&[axes[0], axes[1], axes[1 + rank], (line, 1)], offset))?;
            let weights = b.pick(weights, 2, row)?;
            let product = b.matmul(weights, lines)?;
            plus(b, product, sum).map(Some)
        })?;
        let planes = [(axes[0].0, (kernel[0] * line) as isize), (kernel[0], line as isize)];
        b.view(sum.expect("a kernel has a row"), over(&[&planes, &axes[2 + rank..]].concat(), 0))
    }

    /// For weights of shape `[channels, outputs / groups, taps...]`. Here positive pads crop the result.
    pub fn transposed(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let (shape, kernel, groups) = (b.shape(x), b.shape(self.weights), self.groups);
        let fits = shape[1] == kernel[0] && shape[1] % groups == 0 && !shape[2..].contains(&0);
        ensure!(fits, "weights of shape {kernel:?} in {groups} group(s) do not fit an input of shape {shape:?}");
        let gathers = |(slide, &length): (&Slide, &usize)| {
            slide.stride == 1 && slide.before.max(slide.after) < slide.span() + length as i64 / 2
        };
        if self.slides.iter().zip(&shape[2..]).all(gathers) {
            return self.mirrored(b)?.forward(b, x);
        }
        let (outputs, depth) = (kernel[1] * groups, shape[1] / groups);
        let weights = self.grouped(b, self.weights, depth, kernel[1..].iter().product())?;
        let weights = b.transpose_matrices(weights)?;
        let columns = b.move_axis(x, 1, 0)?;
        let columns = self.grouped(b, columns, depth, shape[0] * shape[2..].iter().product::<usize>())?;
        let product = b.matmul(weights, columns)?;
        let product = b.reshape(product, &[&[outputs], &kernel[2..], &[shape[0]], &shape[2..]].concat())?;
        let product = b.move_axis(product, 1 + self.slides.len(), 0)?;
        let bias = self.checked_bias(b, outputs)?;
        overlap(b, product, &self.slides, bias)
    }

    /// The plain convolution that equals this transposed one at stride 1. It computes nothing that is cropped.
    fn mirrored(&self, b: &mut Builder) -> Result<Self> {
        let kernel = b.shape(self.weights);
        let depth = kernel[0] / self.groups;
        let weights = b.reshape(self.weights, &[self.groups, depth, kernel[1], kernel[2..].iter().product()])?;
        let weights = b.flip(weights, 3)?;
        let weights = b.move_axis(weights, 2, 1)?;
        let weights = settled(b, weights, &[&[self.groups * kernel[1], depth], &kernel[2..]].concat())?;
        let mirror = |slide: &Slide| Slide {
            before: slide.span() - 1 - slide.before,
            after: slide.span() - 1 - slide.after,
            ..*slide
        };
        Ok(Self { slides: self.slides.iter().map(mirror).collect(), weights, ..*self })
    }

    /// One matrix per group; a plain matrix if there is one group.
    fn grouped(&self, b: &mut Builder, x: Value, rows: usize, columns: usize) -> Result<Value> {
        b.reshape(x, &[self.groups, rows, columns][usize::from(self.groups == 1)..])
    }

    fn checked_bias(&self, b: &Builder, outputs: usize) -> Result<Option<Value>> {
        let count = self.bias.map_or(outputs, |bias| b.size(bias));
        ensure!(count == outputs, "the bias has {count} elements for {outputs} output channels");
        Ok(self.bias)
    }
}

/// Rearranged weights in a new shape. Constant ones are copied now, rather than at each call.
fn settled(b: &mut Builder, weights: Value, shape: &[usize]) -> Result<Value> {
    let weights = small_constant(b, weights).map_or(weights, |tensor| b.constant(tensor));
    b.reshape(weights, shape)
}
