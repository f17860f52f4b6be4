//! From a model and the user's options to a function.

use super::item::{Item, Operand};
use super::plan::initializers;
use super::walk::Importer;
use super::{Elem, Model, Precision, refuse};
use crate::jit::{Function, Placement, Result, Shape, Type};

#[derive(Clone, Default)]
pub struct Options {
    pub precision: Precision,
    pub placement: Placement,
    /// Whether the user's seed overrides the `seed` attributes of random operators.
    pub seeded: bool,
    /// The function's parameters.
    pub inputs: Vec<(String, Elem, Shape)>,
    pub outputs: Vec<String>,
}

pub struct Lowered {
    pub function: Function,
}

pub fn lower(model: &Model, options: &Options) -> Result<Lowered> {
    let mut importer = Importer::new(model, options);
    let mut items = Vec::new();
    for &(_, elem, ref shape) in &options.inputs {
        let value = importer.builder.param(Type::new(elem.dtype(options.precision), shape))?;
        items.push(Some(Item::Tensor(Operand { value, elem })));
    }
    let inputs = options.inputs.iter().map(|input| &*input.0).collect();
    let outputs = options.outputs.iter().map(String::as_str).collect();
    let plan = importer.planner.plan(inputs, initializers(&model.graph).collect(), &model.graph.node, outputs)?;
    let mut results = Vec::new();
    for item in importer.walk(&plan, items)? {
        let Item::Tensor(operand) = item else { refuse!("{}", importer.obstacles.join("\n")) };
        results.push(operand.value);
    }
    Ok(Lowered { function: importer.builder.finish(&results)? })
}
