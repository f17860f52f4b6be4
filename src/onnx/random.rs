//! Random numbers as a pure function of the seed, the number of the draw, the node and the element.

use super::node::Node;
use crate::jit::{Binary, Builder, DType, Result, Type, Value};

/// SplitMix64's increment and multipliers (Steele, Lea and Flood, 2014; Stafford's variant 13).
const GAMMA: u64 = 0x9E37_79B9_7F4A_7C15;
const ROUNDS: [(u32, u64); 3] = [(30, 0xBF58_476D_1CE4_E5B9), (27, 0x94D0_49BB_1331_11EB), (31, 1)];

fn with(b: &mut Builder, op: Binary, x: Value, bits: u64) -> Result<Value> {
    let bits = b.int(bits as i64);
    b.binary(op, x, bits)
}

/// A logical shift, as an exact division whose copies of the sign are cleared.
fn shift_right(b: &mut Builder, x: Value, bits: u32) -> Result<Value> {
    let high = with(b, Binary::And, x, u64::MAX << bits)?;
    let shifted = with(b, Binary::Div, high, 1 << bits)?;
    with(b, Binary::And, shifted, u64::MAX >> bits)
}

/// The outputs at these positions of the generator that starts from `state`.
fn split_mix(b: &mut Builder, state: Value, positions: Value) -> Result<Value> {
    let steps = with(b, Binary::Mul, positions, GAMMA)?;
    let first = with(b, Binary::Add, state, GAMMA)?;
    let mut x = b.add(first, steps)?;
    for (bits, multiplier) in ROUNDS {
        let shifted = shift_right(b, x, bits)?;
        x = b.binary(Binary::Xor, x, shifted)?;
        x = with(b, Binary::Mul, x, multiplier)?;
    }
    Ok(x)
}

/// The integers up to `count`, from two short tables, so that a huge draw allocates nothing at import.
fn positions(b: &mut Builder, count: usize) -> Result<Value> {
    let width = count.clamp(1, 1 << 14);
    let (rows, columns) = (b.iota_along(2, 0, count.div_ceil(width))?, b.iota(width)?);
    let starts = with(b, Binary::Mul, rows, width as u64)?;
    let grid = b.add(starts, columns)?;
    let all = b.flatten(grid)?;
    b.slice(all, 0, 0, count, 1)
}

impl Node<'_, '_> {
    /// An i64 scalar that differs between seeds, draws, loop trips and calls of this method.
    /// The node's `seed` attribute stands in where the user gave no seed.
    pub fn random_key(&mut self) -> Result<Value> {
        let own_seed = self.maybe::<f64>("seed")?.filter(|_| !self.importer.options.seeded);
        let (input, stream) = self.importer.next_random_stream()?;
        let seed = match own_seed {
            Some(seed) => self.int(seed.to_bits() as i64),
            None => self.element(input, 0)?,
        };
        let parts = [vec![self.int(stream), self.element(input, 1)?], self.importer.trips.clone()].concat();
        parts.into_iter().try_fold(seed, |key, part| split_mix(self, key, part))
    }

    /// Fresh f64 numbers, uniform between 0 and 1 and equal to neither.
    pub fn uniform(&mut self, shape: &[usize]) -> Result<Value> {
        let ty = Type::new(DType::F64, shape);
        self.check_size(&ty)?;
        let (key, positions) = (self.random_key()?, positions(self, ty.size())?);
        let bits = split_mix(self, key, positions)?;
        let mantissa = with(self, Binary::And, bits, (1 << 52) - 1)?;
        let whole = self.convert(mantissa, DType::F64)?;
        let centred = self.binary_with(Binary::Add, whole, 0.5)?;
        let unit = self.binary_with(Binary::Mul, centred, f64::EPSILON)?;
        self.reshape(unit, shape)
    }
}
