//! Rebuilding a function with each region opened in its surroundings. Constants flow into bodies,
//! and results, operands and carried values that nothing needs are dropped.

use crate::jit::analysis::{live_carried, live_values};
use crate::jit::{Builder, Function, Op, Result, Value, Values, ad};

/// Builds one operation that is not a region.
pub type Emit = fn(&mut Builder, &Op, &[Value]) -> Result<Values>;

/// Stands for a value that was not built because nothing reads it.
const DEAD: Value = Value(u32::MAX);

pub fn rebuilt(function: &Function, emit: Emit) -> Result<Function> {
    let all = vec![true; function.results().len()];
    Builder::function(function.param_types(), |b, params| rebuild(b, emit, function, params, &all))
}

/// Gives only the wanted results.
fn rebuild(b: &mut Builder, emit: Emit, function: &Function, args: &[Value], wanted: &[bool]) -> Result<Vec<Value>> {
    let live = live_values(function, wanted);
    let results = b.replay_untyped(function, args, |b, inst, args| {
        if !inst.results.iter().any(|result| live[result.index()]) {
            return Ok(Values::new());
        }
        let wanted = || inst.results.iter().map(|result| live[result.index()]).collect::<Vec<_>>();
        match &inst.op {
            Op::If { branches, placement } => {
                let wanted = wanted();
                let branch = |b: &mut Builder, taken: bool| {
                    rebuild(b, emit, &branches[usize::from(!taken)], &args[1..], &wanted)
                };
                Ok(filled_in(&b.placed(*placement, |b| b.if_else(args[0], branch))?, &wanted, &[]))
            }
            Op::Loop { body, placement } => b.placed(*placement, |b| repeat(b, emit, body, args, &wanted())),
            Op::Root { residual, options } => {
                Ok(rebuild(b, emit, &ad::root_solver(residual, options)?, args, &[true])?.into())
            }
            op => emit(b, op, args),
        }
    })?;
    Ok(chosen(&results, wanted))
}

fn repeat(b: &mut Builder, emit: Emit, body: &Function, args: &[Value], wanted: &[bool]) -> Result<Values> {
    let (initial, captured) = args[2..].split_at(wanted.len());
    let live = live_carried(body, wanted);
    let unchanged = |at: usize| body.results()[at] == Value(at as u32);
    let carried: Vec<_> = (1..=wanted.len()).map(|at| live[at] && !unchanged(at)).collect();
    let results = b.repeat_while(args[0], args[1], &chosen(initial, &carried), |b, i, values| {
        let params = [&[i], &filled_in(values, &carried, initial)[..], captured].concat();
        let mut next = rebuild(b, emit, body, &params, &[&[true], &carried[..]].concat())?;
        Ok((next.remove(0), next))
    })?;
    Ok(filled_in(&results, &carried, initial))
}

fn chosen(values: &[Value], flags: &[bool]) -> Vec<Value> {
    values.iter().zip(flags).filter(|(_, flag)| **flag).map(|(&value, _)| value).collect()
}

/// The inverse of [`chosen`], with `others` in the gaps.
fn filled_in(values: &[Value], flags: &[bool], others: &[Value]) -> Values {
    let mut values = values.iter();
    (0..flags.len()).map(|at| if flags[at] { values.next() } else { others.get(at) }.copied().unwrap_or(DEAD)).collect()
}
