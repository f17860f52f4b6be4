//! The growable stack that reverse mode saves to. It is emptied at the start of each call.
//!
//! A tape is twice the position just after the start of its newest record, or 0 if empty. An odd tape
//! is a sum: its record is two tapes, whose records are added when it is popped.

use crate::jit::codegen::runtime::out_of_memory;
use crate::jit::{DType, Fault, Type};

#[derive(Default)]
pub struct Tapes {
    words: Vec<u64>,
}

fn words(ty: &Type) -> usize {
    ty.bytes().div_ceil(8)
}

impl Tapes {
    pub fn clear(&mut self) {
        self.words.clear();
    }

    /// The start of a new record of zeros.
    fn open(&mut self, length: usize) -> Result<usize, Fault> {
        let start = self.words.len();
        self.words.try_reserve(length).map_err(|_| out_of_memory(8 * (start + length)))?;
        self.words.resize(start + length, 0);
        Ok(start)
    }

    /// # Safety
    /// Each pointer is the address of a row-major tensor of its type.
    pub unsafe fn push(&mut self, values: &[*mut u8], types: &[Type]) -> Result<u64, Fault> {
        let start = self.open(types.iter().map(words).sum())?;
        let mut at = start;
        for (&value, ty) in values.iter().zip(types) {
            // SAFETY: the record has `words(ty)` words for this value.
            unsafe { self.words[at..].as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(value, ty.bytes()) };
            at += words(ty);
        }
        Ok(2 * (start as u64 + 1))
    }

    /// # Safety
    /// Each pointer is the address of room for a tensor of its type.
    pub unsafe fn pop(&mut self, tape: u64, values: &[*mut u8], types: &[Type]) -> Result<(), Fault> {
        let mut at = self.record(tape, types)?;
        for (&value, ty) in values.iter().zip(types) {
            // SAFETY: the slice has been checked to hold at least `ty.bytes()` bytes.
            unsafe { value.copy_from_nonoverlapping(self.words[at..at + words(ty)].as_ptr().cast(), ty.bytes()) };
            at += words(ty);
        }
        Ok(())
    }

    pub fn sum(&mut self, a: u64, b: u64) -> Result<u64, Fault> {
        if a == 0 || b == 0 {
            return Ok(a + b);
        }
        let start = self.open(2)?;
        self.words[start..].copy_from_slice(&[a, b]);
        Ok(2 * (start as u64 + 1) + 1)
    }

    /// The start of a tape's newest record, which is written first if the tape is empty or a sum.
    fn record(&mut self, tape: u64, types: &[Type]) -> Result<usize, Fault> {
        let length = || types.iter().map(words).sum();
        let Some(start) = (tape as usize / 2).checked_sub(1) else { return self.open(length()) };
        if tape.is_multiple_of(2) {
            return Ok(start);
        }
        let (a, b) = (self.record(self.words[start], types)?, self.record(self.words[start + 1], types)?);
        let total = self.open(length())?;
        for (at, dtype) in types.iter().flat_map(|ty| std::iter::repeat_n(ty.dtype, words(ty))).enumerate() {
            let (a, b) = (self.words[a + at], self.words[b + at]);
            let half = |shift: u32| {
                u64::from((f32::from_bits((a >> shift) as u32) + f32::from_bits((b >> shift) as u32)).to_bits())
                    << shift
            };
            self.words[total + at] = match dtype {
                DType::F64 => (f64::from_bits(a) + f64::from_bits(b)).to_bits(),
                DType::F32 => half(0) | half(32),
                _ => self.sum(a, b)?,
            };
        }
        Ok(total)
    }
}
