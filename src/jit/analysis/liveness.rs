//! Which values some of a function's results need, looking inside branches and loops.

use crate::jit::{Function, Op};

/// One flag per value, from one per result.
pub fn live_values(function: &Function, results: &[bool]) -> Vec<bool> {
    let mut live = vec![false; function.types().len()];
    for (result, &wanted) in function.results().iter().zip(results) {
        live[result.index()] |= wanted;
    }
    for inst in function.insts().iter().rev() {
        if !inst.results.iter().any(|result| live[result.index()]) {
            continue;
        }
        let wanted = || inst.results.iter().map(|result| live[result.index()]).collect::<Vec<_>>();
        let (always, used) = match &inst.op {
            Op::If { branches, .. } => {
                let [yes, no] = branches.each_ref().map(|branch| live_values(branch, &wanted()));
                (1, yes.into_iter().zip(no).map(|(a, b)| a || b).collect())
            }
            Op::Loop { body, .. } => (2, live_carried(body, &wanted()).split_off(1)),
            _ => (inst.args.len(), Vec::new()),
        };
        for (arg, used) in inst.args.iter().zip(std::iter::repeat_n(true, always).chain(used)) {
            live[arg.index()] |= used;
        }
    }
    live
}

/// One flag per parameter of a loop's body: whether the wanted results need it on any trip.
pub fn live_carried(body: &Function, wanted: &[bool]) -> Vec<bool> {
    let mut results = [&[true], wanted].concat();
    body.remembered(("live", wanted.to_vec()), || {
        loop {
            let mut params = live_values(body, &results);
            params.truncate(body.param_types().len());
            params.iter_mut().zip(&results).for_each(|(param, &result)| *param |= result);
            if params[..results.len()] == results {
                return params;
            }
            results = params[..results.len()].to_vec();
        }
    })
}

pub fn used_params(function: &Function) -> Vec<bool> {
    let mut live = live_values(function, &vec![true; function.results().len()]);
    live.truncate(function.param_types().len());
    live
}
