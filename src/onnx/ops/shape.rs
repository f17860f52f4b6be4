//! Shapes, and rearrangements that are views.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("Shape", 1, shape),
    op("Size", 1, size),
    op("Reshape", 1, reshape),
    op("Flatten", 1, flatten),
    op("Squeeze", 1, squeeze),
    op("Unsqueeze", 1, unsqueeze),
    op("Transpose", 1, transpose),
    op("Expand", 8, expand),
    op("Tile", 6, tile),
    op("DepthToSpace", 1, depth_to_space),
    op("SpaceToDepth", 1, space_to_depth),
    op("Dropout", 1, dropout),
];

fn shape(n: &mut Node) -> Result<()> {
    let (_, shape) = n.ranked(0, ..)?;
    let rank = shape.len() as i64;
    let place = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let (start, end) = (place(n.attr("start", 0)?), place(n.attr("end", rank)?));
    let lengths: Vec<i64> = shape[start..end.max(start)].iter().map(|&length| length as i64).collect();
    let y = n.constant(Tensor::from_i64(&[lengths.len()], lengths));
    n.output_as(y, Elem::I64)
}

fn size(n: &mut Node) -> Result<()> {
    let count = n.size(n.input(0)?);
    let y = n.int(count as i64);
    n.output_as(y, Elem::I64)
}

fn output_reshaped(n: &mut Node, shape: &[usize]) -> Result<()> {
    let x = n.input(0)?;
    n.check_size(&Type::new(n.dtype(x), shape))?;
    let y = n.reshape(x, shape)?;
    n.output(y)
}

fn reshape(n: &mut Node) -> Result<()> {
    let ((_, old), zero_is_zero) = (n.ranked(0, ..)?, n.flag("allowzero", false)?);
    let Some(mut asked) = n.moved_ints("shape", 5, 1)? else { refuse!("the new shape is missing") };
    let free = asked.iter().position(|&length| length == -1);
    free.inspect(|&axis| asked[axis] = 1);
    let mut new = lengths(&asked)?;
    for axis in (0..new.len()).filter(|&axis| asked[axis] == 0 && !zero_is_zero) {
        ensure!(axis < old.len(), "the new shape copies axis {axis}, which the shape {old:?} does not have");
        new[axis] = old[axis];
    }
    if let Some(axis) = free {
        let (total, rest) = (volume(&old), volume(&new));
        ensure!(rest > 0 && total % rest == 0, "no length of axis {axis} fits the shape {old:?} into {new:?}");
        new[axis] = total / rest;
    }
    output_reshaped(n, &new)
}

fn flatten(n: &mut Node) -> Result<()> {
    let (_, shape) = n.ranked(0, ..)?;
    let axis = if n.attr("axis", 1)? == shape.len() as i64 { shape.len() } else { n.axis(1)? };
    output_reshaped(n, &[volume(&shape[..axis]), volume(&shape[axis..])])
}

fn squeeze(n: &mut Node) -> Result<()> {
    let (_, shape) = n.ranked(0, ..)?;
    let axes = match n.moved_ints("axes", 13, 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => axis_list(&axes, shape.len())?,
        None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
    };
    ensure!(axes.iter().all(|&axis| shape[axis] == 1), "the axes {axes:?} of the shape {shape:?} must have length 1");
    let kept: Shape = (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect();
    output_reshaped(n, &kept)
}

fn unsqueeze(n: &mut Node) -> Result<()> {
    let (x, mut shape) = n.ranked(0, ..)?;
    let Some(axes) = n.moved_ints("axes", 13, 1)? else { refuse!("the axes are missing") };
    n.check_size(&Type::new(n.dtype(x), &vec![1; axes.len()]))?;
    let mut axes = axis_list(&axes, shape.len() + axes.len())?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    output_reshaped(n, &shape)
}

fn transpose(n: &mut Node) -> Result<()> {
    let (x, shape) = n.ranked(0, ..)?;
    let order = axis_list(&n.attr("perm", (0..shape.len() as i64).rev().collect::<Vec<_>>())?, shape.len())?;
    let y = n.transpose(x, &order)?;
    n.output(y)
}

fn expand(n: &mut Node) -> Result<()> {
    let (x, shape) = n.ranked(0, ..)?;
    let shape = crate::jit::broadcast_shapes(&shape, &lengths(&n.known_ints(1)?)?)?;
    n.check_size(&Type::new(n.dtype(x), &shape))?;
    let y = n.broadcast(x, &shape)?;
    n.output(y)
}

fn tile(n: &mut Node) -> Result<()> {
    let ((x, shape), repeats) = (n.ranked(0, ..)?, lengths(&n.known_ints(1)?)?);
    ensure!(repeats.len() == shape.len(), "the repeats {repeats:?} do not fit the shape {shape:?}");
    let tiled: Shape = shape.iter().zip(&repeats).map(|(length, &count)| length.saturating_mul(count)).collect();
    n.check_size(&Type::new(n.dtype(x), &tiled))?;
    let whole = Layout::row_major(&shape);
    let (shape, strides) = whole.axes().zip(repeats).flat_map(|(axis, count)| [(count, 0), axis]).unzip();
    let copies = n.view(x, Layout { offset: 0, shape, strides })?;
    let y = n.reshape(copies, &tiled)?;
    n.output(y)
}

/// The block size, and whether the position in a block varies more slowly than the channel.
fn blocks(n: &Node) -> Result<(usize, bool)> {
    let size = n.required("blocksize")?;
    ensure!((1..1 << 14).contains(&size), "attribute `blocksize` cannot be {size}");
    Ok((size, n.choice("mode", &[("DCR", true), ("CRD", false)])?))
}

fn output_shuffled(n: &mut Node, split: [usize; 6], order: [usize; 6], joined: [usize; 4]) -> Result<()> {
    let x = n.input(0)?;
    let x = n.reshape(x, &split)?;
    let x = n.transpose(x, &order)?;
    let y = n.reshape(x, &joined)?;
    n.output(y)
}

fn depth_to_space(n: &mut Node) -> Result<()> {
    let ((_, shape), (size, blocks_first)) = (n.ranked(0, 4..=4)?, blocks(n)?);
    let (batch, channels, height, width) = (shape[0], shape[1] / (size * size), shape[2], shape[3]);
    ensure!(shape[1] % (size * size) == 0, "{} channels do not fill blocks of {size} by {size}", shape[1]);
    let (split, order) = match blocks_first {
        true => ([batch, size, size, channels, height, width], [0, 3, 4, 1, 5, 2]),
        false => ([batch, channels, size, size, height, width], [0, 1, 4, 2, 5, 3]),
    };
    output_shuffled(n, split, order, [batch, channels, height * size, width * size])
}

fn space_to_depth(n: &mut Node) -> Result<()> {
    let ((_, shape), (size, blocks_first)) = (n.ranked(0, 4..=4)?, blocks(n)?);
    let (batch, channels, height, width) = (shape[0], shape[1], shape[2] / size, shape[3] / size);
    ensure!(shape[2] % size == 0 && shape[3] % size == 0, "blocks of {size} by {size} do not tile the shape {shape:?}");
    let order = if blocks_first { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    output_shuffled(
        n,
        [batch, channels, height, size, width, size],
        order,
        [batch, channels * size * size, height, width],
    )
}

fn dropout(n: &mut Node) -> Result<()> {
    n.ignore(&["ratio", "seed"]);
    let (x, _ratio) = (n.input(0)?, n.optional(1)?);
    let training = !n.flag("is_test", true)? || (n.has(2) && n.known_floats(2)?.iter().any(|&mode| mode != 0.0));
    ensure!(!training, "{TRAINING}");
    n.output(x)?;
    let ty = Type::new(DType::Bool, &n.shape(x));
    n.output_if_wanted(if n.opset < 10 { n.elem(0)? } else { Elem::Bool }, |n| n.filled(&ty, Scalar::Bool(true)))
}
