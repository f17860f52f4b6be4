//! A whole explicit step as one function, so that a small system's stages stay in registers.

use super::Tableau;
use super::vector::Terms;
use crate::jit::{Binary, Builder, DType, Function, Inst, Op, Result, Type, Value};

/// The most elements that the stages of a fused step may compute. It bounds the time to compile.
const BUDGET: usize = 800;

/// Whether the step is quick to compile, and cheap enough to run for the cost of calls to matter.
pub fn pays(rate: &Function, tableau: &Tableau) -> bool {
    let size = |values: &[Value]| values.iter().map(|&value| rate.ty(value).size()).sum::<usize>();
    // Each copy of a product keeps its own packed weights, which would crowd the cache.
    let elements = |inst: &Inst| size(if matches!(inst.op, Op::MatMul { .. }) { &inst.args } else { &inst.results });
    let computed = rate.insts().iter().filter(|inst| !matches!(inst.op, Op::View(_) | Op::Pack(_) | Op::Concat { .. }));
    let terms: usize = tableau.stages.iter().map(|stage| stage.earlier.len() + 1).sum();
    let cost = computed.map(elements).sum::<usize>() * tableau.stages.len() + terms * rate.param_types()[1].size();
    let plain = !rate.contains(&|op| matches!(op, Op::Extern(_) | Op::Root { .. } | Op::Loop { .. }));
    tableau.is_explicit() && plain && cost.max(rate.size() * tableau.stages.len() / 4) <= BUDGET
}

/// `(t, h, x, first slope, discrete, parameters)` to `(new x, error, slopes end to end)`.
///
/// The first slope is empty unless the method ends on its last stage, and the error unless it estimates one.
pub fn step(rate: &Function, tableau: &Tableau) -> Result<Function> {
    let (own, none) = (rate.param_types(), Type::new(DType::F64, &[0]));
    let slope = if tableau.ends_on_last_stage { &own[1] } else { &none };
    let types = [&own[0], &own[0], &own[1], slope, &own[2], &own[3]].map(Type::clone);
    Builder::function(&types, |b, params| {
        let (t, h, x) = (params[0], params[1], params[2]);
        let mut slopes = if tableau.ends_on_last_stage { vec![params[3]] } else { vec![] };
        let mut point = x;
        for stage in &tableau.stages[slopes.len()..] {
            let ahead = b.binary_with(Binary::Scale, h, stage.node)?;
            let time = b.binary(Binary::Accumulate, t, ahead)?;
            point = combine(b, x, h, &stage.earlier, &slopes)?;
            slopes.push(b.inline(rate, &[time, point, params[4], params[5]])?[0]);
        }
        let (zero, none) = (b.zeros_like(x)?, b.zeros(&none)?);
        let error = if tableau.error.is_empty() { none } else { combine(b, zero, h, &tableau.error, &slopes)? };
        let next = if tableau.ends_on_last_stage { point } else { combine(b, x, h, &tableau.weights, &slopes)? };
        Ok(vec![next, error, b.concat(&slopes, 0)?])
    })
}

/// `base + h Σ weight * slope`. The newest slope comes last, so that only one operation waits for it.
fn combine(b: &mut Builder, base: Value, h: Value, terms: &Terms, slopes: &[Value]) -> Result<Value> {
    let mut sum = b.zeros_like(base)?;
    for (position, &(stage, weight)) in terms.iter().enumerate() {
        if position + 1 == terms.len() {
            sum = b.binary(Binary::Accumulate, base, sum)?;
        }
        let length = b.binary_with(Binary::Mul, h, weight)?;
        let part = b.mul(length, slopes[stage])?;
        sum = if b.is_all(sum, 0.0) { part } else { b.add(sum, part)? };
    }
    Ok(if terms.is_empty() { base } else { sum })
}
