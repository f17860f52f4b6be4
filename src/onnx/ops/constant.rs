//! Constants, and Identity, which passes on sequences as well as tensors.

use super::prelude::*;
use crate::jit::Data;
use crate::onnx::item::{Item, Operand};

pub const OPERATORS: &[Operator] =
    &[op("Constant", 1, constant), op("ConstantOfShape", 9, constant_of_shape), op("Identity", 1, identity)];

fn constant(n: &mut Node) -> Result<()> {
    let floats = |shape: &[usize], x: Vec<f64>| Tensor::new(shape, Data::F32(x.iter().map(|&x| x as f32).collect()));
    let (tensor, elem) = if let Some(found) = n.tensor_attr("value")? {
        found
    } else if let Some(found) = n.tensor_attr("sparse_value")? {
        found
    } else if let Some(x) = n.maybe("value_float")? {
        (floats(&[], vec![x]), Elem::F32)
    } else if let Some(x) = n.maybe::<Vec<f64>>("value_floats")? {
        (floats(&[x.len()], x), Elem::F32)
    } else if let Some(i) = n.maybe("value_int")? {
        (Tensor::from_i64(&[], vec![i]), Elem::I64)
    } else if let Some(i) = n.maybe::<Vec<i64>>("value_ints")? {
        (Tensor::from_i64(&[i.len()], i), Elem::I64)
    } else {
        refuse!("it has no numeric value, and strings are not supported")
    };
    let tensor = tensor.converted(n.dtype_of(elem));
    let value = n.constant(tensor);
    n.output_item(Item::Tensor(Operand { value, elem }))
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
