use fastrand::Rng;

use crate::jit::kernels::Kernel;
use crate::jit::kernels::element::{read_scalar, write_scalar};
use crate::jit::kernels::kernel::Operands;
use crate::jit::kernels::simd::Isa;
use crate::jit::{DType, Layout, Op, Scalar, Shape, Tensor, Type, interp};

pub const NUMBERS: [DType; 3] = [DType::F64, DType::F32, DType::I64];
pub const DTYPES: [DType; 4] = [DType::F64, DType::F32, DType::I64, DType::Bool];
pub const AWKWARD: [f64; 7] = [0.0, -0.0, 1.0, -1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

/// Runs `case` with a generator for each seed, in each instruction set.
pub fn cases(count: u64, case: impl Fn(&mut Rng)) {
    Isa::each(|| (0..count).for_each(|seed| case(&mut Rng::with_seed(seed))));
}

pub fn pick<T: Copy>(rng: &mut Rng, among: &[T]) -> T {
    among[rng.usize(..among.len())]
}

/// A few short axes, of which one or two may be long enough for several vectors.
pub fn any_shape(rng: &mut Rng, least_rank: usize) -> Shape {
    let mut shape: Shape = (0..rng.usize(least_rank..=4)).map(|_| rng.usize(1..=4)).collect();
    if !shape.is_empty() && rng.u8(..4) > 0 {
        let axis = if rng.bool() { shape.len() - 1 } else { rng.usize(..shape.len()) };
        shape[axis] = rng.usize(1..=70);
        if shape.len() == 2 && rng.bool() {
            shape[1 - axis] = rng.usize(1..=36);
        }
    }
    shape
}

/// Row-major, or else with axes permuted, padded, flipped and, if `repeats`, broadcast or overlapping.
pub fn any_layout(rng: &mut Rng, shape: &[usize], repeats: bool) -> Layout {
    let mut layout = Layout::row_major(shape);
    if rng.u8(..3) == 0 {
        return layout;
    }
    let mut order: Vec<_> = (0..shape.len()).rev().collect();
    if rng.bool() {
        rng.shuffle(&mut order);
    }
    let mut step = 1;
    for axis in order {
        let stride = match rng.u8(..12) {
            0 | 1 if repeats => 0,
            2 if repeats => 1,
            3 => -step,
            4 => 2 * step + 1,
            5 => 2 * step,
            _ => step,
        };
        layout.strides[axis] = stride;
        layout.offset += (-stride).max(0) as usize * (shape[axis] - 1);
        step = step.max(stride.abs() * shape[axis] as isize);
    }
    layout
}

/// Quarters, so that sums are exact in any order. A share `awkward` of floats are zeros, infinities and the like.
pub fn any_tensor(rng: &mut Rng, dtype: DType, shape: &[usize], awkward: f64) -> Tensor {
    let ty = Type::new(dtype, shape);
    let mut element = || match dtype {
        DType::Bool => Scalar::Bool(rng.bool()),
        DType::I64 | DType::Tape => Scalar::Int(rng.i64(-9..=9)),
        _ if rng.f64() < awkward => Scalar::Float(pick(rng, &AWKWARD)),
        _ => Scalar::Float(f64::from(rng.i32(-12..=12)) / 4.0),
    };
    Tensor::collect(&ty, (0..ty.size()).map(|_| element()))
}

/// A tensor as it lies in memory.
#[derive(Clone)]
pub struct Strided {
    pub storage: Tensor,
    pub layout: Layout,
}

impl Strided {
    pub fn any(rng: &mut Rng, dtype: DType, layout: Layout, awkward: f64) -> Self {
        let size = layout.positions().max().unwrap() + 1;
        Self { storage: any_tensor(rng, dtype, &[size], awkward), layout }
    }

    pub fn row_major(tensor: &Tensor) -> Self {
        Self { storage: tensor.clone(), layout: Layout::row_major(tensor.shape()) }
    }

    /// Filled with a value that no test expects.
    pub fn blank(ty: &Type) -> Self {
        Self::row_major(&Tensor::filled(ty, Scalar::Float(-77.125)))
    }

    pub fn seen(&self) -> Tensor {
        self.storage.viewed(&self.layout)
    }
}

/// Bytes between guards, which read as NaN and show any write.
struct Guarded {
    bytes: Vec<u8>,
    start: usize,
    length: usize,
}

impl Guarded {
    fn new(length: usize, misalignment: usize) -> Self {
        let bytes = vec![0xff; length + 512];
        Self { start: bytes.as_ptr().align_offset(64) + 128 + misalignment, bytes, length }
    }

    fn holding(tensor: &Tensor) -> Self {
        let width = tensor.dtype().bytes();
        let mut memory = Self::new(tensor.ty().bytes(), tensor.size() % 5 * width);
        // SAFETY: there is room for every element.
        tensor.iter().enumerate().for_each(|(i, x)| unsafe { write_scalar(tensor.dtype(), memory.at(i * width), x) });
        memory
    }

    fn at(&mut self, byte: usize) -> *mut u8 {
        self.bytes.as_mut_ptr().wrapping_add(self.start + byte)
    }

    fn assert_intact(&self) {
        let mut guards = self.bytes[..self.start].iter().chain(&self.bytes[self.start + self.length..]);
        assert!(guards.all(|&byte| byte == 0xff), "a kernel wrote out of bounds");
    }
}

pub enum Arg<'a> {
    Unused,
    Out,
    At(&'a Strided),
}

/// The storage of `out` after the call.
pub fn run(kernel: &Kernel, out: &Strided, args: &[Arg<'_>]) -> Tensor {
    let place = |operand: &Strided| {
        let mut memory = Guarded::holding(&operand.storage);
        (memory.at(operand.layout.offset * operand.storage.dtype().bytes()), memory)
    };
    let ((start, mut written), mut scratch) = (place(out), Guarded::new(kernel.scratch_bytes, 0));
    let mut operands = Operands { out: start, args: [std::ptr::null(); 3], scratch: scratch.at(0) };
    let mut alive = Vec::new();
    for (pointer, arg) in operands.args.iter_mut().zip(args) {
        match arg {
            Arg::Unused => {}
            Arg::Out => *pointer = start,
            Arg::At(operand) => {
                alive.push(place(operand));
                *pointer = alive[alive.len() - 1].0;
            }
        }
    }
    // SAFETY: the operands lie as the kernel was told.
    unsafe { kernel.run(operands) };
    written.assert_intact();
    scratch.assert_intact();
    let ty = out.storage.ty();
    // SAFETY: the memory was made for this type.
    Tensor::collect(ty, (0..ty.size()).map(|i| unsafe { read_scalar(ty.dtype, written.at(i * ty.dtype.bytes())) }))
}

pub fn reference(op: &Op, args: &[Tensor]) -> Tensor {
    let types = op.result_types(&args.iter().map(Tensor::ty).collect::<Vec<_>>()).unwrap();
    interp::evaluate(op, args, &types).unwrap().remove(0)
}

/// Runs a kernel that fills a new tensor, and compares it with the interpreter's `op`.
pub fn check(kernel: &Kernel, op: &Op, args: &[Strided], ulps: f64) {
    let expected = reference(op, &args.iter().map(Strided::seen).collect::<Vec<_>>());
    let got = run(kernel, &Strided::blank(expected.ty()), &args.iter().map(Arg::At).collect::<Vec<_>>());
    let layouts: Vec<_> = args.iter().map(|arg| (arg.storage.dtype(), &arg.layout)).collect();
    assert_close(&got, &expected, ulps, &(op, layouts));
}

/// How many steps of `dtype` lie between two numbers; infinite if only one is finite or NaN.
pub fn ulps_apart(dtype: DType, got: f64, expected: f64) -> f64 {
    if got == expected || (got.is_nan() && expected.is_nan()) {
        return 0.0;
    }
    let step = match dtype {
        DType::F32 => f64::from((expected as f32).abs() - (expected as f32).abs().next_down()),
        _ => expected.abs() - expected.abs().next_down(),
    };
    if got.is_finite() && expected.is_finite() { (got - expected).abs() / step } else { f64::INFINITY }
}

pub fn assert_close(got: &Tensor, expected: &Tensor, ulps: f64, case: &dyn std::fmt::Debug) {
    assert_eq!(got.size(), expected.size());
    for (at, pair) in got.iter().zip(expected.iter()).enumerate() {
        let close = match pair {
            (Scalar::Float(x), Scalar::Float(y)) => ulps_apart(expected.dtype(), x, y) <= ulps,
            (x, y) => x == y,
        };
        assert!(close, "element {at} is {:?}, not {:?}, in {case:?} on {:?}", pair.0, pair.1, Isa::current());
    }
}
