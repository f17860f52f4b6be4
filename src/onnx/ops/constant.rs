//! Constants, and Identity, which passes on sequences as well as tensors.

use super::prelude::*;
use crate::onnx::stored::Array;

pub const OPERATORS: &[Operator] =
    &[op("Constant", 1, constant), op("ConstantOfShape", 9, constant_of_shape), op("Identity", 1, identity)];

fn constant(n: &mut Node) -> Result<()> {
    let attribute = |name| n.maybe(name).ok().flatten().and_then(Array::of_attribute);
    if let Some(array) = ["value", "value_float", "value_floats"].into_iter().find_map(attribute) {
        let item = n.importer.stored(array)?;
        return n.output_item(item);
    }
    let (tensor, elem) = if let Some(found) = n.tensor_attr("sparse_value")? {
        found
    } else if let Some(i) = n.maybe("value_int")? {
        (Tensor::from_i64(&[], vec![i]), Elem::I64)
    } else if let Some(i) = n.maybe::<Vec<i64>>("value_ints")? {
        (Tensor::from_i64(&[i.len()], i), Elem::I64)
    } else {
        refuse!("it has no numeric value, and strings are not supported")
    };
    let item = n.importer.constant(&tensor, elem);
    n.output_item(item)
}

fn constant_of_shape(n: &mut Node) -> Result<()> {
    let lengths = n.known_ints(0)?;
    ensure!(lengths.iter().all(|&length| length >= 0), "the shape {lengths:?} has a negative length");
    let shape: Shape = lengths.iter().map(|&length| length as usize).collect();
    let (fill, elem) = n.tensor_attr("value")?.unwrap_or((Tensor::from_f64(&[], vec![0.0]), Elem::F32));
    ensure!(fill.size() == 1, "attribute `value` must hold one element");
    let ty = Type { dtype: n.dtype_of(elem), shape };
    let y = n.filled(&ty, fill.get(0))?;
    n.output_as(y, elem)
}

fn identity(n: &mut Node) -> Result<()> {
    n.output_item(n.item(0)?.clone())
}
