//! Plans the operations that have one result.

use super::places::{INLINE_ELEMENTS, Place, Source};
use super::{Input, Planner};
use crate::jit::codegen::memory::Buffer;
use crate::jit::codegen::steps::{Address, Location, Operand, Step};
use crate::jit::{Binary, Combine, DType, Elementwise, Layout, Op, Reduction, Scalar, Type, kernels};

/// More scalars than this are stored at once, rather than held in registers until a kernel wants them.
const HELD_SCALARS: usize = 32;

impl Planner {
    pub(super) fn operation(&mut self, op: &Op, inputs: &[Input], ty: &Type, target: Option<Buffer>) -> Place {
        let buffer = match op {
            Op::Const(tensor) => return Place::Tensor(Source::Constant(tensor.clone()), Layout::row_major(&ty.shape)),
            Op::View(layout) => return self.viewed(&inputs[0], layout),
            Op::Guard(message) => {
                let ok = self.scalar(&inputs[1], 0);
                self.push(Step::Check { ok, message: self.plan.messages.len() });
                self.plan.messages.push(message.to_string());
                self.retain(&inputs[0].place);
                return inputs[0].place.clone();
            }
            Op::Pack(_) => {
                let place = Place::Scalars(inputs.iter().map(|input| self.scalar(input, 0)).collect());
                if inputs.len() <= HELD_SCALARS {
                    return place;
                }
                self.duplicate(&Input { place, ty: ty.clone(), dying: true }, target)
            }
            Op::Map(op) if ty.rank() == 0 => {
                let args: Vec<_> = inputs.iter().map(|input| self.scalar(input, 0)).collect();
                return Place::Scalars([self.compute(*op, &args, ty.dtype)].into());
            }
            Op::Map(op) => self.map(*op, inputs, ty, target),
            Op::Gather if inputs[1].ty.size() == 1 && ty.size() <= INLINE_ELEMENTS => {
                let start = self.contiguous(&inputs[0]);
                let row = self.row(start, &inputs[0].ty, &inputs[1]);
                return Place::Scalars(row.into_iter().map(|from| self.load(ty.dtype, from)).collect());
            }
            Op::Concat { axis } => self.concat(*axis, inputs, ty, target),
            Op::Spread(layout) => self.spread(layout, &inputs[0], &inputs[1], target),
            Op::Scatter(how) => self.scatter(*how, inputs, target),
            _ => self.kernel(op, inputs, ty, target),
        };
        Place::whole(buffer, &ty.shape)
    }

    fn compute(&mut self, op: Elementwise, args: &[Operand], dtype: DType) -> Operand {
        let out = self.reg(dtype);
        self.push(Step::Compute { out, op, args: args.into() });
        Operand::Reg(out)
    }

    fn map(&mut self, op: Elementwise, inputs: &[Input], ty: &Type, target: Option<Buffer>) -> Buffer {
        let (sources, args): (Vec<_>, Vec<_>) = (inputs.iter())
            .map(|input| {
                let (address, layout) = self.in_memory(input);
                (address, (input.ty.dtype, layout))
            })
            .unzip();
        let out = self.output(ty, target, inputs);
        self.call(kernels::map(op, &args), &[&[self.memory.address(out)], &sources[..]].concat(), ty.size());
        out
    }

    fn concat(&mut self, axis: usize, parts: &[Input], ty: &Type, target: Option<Buffer>) -> Buffer {
        let (out, mut window) = (self.fresh(ty, target), Layout::row_major(&ty.shape));
        for part in parts {
            window.shape[axis] = part.ty.shape[axis];
            self.write(part, self.memory.address(out), &window);
            window.offset += window.shape[axis] * window.strides[axis] as usize;
        }
        out
    }

    fn spread(&mut self, layout: &Layout, base: &Input, x: &Input, target: Option<Buffer>) -> Buffer {
        let (out, dtype) = (self.owned(base, target), base.ty.dtype);
        let start = self.memory.address(out);
        if x.ty.size() <= INLINE_ELEMENTS {
            let locations = layout.positions().map(|at| start.element(dtype, at).into()).collect();
            self.update(locations, x, Combine::With(Reduction::Sum));
        } else {
            let (source, from) = self.in_memory(x);
            self.call(
                kernels::accumulate(dtype, layout, &from),
                &[start.element(dtype, layout.offset), source],
                x.ty.size(),
            );
        }
        out
    }

    fn scatter(&mut self, how: Combine, inputs: &[Input], target: Option<Buffer>) -> Buffer {
        let [data, indices, updates] = inputs else { unreachable!("a scatter has three operands") };
        let out = self.owned(data, target);
        let start = self.memory.address(out);
        let by_scalars = updates.ty.size() <= INLINE_ELEMENTS || matches!(updates.place, Place::Scalars(_));
        if indices.ty.size() == 1 && by_scalars {
            let row = self.row(start, &data.ty, indices);
            self.update(row, updates, how);
        } else {
            let (rows, pointers) = (data.ty.shape[0], [start, self.contiguous(indices), self.contiguous(updates)]);
            let kernel = kernels::scatter(how, data.ty.dtype, rows, data.ty.size() / rows, indices.ty.size());
            self.call(kernel, &pointers, updates.ty.size());
        }
        out
    }

    /// Where the elements of the row at one run-time index are. The index is clamped.
    fn row(&mut self, start: Address, data: &Type, index: &Input) -> Vec<Location> {
        let width = data.size() / data.shape[0];
        let stride = width * data.dtype.bytes();
        let mut shift = self.scalar(index, 0);
        for (op, number) in [(Binary::Max, 0), (Binary::Min, data.shape[0] - 1), (Binary::Mul, stride)] {
            let number = Operand::Constant(DType::I64, Scalar::Int(number as i64));
            shift = self.compute(Elementwise::Binary(op), &[shift, number], DType::I64);
        }
        (0..width).map(|column| Location { address: start.element(data.dtype, column), shift: Some(shift) }).collect()
    }

    fn update(&mut self, locations: Vec<Location>, updates: &Input, how: Combine) {
        for (flat, to) in locations.into_iter().enumerate() {
            let mut from = self.scalar(updates, flat);
            if let Combine::With(kind) = how {
                let (op, old): (Binary, _) = (kind.binary(), self.load(updates.ty.dtype, to));
                from = self.compute(Elementwise::Binary(op), &[old, from], updates.ty.dtype);
            }
            self.push(Step::Store { to, from });
        }
    }

    /// The operations that are always one kernel writing a new tensor.
    fn kernel(&mut self, op: &Op, inputs: &[Input], ty: &Type, target: Option<Buffer>) -> Buffer {
        let (out, x) = (self.fresh(ty, target), &inputs[0].ty);
        let mut pointers = vec![self.memory.address(out)];
        if let Op::Reduce { kind, axis } = *op {
            let (source, layout) = self.in_memory(&inputs[0]);
            self.call(kernels::reduce(kind, axis, x.dtype, &layout), &[pointers[0], source], x.size());
            return out;
        }
        pointers.extend(inputs.iter().map(|input| self.contiguous(input)));
        let (kernel, work) = match *op {
            Op::CumSum { axis, reverse } => (kernels::cumsum(axis, reverse, x), x.size()),
            Op::ArgSort { descending } => (kernels::argsort(descending, x), 16 * x.size()),
            Op::Solve => (kernels::solve(ty.shape[0], ty.shape[1]), ty.shape[0] * (x.size() + ty.size())),
            Op::Gather => (kernels::gather(x.dtype, x.shape[0], x.size() / x.shape[0], inputs[1].ty.size()), ty.size()),
            _ => unreachable!("`{op}` is planned elsewhere"),
        };
        self.call(kernel, &pointers, work);
        out
    }
}
