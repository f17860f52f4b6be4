//! Any bytes must give a well-formed function or an error: no panic, hang or memory fault.

#![no_main]

use std::collections::BTreeMap;

use fastsim::onnx::{Axis, Input, Model, Options, Precision, lower};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(model) = Model::parse(bytes.to_vec().into(), None, BTreeMap::new()) {
        import(&model, bytes.len());
    }
});

/// `choice` picks among the options, so that each input stays one quick run.
fn import(model: &Model, choice: usize) {
    let length = |axis| if let Axis::Fixed(length) = axis { length } else { 1 };
    let shaped = |input: Input| (input.name, input.axes.into_iter().flatten().map(length).collect());
    let mut options = Options {
        precision: if choice & 1 == 0 { Precision::Float64 } else { Precision::Model },
        max_length: 16,
        max_iterations: 100,
        inputs: model.inputs().into_iter().filter(|input| !input.has_default).map(shaped).collect(),
        outputs: model.outputs().into_iter().map(String::from).collect(),
        ..Options::default()
    };
    if choice & 6 == 0 {
        options.tunable = save_unchanged(model, &options).unwrap_or_default();
    }
    if let Ok(lowered) = lower(model, &options) {
        lowered.function.verify().expect("the importer builds well-formed functions");
    }
}

/// Writes the weights back as they are, and gives their indices.
fn save_unchanged(model: &Model, options: &Options) -> Option<Vec<usize>> {
    let inputs: Vec<_> = options.inputs.iter().map(|input| input.0.clone()).collect();
    let indices: Vec<_> = model.weights(&inputs, &options.outputs).ok()?.iter().map(|weight| weight.index).collect();
    let values = indices.iter().copied().zip(model.weight_values(&indices).ok()?).collect();
    model.patched(&values, &BTreeMap::new()).ok()?;
    Some(indices)
}
