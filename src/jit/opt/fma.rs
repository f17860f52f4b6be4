//! Fusing scalar products into the sums that use them.

use crate::jit::{Binary, Builder, DType, Elementwise, Function, Inst, Op, Result, Value};

/// Without the instruction, a fused multiply-add is a slow library call.
pub fn has_native_fma() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    return true;
}

pub fn fused(function: &Function) -> Result<Function> {
    let (uses, decisive) = (function.use_counts(), decisive_values(function));
    Builder::function(function.param_types(), |b, params| {
        b.replay(function, params, |b, inst, args| {
            let op = match &inst.op {
                Op::If { branches: [yes, no], placement } => {
                    Op::If { branches: [fused(yes)?, fused(no)?], placement: *placement }
                }
                Op::Loop { body, placement } => Op::Loop { body: fused(body)?, placement: *placement },
                op => op.clone(),
            };
            if let Op::Map(Elementwise::Binary(sum @ (Binary::Add | Binary::Accumulate | Binary::Sub))) = op
                && b.rank(args[0]) == 0
                && b.dtype(args[0]) == DType::F64
                && !decisive[inst.results[0].index()]
                && let Some((at, factors)) = only_product(b, args, |at| uses[inst.args[at].index()] == 1)
            {
                let mut operands = [factors[0], factors[1], args[1 - at]];
                if sum == Binary::Sub {
                    // A constant factor takes the sign for free.
                    let negated = if at == 0 { 2 } else { usize::from(b.is_constant(factors[1])) };
                    operands[negated] = b.neg(operands[negated])?;
                }
                return b.emit_many(Op::Map(Elementwise::Fma), &operands);
            }
            b.emit_many(op, args)
        })
    })
}

/// Which term of a sum to fuse. Two products are left alone: they then run side by side, and cancel exactly.
fn only_product(b: &Builder, terms: &[Value], is_expendable: impl Fn(usize) -> bool) -> Option<(usize, [Value; 2])> {
    match [0, 1].map(|at| factors(b, terms[at]).filter(|_| is_expendable(at))) {
        [Some(factors), None] => Some((0, factors)),
        [None, Some(factors)] => Some((1, factors)),
        _ => None,
    }
}

fn factors(b: &Builder, value: Value) -> Option<[Value; 2]> {
    match b.definition(value)? {
        Inst { op: Op::Map(Elementwise::Binary(Binary::Mul)), args, .. } => Some([args[0], args[1]]),
        _ => None,
    }
}

/// Values from which elementwise maths leads to a comparison, a rounding or a square root. They are left as
/// NumPy rounds them: `0.1 * 10 - 1` is zero there, and the last bit would flip a decision or leave the domain.
fn decisive_values(function: &Function) -> Vec<bool> {
    let mut decisive = vec![false; function.types().len()];
    for inst in function.insts().iter().rev() {
        let Op::Map(op) = inst.op else { continue };
        let sensitive =
            matches!(op, Elementwise::Binary(Binary::Mod | Binary::Rem) | Elementwise::Unary(crate::jit::Unary::Sqrt));
        if sensitive || inst.op.is_stepped() || decisive[inst.results[0].index()] {
            inst.args.iter().for_each(|arg| decisive[arg.index()] = true);
        }
    }
    decisive
}
