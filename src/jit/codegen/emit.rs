//! Turns steps into machine code with Cranelift.
//!
//! Every function is `fn(workspace, table, context) -> status`. A register that two functions
//! share lives in a slot at the end of the workspace.

use std::sync::{Mutex, OnceLock};

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, AbiParam, Block, InstBuilder, MemFlagsData, Signature, types};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use cranelift_jit::{ArenaMemoryProvider, JITBuilder, JITModule};
use cranelift_module::{FuncId, Module};
use rustc_hash::FxHashMap;

use super::host::HostOperation;
use super::outline::outline;
use super::plan::Plan;
use super::poller;
use super::runtime::{self, Context, FINISHED, FIRST_CHECK};
use super::scalar::{self, call_address, machine_type};
use super::steps::{Address, Base, Location, Operand, Reg, Step};
use crate::jit::{DType, Error, Result};

const POINTER: ir::Type = types::I64;
/// Address space reserved per step, far above what any needs. One reservation keeps calls within reach.
const CODE_BYTES_PER_STEP: usize = 1024;

pub struct Code {
    pub entry: unsafe extern "C" fn(*mut u8, *const *mut u8, &mut Context) -> u32,
    /// Only touched on drop; the lock makes it shareable.
    module: Mutex<Option<JITModule>>,
    /// Owns the kernels that the code calls.
    _functions: Vec<Vec<Step>>,
}

impl Drop for Code {
    fn drop(&mut self) {
        if let Some(module) = self.module.get_mut().ok().and_then(Option::take) {
            // SAFETY: `entry` is the only way into the code, and every call borrows its owner.
            unsafe { module.free_memory() };
        }
    }
}

fn failure(error: impl std::fmt::Debug) -> Error {
    Error::Invalid(format!("native code could not be generated: {error:?}"))
}

fn host_isa() -> Result<OwnedTargetIsa> {
    static ISA: OnceLock<Result<OwnedTargetIsa>> = OnceLock::new();
    let detect = || {
        let mut flags = settings::builder();
        let verify = if cfg!(debug_assertions) { "true" } else { "false" };
        let choices = [
            ("enable_verifier", verify),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
            ("unwind_info", "false"),
        ];
        choices.into_iter().try_for_each(|(name, value)| flags.set(name, value)).map_err(failure)?;
        cranelift_native::builder().map_err(failure)?.finish(settings::Flags::new(flags)).map_err(failure)
    };
    ISA.get_or_init(detect).clone()
}

/// Takes the plan's steps, and adds the slots of shared registers to its workspace.
pub fn compile(plan: &mut Plan) -> Result<Code> {
    let functions = outline(std::mem::take(&mut plan.steps));
    let slots = shared_registers(&functions, plan);
    let mut jit = JITBuilder::with_isa(host_isa()?, cranelift_module::default_libcall_names());
    let weight: usize = functions.iter().map(|steps| weight(steps)).sum();
    jit.memory_provider(Box::new(
        ArenaMemoryProvider::new_with_size((weight + 64) * CODE_BYTES_PER_STEP).map_err(failure)?,
    ));
    let mut module = JITModule::new(jit);
    let (mut context, mut scratch, mut defined) = (module.make_context(), FunctionBuilderContext::new(), Vec::new());
    let define = |module: &mut JITModule, context: &mut cranelift_codegen::Context| {
        let id = module.declare_anonymous_function(&context.func.signature).map_err(failure)?;
        module.define_function(id, context).map_err(failure)?;
        module.clear_context(context);
        Ok::<_, Error>(id)
    };
    let mut poller = None;
    if functions.iter().any(|steps| has_loop(steps)) {
        poller::build(&mut context.func, &mut scratch, module.isa());
        poller = Some(define(&mut module, &mut context)?);
    }
    for steps in &functions {
        context.func.signature = Signature {
            params: vec![AbiParam::new(POINTER); 3],
            returns: vec![AbiParam::new(types::I32)],
            call_conv: module.isa().default_call_conv(),
        };
        let builder = FunctionBuilder::new(&mut context.func, &mut scratch);
        Emitter::new(builder, &mut module, plan, &slots, &defined, poller).finish(steps);
        defined.push(define(&mut module, &mut context)?);
    }
    module.finalize_definitions().map_err(failure)?;
    let start = module.get_finalized_function(defined[defined.len() - 1]);
    // SAFETY: the function was defined with this signature, and lives as long as the module.
    let entry = unsafe {
        std::mem::transmute::<*const u8, unsafe extern "C" fn(*mut u8, *const *mut u8, &mut Context) -> u32>(start)
    };
    Ok(Code { entry, module: Mutex::new(Some(module)), _functions: functions })
}

fn has_loop(steps: &[Step]) -> bool {
    steps.iter().any(|step| matches!(step, Step::Loop { .. }) || step.nested().iter().any(|body| has_loop(body)))
}

fn weight(steps: &[Step]) -> usize {
    let own = |step: &Step| if let Step::Host { pointers, .. } = step { 1 + pointers.len() } else { 1 };
    steps.iter().map(|step| own(step) + step.nested().iter().map(|body| weight(body)).sum::<usize>()).sum()
}

fn shared_registers(functions: &[Vec<Step>], plan: &mut Plan) -> FxHashMap<Reg, Address> {
    let (mut owners, mut slots) = (vec![None; plan.reg_types.len()], FxHashMap::default());
    for (function, steps) in functions.iter().enumerate() {
        let mut note = |reg: Reg| {
            if *owners[reg.0 as usize].get_or_insert(function) != function {
                let next = Address::in_workspace(plan.workspace_bytes + 8 * slots.len());
                slots.entry(reg).or_insert(next);
            }
        };
        steps.iter().for_each(|step| step.visit_regs(&mut note));
    }
    plan.workspace_bytes += 8 * slots.len();
    slots
}

struct Emitter<'a> {
    b: FunctionBuilder<'a>,
    module: &'a mut JITModule,
    reg_types: &'a [DType],
    operations: &'a [HostOperation],
    slots: &'a FxHashMap<Reg, Address>,
    defined: &'a [FuncId],
    poller: Option<FuncId>,
    variables: FxHashMap<Reg, Variable>,
    workspace: ir::Value,
    table: ir::Value,
    context: ir::Value,
    /// Returns the status that it is given.
    exit: Block,
}

impl<'a> Emitter<'a> {
    fn new(
        mut b: FunctionBuilder<'a>,
        module: &'a mut JITModule,
        plan: &'a Plan,
        slots: &'a FxHashMap<Reg, Address>,
        defined: &'a [FuncId],
        poller: Option<FuncId>,
    ) -> Self {
        let (entry, exit) = (b.create_block(), b.create_block());
        b.append_block_params_for_function_params(entry);
        b.append_block_param(exit, types::I32);
        b.set_cold_block(exit);
        b.switch_to_block(entry);
        b.seal_block(entry);
        let &[workspace, table, context] = b.block_params(entry) else { unreachable!("the signature has three") };
        let (reg_types, operations) = (&plan.reg_types, &plan.operations);
        Self {
            b,
            module,
            reg_types,
            operations,
            slots,
            defined,
            poller,
            variables: FxHashMap::default(),
            workspace,
            table,
            context,
            exit,
        }
    }

    fn finish(mut self, steps: &[Step]) {
        self.steps(steps);
        let finished = self.b.ins().iconst(types::I32, i64::from(FINISHED));
        self.b.ins().return_(&[finished]);
        self.enter(self.exit);
        let status = self.b.block_params(self.exit)[0];
        self.b.ins().return_(&[status]);
        self.b.finalize(self.module.target_config());
    }

    /// Continues in a block all of whose predecessors are known.
    fn enter(&mut self, block: Block) {
        self.b.switch_to_block(block);
        self.b.seal_block(block);
    }

    fn steps(&mut self, steps: &[Step]) {
        steps.iter().for_each(|step| self.step(step));
    }

    fn step(&mut self, step: &Step) {
        match step {
            Step::Compute { out, op, args } => {
                let args: Vec<_> = args.iter().map(|&arg| (self.dtype(arg), self.read(arg))).collect();
                let value = scalar::compute(&mut self.b, *op, &args);
                self.assign(*out, value);
            }
            Step::Move { out, from } => {
                let value = self.read(*from);
                self.assign(*out, value);
            }
            Step::Load { out, from } => {
                let value = self.load(self.reg_types[out.0 as usize], *from);
                self.assign(*out, value);
            }
            Step::Store { to, from } => {
                let value = self.read(*from);
                self.store(*to, value);
            }
            Step::Kernel { kernel, pointers } => {
                let plan = self.b.ins().iconst(POINTER, kernel.plan() as i64);
                let args = [&[plan], &pointers.map(|address| self.pointer(address))[..]].concat();
                call_address(&mut self.b, kernel.entry as usize, &args, None);
            }
            Step::Host { operation, table, pointers } => self.host(*operation, *table, pointers),
            Step::Check { ok, message } => {
                let (ok, next) = (self.read(*ok), self.b.create_block());
                let status = self.b.ins().iconst(types::I32, i64::from(FIRST_CHECK) + *message as i64);
                self.b.ins().brif(ok, next, &[], self.exit, &[status.into()]);
                self.enter(next);
            }
            Step::If { condition, branches } => self.branch(*condition, branches),
            Step::Loop { counter, trips, go, body, cost } => self.repeat(*counter, *trips, *go, body, *cost),
            Step::Call(function) => {
                let callee = self.module.declare_func_in_func(self.defined[*function], self.b.func);
                let call = self.b.ins().call(callee, &[self.workspace, self.table, self.context]);
                self.exit_unless_finished(self.b.inst_results(call)[0]);
            }
        }
    }

    fn exit_unless_finished(&mut self, status: ir::Value) {
        let next = self.b.create_block();
        self.b.ins().brif(status, self.exit, &[status.into()], next, &[]);
        self.enter(next);
    }

    fn host(&mut self, operation: usize, table: Address, pointers: &[Address]) {
        for (entry, &address) in pointers.iter().enumerate() {
            let pointer = self.pointer(address);
            self.store(table.element(DType::I64, entry).into(), pointer);
        }
        let operation = self.b.ins().iconst(POINTER, &raw const self.operations[operation] as i64);
        let args = [self.context, operation, self.pointer(table)];
        let status = call_address(&mut self.b, runtime::call_host as *const () as usize, &args, Some(types::I32));
        self.exit_unless_finished(status[0]);
    }

    fn branch(&mut self, condition: Operand, branches: &[Vec<Step>; 2]) {
        let (condition, [yes, no, after]) = (self.read(condition), [(); 3].map(|()| self.b.create_block()));
        self.b.ins().brif(condition, yes, &[], no, &[]);
        for (block, steps) in [yes, no].into_iter().zip(branches) {
            self.enter(block);
            self.steps(steps);
            self.b.ins().jump(after, &[]);
        }
        self.enter(after);
    }

    fn repeat(&mut self, counter: Reg, trips: Operand, go: Reg, body: &[Step], cost: usize) {
        let [head, trip, poll, after] = [(); 4].map(|()| self.b.create_block());
        self.b.ins().jump(head, &[]);
        self.b.switch_to_block(head);
        let [i, trips, go] = [Operand::Reg(counter), trips, Operand::Reg(go)].map(|operand| self.read(operand));
        let more = self.b.ins().icmp(IntCC::SignedLessThan, i, trips);
        let more = self.b.ins().band(more, go);
        self.b.ins().brif(more, trip, &[], after, &[]);

        self.enter(trip);
        self.steps(body);
        let one = self.b.ins().iconst(types::I64, 1);
        let next = self.b.ins().iadd(i, one);
        self.assign(counter, next);
        let budget = Location::from(Address::in_workspace(0));
        let (left, cost) = (self.load(DType::I64, budget), self.b.ins().iconst(types::I64, cost as i64));
        let spent = self.b.ins().icmp(IntCC::SignedLessThan, left, cost);
        let left = self.b.ins().isub(left, cost);
        self.store(budget, left);
        self.b.ins().brif(spent, poll, &[], head, &[]);

        self.b.set_cold_block(poll);
        self.enter(poll);
        let poller = self.module.declare_func_in_func(self.poller.expect("the program has a loop"), self.b.func);
        self.b.ins().call(poller, &[self.workspace, self.context]);
        let status = self.b.ins().load(types::I32, MemFlagsData::trusted(), self.workspace, poller::STATUS_OFFSET);
        self.b.ins().brif(status, self.exit, &[status.into()], head, &[]);
        self.b.seal_block(head);
        self.enter(after);
    }

    fn dtype(&self, operand: Operand) -> DType {
        match operand {
            Operand::Reg(reg) => self.reg_types[reg.0 as usize],
            Operand::Constant(dtype, _) => dtype,
        }
    }

    fn read(&mut self, operand: Operand) -> ir::Value {
        match operand {
            Operand::Constant(dtype, element) => scalar::constant(&mut self.b, dtype, element),
            Operand::Reg(reg) => match self.slots.get(&reg) {
                Some(&slot) => self.load(self.dtype(operand), slot.into()),
                None => self.b.use_var(self.variables[&reg]),
            },
        }
    }

    fn assign(&mut self, reg: Reg, value: ir::Value) {
        if let Some(&slot) = self.slots.get(&reg) {
            return self.store(slot.into(), value);
        }
        let variable = *self
            .variables
            .entry(reg)
            .or_insert_with(|| self.b.declare_var(machine_type(self.reg_types[reg.0 as usize])));
        self.b.def_var(variable, value);
    }

    fn pointer(&mut self, address: Address) -> ir::Value {
        let base = match address.base {
            Base::Absolute => return self.b.ins().iconst(POINTER, address.offset as i64),
            Base::Workspace => self.workspace,
            Base::Caller(entry) => self.b.ins().load(POINTER, MemFlagsData::trusted(), self.table, 8 * entry as i32),
        };
        if address.offset == 0 {
            return base;
        }
        let offset = self.b.ins().iconst(POINTER, address.offset as i64);
        self.b.ins().iadd(base, offset)
    }

    fn location(&mut self, location: Location) -> ir::Value {
        let start = self.pointer(location.address);
        let Some(shift) = location.shift else { return start };
        let shift = self.read(shift);
        self.b.ins().iadd(start, shift)
    }

    fn load(&mut self, dtype: DType, from: Location) -> ir::Value {
        let address = self.location(from);
        self.b.ins().load(machine_type(dtype), MemFlagsData::trusted(), address, 0)
    }

    fn store(&mut self, to: Location, value: ir::Value) {
        let address = self.location(to);
        self.b.ins().store(MemFlagsData::trusted(), value, address, 0);
    }
}
