//! Lowers an optimised function to steps, in one walk that also plans its memory.
//!
//! Each live value counts as a user of the buffer that it lies in. An operation writes over an
//! operand of which it is the last user, and a function's result is computed straight into its
//! destination when nothing lives there. That is what makes array updates in loops cost no copy.

mod operations;
mod places;
mod products;
mod regions;

use rustc_hash::FxHashMap;

use self::places::{Destination, Place, Source};
use super::fusion::{self, Kind, Node};
use super::host::HostOperation;
use super::memory::{Buffer, Memory};
use super::steps::{Address, Base, Operand, Reg, Step};
use crate::jit::{DType, Function, Layout, Op, Result, Tensor, Type, Value};

/// Everything that native code is made from or refers to.
pub struct Plan {
    pub steps: Vec<Step>,
    pub reg_types: Vec<DType>,
    pub workspace_bytes: usize,
    pub messages: Vec<String>,
    pub operations: Vec<HostOperation>,
    /// The constants that steps hold the addresses of.
    pub constants: Vec<Tensor>,
    /// Roughly the element operations of one call, counting one trip of each loop.
    pub cost: usize,
}

struct Planner {
    plan: Plan,
    memory: Memory,
    stored: FxHashMap<Tensor, Buffer>,
    /// Buffers that the node being planned uses, released when it is done.
    temporaries: Vec<Buffer>,
    all_weights: usize,
}

/// An operand of the node being planned.
#[derive(Clone)]
struct Input {
    place: Place,
    ty: Type,
    /// Whether this is the value's last use.
    dying: bool,
}

/// The first `updated` parameters lie in the buffers of the first results.
pub fn plan(function: &Function, updated: usize) -> Result<Plan> {
    let plan = Plan {
        steps: Vec::new(),
        reg_types: Vec::new(),
        workspace_bytes: 0,
        messages: Vec::new(),
        operations: Vec::new(),
        constants: Vec::new(),
        cost: 0,
    };
    let mut planner = Planner {
        plan,
        memory: Memory::new(),
        stored: FxHashMap::default(),
        temporaries: Vec::new(),
        all_weights: products::all_weights(function),
    };
    let (params, results) = (function.param_types(), function.result_types());
    let given = params.len() - updated;
    let buffers: Vec<_> = (params[updated..].iter().chain(&results).zip(0..))
        .map(|(ty, entry)| {
            planner.memory.at(Address { base: Base::Caller(entry), offset: 0 }, ty.bytes(), entry as usize >= given)
        })
        .collect();
    let (arguments, outputs) = buffers.split_at(given);
    let places = (outputs[..updated].iter().chain(arguments).zip(params))
        .map(|(&buffer, ty)| {
            planner.memory.retain(buffer);
            planner.settled(Place::whole(buffer, &ty.shape), ty)
        })
        .collect();
    let destinations: Vec<_> = outputs.iter().map(|&buffer| Destination::Buffer(buffer)).collect();
    planner.function(function, places, &destinations)?;
    planner.plan.workspace_bytes = planner.memory.bytes();
    Ok(planner.plan)
}

impl Planner {
    /// Takes over one use of each argument's buffer, and leaves the results in the destinations.
    fn function(&mut self, function: &Function, args: Vec<Place>, destinations: &[Destination]) -> Result<()> {
        let nodes = fusion::nodes(function);
        let mut uses = vec![0u32; function.types().len()];
        nodes.iter().flat_map(|node| &node.args).chain(function.results()).for_each(|value| uses[value.index()] += 1);
        let targets = targets(function, &nodes, destinations);
        let mut places: Vec<Option<Place>> = vec![None; uses.len()];
        for (param, place) in args.into_iter().enumerate() {
            if uses[param] > 0 { places[param] = Some(place) } else { self.release(&place) }
        }
        for node in &nodes {
            let inputs: Vec<_> =
                node.args.iter().map(|&arg| self.input(function, arg, &mut uses, &mut places)).collect();
            let types: Vec<_> = node.results.iter().map(|&result| function.ty(result)).collect();
            let wanted: Vec<_> = node.results.iter().map(|result| targets.get(result).copied()).collect();
            let results = self.node(node.kind, &inputs, &types, &wanted)?;
            for ((result, place), ty) in node.results.iter().zip(results).zip(types) {
                if uses[result.index()] > 0 {
                    places[result.index()] = Some(self.settled(place, ty))
                } else {
                    self.release(&place)
                }
            }
            self.release_temporaries();
        }
        let results =
            function.results().iter().map(|&result| self.input(function, result, &mut uses, &mut places)).collect();
        self.deliver(results, destinations);
        Ok(())
    }

    /// Each input holds one use of its buffer: the value's own if it is dying.
    fn input(&mut self, function: &Function, value: Value, uses: &mut [u32], places: &mut [Option<Place>]) -> Input {
        uses[value.index()] -= 1;
        let (dying, slot) = (uses[value.index()] == 0, &mut places[value.index()]);
        let place = if dying { slot.take() } else { slot.clone() }.expect("values are defined before their uses");
        if !dying {
            self.retain(&place);
        }
        Input { place, ty: function.ty(value).clone(), dying }
    }

    /// Gives up the inputs' uses. Each result comes with one.
    fn node(
        &mut self,
        kind: Kind<'_>,
        inputs: &[Input],
        types: &[&Type],
        targets: &[Option<Buffer>],
    ) -> Result<Vec<Place>> {
        let results = match kind {
            Kind::Plain(op) if HostOperation::runs(op) => self.host(op, inputs, types)?,
            Kind::Plain(Op::If { branches, .. }) => return self.branch(branches, inputs, targets),
            Kind::Plain(Op::Loop { body, .. }) => return self.repeat(body, inputs, targets),
            Kind::Plain(op) => vec![self.operation(op, inputs, types[0], targets[0])],
            Kind::Product { scaled, activation } => {
                vec![self.product(scaled, activation, inputs, types[0], targets[0])]
            }
            Kind::ProductInto { scaled, offset } => vec![self.product_into(scaled, offset, inputs, targets[0])],
        };
        inputs.iter().for_each(|input| self.release(&input.place));
        Ok(results)
    }

    fn push(&mut self, step: Step) {
        self.plan.cost += 1;
        self.plan.steps.push(step);
    }

    fn reg(&mut self, dtype: DType) -> Reg {
        self.plan.reg_types.push(dtype);
        Reg(self.plan.reg_types.len() as u32 - 1)
    }

    /// A new register with this value.
    fn copied(&mut self, dtype: DType, from: Operand) -> Reg {
        let out = self.reg(dtype);
        self.push(Step::Move { out, from });
        out
    }

    /// Writes the results to the destinations as if all at once, though some may lie in other destinations.
    fn deliver(&mut self, results: Vec<Input>, destinations: &[Destination]) {
        let overwritten: rustc_hash::FxHashSet<_> = destinations.iter().copied().collect();
        let mut pending = Vec::new();
        for (mut result, &destination) in results.into_iter().zip(destinations) {
            result.place = match result.place {
                Place::Scalars(scalars) => {
                    let keep = |&scalar| match scalar {
                        Operand::Reg(reg) if overwritten.contains(&Destination::Reg(reg)) => {
                            Operand::Reg(self.copied(result.ty.dtype, scalar))
                        }
                        _ => scalar,
                    };
                    Place::Scalars(scalars.iter().map(keep).collect())
                }
                Place::Tensor(Source::Buffer(buffer), ref layout)
                    if overwritten.contains(&Destination::Buffer(buffer)) =>
                {
                    let in_place = destination == Destination::Buffer(buffer) && layout.is_contiguous();
                    let copy = (!in_place).then(|| self.duplicate(&result, None));
                    self.memory.release(buffer);
                    let Some(copy) = copy else { continue };
                    Place::whole(copy, &result.ty.shape)
                }
                place => place,
            };
            pending.push((result, destination));
        }
        for (result, destination) in pending {
            match destination {
                Destination::Reg(out) => {
                    let from = self.scalar(&result, 0);
                    self.push(Step::Move { out, from });
                }
                Destination::Buffer(buffer) => {
                    self.write(&result, self.memory.address(buffer), &Layout::row_major(&result.ty.shape))
                }
            }
            self.release(&result.place);
        }
        self.release_temporaries();
    }
}

/// For each value on the way to a result, the buffer that the result must end up in.
fn targets(function: &Function, nodes: &[Node<'_>], destinations: &[Destination]) -> FxHashMap<Value, Buffer> {
    let mut targets = FxHashMap::default();
    for (&result, destination) in function.results().iter().zip(destinations) {
        if let Destination::Buffer(buffer) = *destination {
            targets.entry(result).or_insert(buffer);
        }
    }
    for node in nodes.iter().rev() {
        for (position, result) in node.results.iter().enumerate() {
            if let (Some(&buffer), Some(source)) =
                (targets.get(result), regions::updated_operand(function, node, position))
            {
                targets.entry(source).or_insert(buffer);
            }
        }
    }
    targets
}
