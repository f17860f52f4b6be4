//! From a model and the user's options to a function.

use std::fmt;

use rustc_hash::FxHashSet;

use super::item::{Item, Operand};
use super::plan::initializers;
use super::walk::Importer;
use super::{Elem, Model, Precision, refuse};
use crate::jit::{DType, Error, Function, Placement, Result, Shape, Tensor, Type, Value};

#[derive(Clone, Default)]
pub struct Options {
    pub precision: Precision,
    pub placement: Placement,
    pub max_length: usize,
    pub max_iterations: i64,
    /// Whether the user's seed overrides the `seed` attributes of random operators.
    pub seeded: bool,
    pub inputs: Vec<(String, Shape)>,
    /// Inputs whose values are fixed.
    pub constants: Vec<(String, Tensor)>,
    /// The [`Weight::index`](super::Weight::index) of each weight that becomes a parameter.
    pub tunable: Vec<usize>,
    pub outputs: Vec<String>,
}

/// Which results of the function an output takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Tensor,
    /// A sequence of this many tensors.
    List(usize),
    /// A buffer, and how much of this axis is filled.
    Ragged(usize),
    /// A sequence: a buffer with one element per row, and their number.
    Rows,
    /// An optional value that is absent, which takes no result.
    Nothing,
}

pub struct Lowered {
    /// It takes the inputs, the tunable weights and, if `random`, the seed and the number of the draw.
    /// All floats come in and go out as f64.
    pub function: Function,
    pub outputs: Vec<(Form, Elem)>,
    pub random: bool,
}

/// Everything that keeps a model from loading.
#[derive(Debug)]
pub struct Obstacles(pub Vec<String>);

impl From<Error> for Obstacles {
    fn from(error: Error) -> Self {
        Self(vec![error.to_string()])
    }
}

impl fmt::Display for Obstacles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0[..] {
            [one] => f.write_str(one),
            several => write!(f, "{} obstacles:\n- {}", several.len(), several.join("\n- ")),
        }
    }
}

pub fn lower(model: &Model, options: &Options) -> Result<Lowered, Obstacles> {
    let mut importer = Importer::new(model, options);
    let outputs = importer.top_level();
    if !matches!(&outputs, Ok(items) if !items.contains(&Item::Failed)) {
        let mut seen = FxHashSet::default();
        let mut obstacles = importer.obstacles;
        obstacles.extend(outputs.err().map(|error| error.to_string()));
        obstacles.retain(|obstacle| seen.insert(obstacle.clone()));
        return Err(Obstacles(obstacles));
    }
    let (mut forms, mut results) = (Vec::new(), Vec::new());
    for item in outputs? {
        let (form, elem, values) = item.parts();
        forms.push((form, elem));
        for value in values {
            results.push(importer.widened(value)?);
        }
    }
    Ok(Lowered {
        function: importer.builder.finish(&results)?,
        outputs: forms,
        random: importer.random_input.is_some(),
    })
}

impl<'m> Importer<'m> {
    fn top_level(&mut self) -> Result<Vec<Item>> {
        let (model, options) = (self.model, self.options);
        let names = options.inputs.iter().map(|input| &*input.0).chain(options.constants.iter().map(|input| &*input.0));
        let outputs = options.outputs.iter().map(String::as_str).collect();
        let plan =
            self.planner.plan(names.collect(), initializers(&model.graph).collect(), &model.graph.node, outputs)?;
        self.planner.check_expansion(model, &plan)?;
        let declared = model.input_elems();
        let elem_of = |name: &str| match declared.get(name) {
            Some(Ok(elem)) => Ok(*elem),
            Some(Err(why)) => refuse!("the input {name:?}: {why}"),
            None => refuse!("the model has no input {name:?}"),
        };
        let mut items = Vec::new();
        for (name, shape) in &options.inputs {
            items.push(Some(self.parameter(elem_of(name)?, shape)?));
        }
        for (name, tensor) in &options.constants {
            let value = self.builder.constant(tensor.clone());
            items.push(Some(self.declared(value, elem_of(name)?)?));
        }
        let stored = if options.tunable.is_empty() { Vec::new() } else { model.stored() };
        for array in options.tunable.iter().filter_map(|&index| stored.get(index)).map(|stored| stored.array) {
            let (tensor, elem) = array.read(model)?;
            let item = self.parameter(elem, tensor.shape())?;
            self.tunable.insert(array.id(), item);
        }
        self.walk(&plan, items)
    }

    fn parameter(&mut self, elem: Elem, shape: &[usize]) -> Result<Item> {
        let value = self.builder.param(Type::new(elem.dtype(Precision::Float64), shape))?;
        self.charge(value)?;
        self.declared(value, elem)
    }

    /// A value from outside, as the model sees it.
    fn declared(&mut self, mut value: Value, elem: Elem) -> Result<Item> {
        if let (Precision::Model, Elem::F16 | Elem::Bf16, Some(narrow)) = (self.options.precision, elem, elem.narrow())
        {
            value = self.builder.narrow(value, narrow)?;
        }
        let value = self.builder.convert(value, elem.dtype(self.options.precision))?;
        Ok(Item::Tensor(Operand { value, elem }))
    }

    fn widened(&mut self, result: Value) -> Result<Value> {
        self.charge(result)?;
        if self.builder.dtype(result).is_float() { self.builder.convert(result, DType::F64) } else { Ok(result) }
    }
}
