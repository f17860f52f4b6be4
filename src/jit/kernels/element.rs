//! The number types, for loops that take one element at a time.

use crate::jit::{Binary, DType, Scalar, math};

pub trait Number: Copy + PartialOrd + Send + Sync + 'static {
    /// Integers saturate.
    fn from_f64(x: f64) -> Self;

    /// Sums and products are spelled out, since the compiler will not inline all of `math::binary`.
    fn combine(self, op: Binary, other: Self) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

impl Number for f64 {
    #[inline(always)]
    fn from_f64(x: f64) -> Self {
        x
    }

    #[inline(always)]
    fn combine(self, op: Binary, other: Self) -> Self {
        match op {
            Binary::Add => self + other,
            Binary::Mul => self * other,
            _ => math::binary(op, self, other),
        }
    }
}

impl Number for f32 {
    #[inline(always)]
    fn from_f64(x: f64) -> Self {
        x as f32
    }

    #[inline(always)]
    fn combine(self, op: Binary, other: Self) -> Self {
        match op {
            Binary::Add => self + other,
            Binary::Mul => self * other,
            _ => math::binary(op, self.into(), other.into()) as f32,
        }
    }
}

impl Number for i64 {
    #[inline(always)]
    fn from_f64(x: f64) -> Self {
        x as i64
    }

    #[inline(always)]
    fn combine(self, op: Binary, other: Self) -> Self {
        math::binary_int(op, self, other)
    }
}

/// Calls a generic function with the Rust type of a number `DType`.
macro_rules! for_number {
    ($dtype:expr, $function:ident($($arg:expr),*)) => {
        match $dtype {
            $crate::jit::DType::F64 => $function::<f64>($($arg),*),
            $crate::jit::DType::F32 => $function::<f32>($($arg),*),
            _ => $function::<i64>($($arg),*),
        }
    };
}

/// Calls a generic function with an integer type as wide as a `DType`.
macro_rules! for_width {
    ($dtype:expr, $function:ident($($arg:expr),*)) => {
        match $dtype.bytes() {
            8 => $function::<u64>($($arg),*),
            4 => $function::<u32>($($arg),*),
            _ => $function::<u8>($($arg),*),
        }
    };
}

pub(super) use {for_number, for_width};

#[inline(always)]
pub unsafe fn read<T>(from: *const u8) -> T {
    from.cast::<T>().read()
}

#[inline(always)]
pub unsafe fn write<T>(to: *mut u8, value: T) {
    to.cast::<T>().write(value)
}

#[inline]
pub unsafe fn read_scalar(dtype: DType, from: *const u8) -> Scalar {
    match dtype {
        DType::F64 => Scalar::Float(read(from)),
        DType::F32 => Scalar::Float(read::<f32>(from).into()),
        DType::I64 | DType::Tape => Scalar::Int(read(from)),
        DType::Bool => Scalar::Bool(*from != 0),
    }
}

/// Converts as `Elementwise::Convert` does.
#[inline]
pub unsafe fn write_scalar(dtype: DType, to: *mut u8, value: Scalar) {
    match (dtype, value) {
        (DType::F64, _) => write(to, value.float()),
        (DType::F32, Scalar::Int(i)) => write(to, i as f32),
        (DType::F32, _) => write(to, value.float() as f32),
        (DType::I64 | DType::Tape, _) => write(to, value.int()),
        (DType::Bool, _) => write(to, value.bool()),
    }
}
