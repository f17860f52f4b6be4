//! The function that a loop calls when its budget is spent.
//!
//! It saves all registers. An ordinary call, however rare, makes Cranelift keep what the loop carries in memory.

use cranelift_codegen::ir::{AbiParam, Function, InstBuilder, MemFlagsData, Signature, types};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};

use super::runtime::{self, BUDGET};

/// Where in the workspace it leaves the status, since its convention has no results.
pub const STATUS_OFFSET: i32 = 8;

/// Builds `fn(workspace, context)`, which renews the budget and polls.
pub fn build(function: &mut Function, scratch: &mut FunctionBuilderContext, isa: &dyn TargetIsa) {
    let word = AbiParam::new(types::I64);
    function.signature = Signature { params: vec![word; 2], returns: vec![], call_conv: CallConv::PreserveAll };
    let mut b = FunctionBuilder::new(function, scratch);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    b.seal_block(entry);
    let &[workspace, context] = b.block_params(entry) else { unreachable!("the signature has two") };
    let [budget, poll] = [BUDGET, runtime::poll as *const () as i64].map(|number| b.ins().iconst(types::I64, number));
    b.ins().store(MemFlagsData::trusted(), budget, workspace, 0);
    let returns = vec![AbiParam::new(types::I32)];
    let signature = b.import_signature(Signature { params: vec![word], returns, call_conv: isa.default_call_conv() });
    let call = b.ins().call_indirect(signature, poll, &[context]);
    let status = b.inst_results(call)[0];
    b.ins().store(MemFlagsData::trusted(), status, workspace, STATUS_OFFSET);
    b.ins().return_(&[]);
    b.finalize(isa.frontend_config());
}
