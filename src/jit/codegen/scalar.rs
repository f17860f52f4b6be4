//! Elementwise operations on scalars, as Cranelift instructions or calls.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self, AbiParam, InstBuilder, Signature, Value, types};
use cranelift_frontend::FunctionBuilder;

use crate::jit::{Binary, Compare, DType, Elementwise, Narrow, Scalar, Unary, kernels, math};

type Builder<'a, 'b> = &'a mut FunctionBuilder<'b>;

pub fn machine_type(dtype: DType) -> ir::Type {
    match dtype {
        DType::F64 => types::F64,
        DType::F32 => types::F32,
        DType::I64 | DType::Tape => types::I64,
        DType::Bool => types::I8,
    }
}

pub fn constant(b: Builder, dtype: DType, element: Scalar) -> Value {
    match dtype {
        // One load, where `f64const` goes through an integer register.
        DType::F64 if element.float().to_bits() != 0 => {
            let lanes = b.func.dfg.constants.insert(element.float().to_le_bytes().repeat(2).into());
            let vector = b.ins().vconst(types::F64X2, lanes);
            b.ins().extractlane(vector, 0)
        }
        DType::F64 => b.ins().f64const(element.float()),
        DType::F32 => b.ins().f32const(element.float() as f32),
        _ => b.ins().iconst(machine_type(dtype), element.int()),
    }
}

/// Calls a C function of these arguments by its address.
pub fn call_address(b: Builder, address: usize, args: &[Value], result: Option<ir::Type>) -> Vec<Value> {
    let signature = Signature {
        params: args.iter().map(|&arg| AbiParam::new(b.func.dfg.value_type(arg))).collect(),
        returns: result.into_iter().map(AbiParam::new).collect(),
        call_conv: b.func.signature.call_conv,
    };
    let known = b.func.dfg.signatures.iter().find(|(_, known)| **known == signature).map(|(reference, _)| reference);
    let signature = known.unwrap_or_else(|| b.import_signature(signature));
    let callee = b.ins().iconst(types::I64, address as i64);
    let call = b.ins().call_indirect(signature, callee, args);
    b.inst_results(call).to_vec()
}

pub fn compute(b: Builder, op: Elementwise, args: &[(DType, Value)]) -> Value {
    let (dtype, x) = args[0];
    let other = |at: usize| args[at].1;
    match op {
        Elementwise::Unary(op) if dtype.is_float() => unary_float(b, op, dtype, x),
        Elementwise::Unary(op) => unary_int(b, op, dtype, x),
        Elementwise::Binary(op) if dtype.is_float() => binary_float(b, op, dtype, x, other(1)),
        Elementwise::Binary(op) => binary_int(b, op, x, other(1)),
        Elementwise::Compare(op) => compare(b, op, dtype, x, other(1)),
        Elementwise::Select => b.ins().select(x, other(1), other(2)),
        Elementwise::Fma => b.ins().fma(x, other(1), other(2)),
        Elementwise::Convert(to) => convert(b, x, dtype, to),
        Elementwise::Narrow(Narrow::F32) => {
            let rounded = convert(b, x, dtype, DType::F32);
            convert(b, rounded, DType::F32, dtype)
        }
        Elementwise::Narrow(Narrow::F16) => call_float(b, round_to_f16 as *const () as usize, dtype, &[x], None),
        Elementwise::Narrow(Narrow::Bf16) => call_float(b, round_to_bf16 as *const () as usize, dtype, &[x], None),
        Elementwise::Narrow(Narrow::Int { bits, signed }) => {
            let unused = b.ins().iconst(types::I64, i64::from(64 - bits));
            let top = b.ins().ishl(x, unused);
            if signed { b.ins().sshr(top, unused) } else { b.ins().ushr(top, unused) }
        }
    }
}

fn number(b: Builder, dtype: DType, x: f64) -> Value {
    constant(b, dtype, Scalar::Float(x))
}

fn convert(b: Builder, x: Value, from: DType, to: DType) -> Value {
    match (from, to) {
        _ if from == to => x,
        (_, DType::Bool) => {
            let zero = number(b, from, 0.0);
            compare(b, Compare::Ne, from, x, zero)
        }
        (DType::Bool, _) => {
            let wide = b.ins().uextend(types::I64, x);
            convert(b, wide, DType::I64, to)
        }
        (DType::I64, _) => b.ins().fcvt_from_sint(machine_type(to), x),
        (_, DType::F64) => b.ins().fpromote(types::F64, x),
        (_, DType::F32) => b.ins().fdemote(types::F32, x),
        _ => b.ins().fcvt_to_sint_sat(types::I64, x),
    }
}

fn compare(b: Builder, op: Compare, dtype: DType, x: Value, y: Value) -> Value {
    let (float, int) = match op {
        Compare::Eq => (FloatCC::Equal, IntCC::Equal),
        Compare::Ne => (FloatCC::NotEqual, IntCC::NotEqual),
        Compare::Lt => (FloatCC::LessThan, IntCC::SignedLessThan),
        Compare::Le => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
        Compare::Gt => (FloatCC::GreaterThan, IntCC::SignedGreaterThan),
        Compare::Ge => (FloatCC::GreaterThanOrEqual, IntCC::SignedGreaterThanOrEqual),
    };
    if dtype.is_float() { b.ins().fcmp(float, x, y) } else { b.ins().icmp(int, x, y) }
}

/// Calls a function of float64 arguments, and of one integer after them if given.
fn call_float(b: Builder, address: usize, dtype: DType, args: &[Value], integer: Option<i64>) -> Value {
    let mut args: Vec<_> = args.iter().map(|&arg| convert(b, arg, dtype, DType::F64)).collect();
    args.extend(integer.map(|integer| b.ins().iconst(types::I64, integer)));
    let result = call_address(b, address, &args, Some(types::F64))[0];
    convert(b, result, DType::F64, dtype)
}

fn unary_float(b: Builder, op: Unary, dtype: DType, x: Value) -> Value {
    match op {
        Unary::Neg => b.ins().fneg(x),
        Unary::Abs => b.ins().fabs(x),
        Unary::Floor => b.ins().floor(x),
        Unary::Ceil => b.ins().ceil(x),
        Unary::Round => b.ins().nearest(x),
        Unary::Trunc => b.ins().trunc(x),
        Unary::Sqrt => b.ins().sqrt(x),
        Unary::Relu => {
            let zero = number(b, dtype, 0.0);
            let cut = b.ins().fcmp(FloatCC::LessThanOrEqual, x, zero);
            b.ins().select(cut, zero, x)
        }
        Unary::Sign => {
            let (zero, one, size) = (number(b, dtype, 0.0), number(b, dtype, 1.0), b.ins().fabs(x));
            let (unit, nonzero) = (b.ins().fcopysign(one, x), b.ins().fcmp(FloatCC::GreaterThan, size, zero));
            b.ins().select(nonzero, unit, size)
        }
        Unary::Polygamma(order) => call_float(b, polygamma as *const () as usize, dtype, &[x], Some(order.into())),
        _ => {
            call_float(b, kernels::scalar_unary(op).expect("every other function has one") as usize, dtype, &[x], None)
        }
    }
}

fn binary_float(b: Builder, op: Binary, dtype: DType, x: Value, y: Value) -> Value {
    match op {
        Binary::Add | Binary::Accumulate => b.ins().fadd(x, y),
        Binary::Sub => b.ins().fsub(x, y),
        Binary::Mul => b.ins().fmul(x, y),
        Binary::Div => b.ins().fdiv(x, y),
        Binary::Scale => scale(b, dtype, x, y),
        Binary::Min | Binary::Max => {
            let wins = b.ins().fcmp(if op == Binary::Min { FloatCC::LessThan } else { FloatCC::GreaterThan }, x, y);
            let (ordered, nan) = (b.ins().select(wins, x, y), b.ins().fcmp(FloatCC::Unordered, x, x));
            b.ins().select(nan, x, ordered)
        }
        _ => call_float(
            b,
            kernels::scalar_binary(op).expect("every other function has one") as usize,
            dtype,
            &[x, y],
            None,
        ),
    }
}

/// The plain product, mended out of line in the rare case that it is NaN.
fn scale(b: Builder, dtype: DType, x: Value, y: Value) -> Value {
    let (product, mend, after) = (b.ins().fmul(x, y), b.create_block(), b.create_block());
    let (result, nan) =
        (b.append_block_param(after, machine_type(dtype)), b.ins().fcmp(FloatCC::Unordered, product, product));
    b.ins().brif(nan, mend, &[], after, &[product.into()]);
    b.set_cold_block(mend);
    b.switch_to_block(mend);
    b.seal_block(mend);
    let zero = number(b, dtype, 0.0);
    let [x_is_zero, y_is_zero] = [x, y].map(|factor| b.ins().fcmp(FloatCC::Equal, factor, zero));
    let vanishes = b.ins().bor(x_is_zero, y_is_zero);
    let mended = b.ins().select(vanishes, zero, product);
    b.ins().jump(after, &[mended.into()]);
    b.switch_to_block(after);
    b.seal_block(after);
    result
}

fn unary_int(b: Builder, op: Unary, dtype: DType, x: Value) -> Value {
    match op {
        Unary::Neg => b.ins().ineg(x),
        Unary::Abs => b.ins().iabs(x),
        Unary::Sign => {
            let (low, high) = (number(b, dtype, -1.0), number(b, dtype, 1.0));
            let above = b.ins().smax(x, low);
            b.ins().smin(above, high)
        }
        _ => {
            let bits = number(b, dtype, if dtype == DType::Bool { 1.0 } else { -1.0 });
            b.ins().bxor(x, bits)
        }
    }
}

fn binary_int(b: Builder, op: Binary, x: Value, y: Value) -> Value {
    match op {
        Binary::Add | Binary::Accumulate => b.ins().iadd(x, y),
        Binary::Sub => b.ins().isub(x, y),
        Binary::Mul => b.ins().imul(x, y),
        Binary::Min => b.ins().smin(x, y),
        Binary::Max => b.ins().smax(x, y),
        Binary::And => b.ins().band(x, y),
        Binary::Or => b.ins().bor(x, y),
        Binary::Xor => b.ins().bxor(x, y),
        // The division instructions trap on zero, so these go through the reference.
        _ => {
            let which = Binary::ALL.iter().position(|&known| known == op).expect("the list is complete");
            let which = b.ins().iconst(types::I64, which as i64);
            call_address(b, integer_function as *const () as usize, &[x, y, which], Some(types::I64))[0]
        }
    }
}

extern "C" fn integer_function(x: i64, y: i64, which: usize) -> i64 {
    math::binary_int(Binary::ALL[which], x, y)
}

extern "C" fn polygamma(x: f64, order: i64) -> f64 {
    math::unary(Unary::Polygamma(order as u8), x)
}

extern "C" fn round_to_f16(x: f64) -> f64 {
    math::apply(Elementwise::Narrow(Narrow::F16), &[Scalar::Float(x)]).float()
}

extern "C" fn round_to_bf16(x: f64) -> f64 {
    math::apply(Elementwise::Narrow(Narrow::Bf16), &[Scalar::Float(x)]).float()
}
