//! Plans matrix products, with what `fusion` grouped them with.

use rustc_hash::FxHashSet;

use super::places::{Place, Source};
use super::{Input, Planner};
use crate::jit::codegen::memory::Buffer;
use crate::jit::codegen::steps::Address;
use crate::jit::kernels::{self, Factor, Product};
use crate::jit::{Function, Layout, Op, Shape, Type, Unary};

fn product_shape(inputs: &[Input]) -> Shape {
    let mut shape = inputs[0].ty.shape.clone();
    shape.pop();
    shape.extend(inputs[1].ty.shape.last().copied());
    shape
}

/// The elements of the constant matrices in a function and its bodies, once for each view of them.
pub fn all_weights(function: &Function) -> usize {
    let mut is_constant = vec![false; function.types().len()];
    let (mut factors, mut nested) = (FxHashSet::default(), 0);
    for inst in function.insts() {
        match inst.op {
            Op::Const(_) => is_constant[inst.results[0].index()] = true,
            Op::View(_) => is_constant[inst.results[0].index()] = is_constant[inst.args[0].index()],
            Op::MatMul { .. } => factors.extend(inst.args.iter().filter(|arg| is_constant[arg.index()])),
            _ => nested += inst.op.bodies().iter().map(all_weights).sum::<usize>(),
        }
    }
    nested + factors.into_iter().map(|&factor| function.ty(factor).size()).sum::<usize>()
}

impl Planner {
    pub(super) fn product(
        &mut self,
        scaled: bool,
        activation: Option<Unary>,
        inputs: &[Input],
        ty: &Type,
        target: Option<Buffer>,
    ) -> Place {
        let out = self.output(ty, target, &inputs[2..]);
        let addend = inputs.get(2).map(|addend| {
            let ty = Type::new(ty.dtype, &product_shape(inputs));
            let reshaped = Input { place: self.viewed(addend, &Layout::row_major(&ty.shape)), ty, dying: false };
            self.temporaries.extend(reshaped.place.buffer());
            self.factor(&reshaped)
        });
        self.multiply(scaled, activation, inputs, addend, self.memory.address(out));
        Place::whole(out, &ty.shape)
    }

    pub(super) fn product_into(
        &mut self,
        scaled: bool,
        offset: usize,
        inputs: &[Input],
        target: Option<Buffer>,
    ) -> Place {
        let (base, out) = (&inputs[2].ty, self.owned(&inputs[2], target));
        let run = self.memory.address(out).element(base.dtype, offset);
        self.multiply(
            scaled,
            None,
            inputs,
            Some((Factor::Memory(Layout::row_major(&product_shape(inputs))), run)),
            run,
        );
        Place::whole(out, &base.shape)
    }

    fn multiply(
        &mut self,
        scaled: bool,
        activation: Option<Unary>,
        inputs: &[Input],
        addend: Option<(Factor, Address)>,
        out: Address,
    ) {
        let ((a, left), (b, right)) = (self.factor(&inputs[0]), self.factor(&inputs[1]));
        let (addend, added) = addend.unzip();
        let work = inputs[0].ty.size() * inputs[1].ty.shape.last().unwrap_or(&1);
        let product =
            Product { dtype: inputs[0].ty.dtype, a, b, scaled, addend, activation, all_weights: self.all_weights };
        self.call(kernels::product(product), &[out, left, right, added.unwrap_or(Address::NULL)], work);
    }

    fn factor(&mut self, input: &Input) -> (Factor, Address) {
        if let Place::Tensor(Source::Constant(tensor), layout) = &input.place {
            return (Factor::Constant(tensor.clone(), layout.clone()), Address::NULL);
        }
        let (address, layout) = self.in_memory(input);
        (Factor::Memory(layout), address)
    }
}
