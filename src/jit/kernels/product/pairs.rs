//! Two float32 weights in one 64-bit word, from which integer instructions make float64 numbers.
//!
//! Intel's 512-bit conversion costs twice as much as the multiplication that it feeds. Here one shift gives the first
//! weight, and a shift and a mask the second, which makes large layers 1.4 times as fast. The low 35 bits are the top
//! of the first as a float64. The other 29 are the second's sign, five bits of exponent and its fraction, so it must
//! lie between 2⁻³¹ and 2 once the matrix has been divided by a power of two, its unit.

use crate::jit::kernels::simd::Vector;

const FIRST_SHIFT: u32 = 29;
const SECOND_SHIFT: u32 = 6;
const SECOND_BITS: u64 = 0x81ff_ffff_e000_0000;
const SECOND_EXPONENT: u64 = 0x3e0 << 52;
const SMALLEST_SECOND: f64 = f64::from_bits(SECOND_EXPONENT);

/// `None` if some of `seconds` cannot be held exactly.
pub fn unit<'a>(seconds: impl Iterator<Item = &'a [f32]>) -> Option<f64> {
    let (mut least, mut most) = (u32::MAX, 1f32.to_bits());
    for run in seconds {
        for size in run.iter().map(|x| x.abs().to_bits()) {
            (least, most) = (least.min(size), most.max(size));
        }
    }
    let unit = f64::from(f32::from_bits(most & f32::INFINITY.to_bits()));
    (unit.is_finite() && f64::from(f32::from_bits(least)) >= SMALLEST_SECOND * unit).then_some(unit)
}

/// Both have been divided by the unit.
pub fn joined(first: f64, second: f64) -> u64 {
    let (second, sign) = (second.to_bits() & SECOND_BITS, 1 << 63);
    first.to_bits() >> FIRST_SHIFT | second << SECOND_SHIFT & !sign | second & sign
}

#[inline(always)]
pub fn weights<V: Vector>(words: V, second: bool) -> V {
    if second {
        words.shifted_right_signed(SECOND_SHIFT) & V::splat(f64::from_bits(SECOND_BITS)) | V::splat(SMALLEST_SECOND)
    } else {
        words.shifted_left(FIRST_SHIFT)
    }
}

pub fn weight(word: u64, second: bool) -> f64 {
    let signed = (word.cast_signed() >> SECOND_SHIFT).cast_unsigned();
    f64::from_bits(if second { signed & SECOND_BITS | SECOND_EXPONENT } else { word << FIRST_SHIFT })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_come_back_exactly() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..5000 {
            let first = f32::from_bits(rng.u32(..));
            let seconds = [(); 2].map(|()| (rng.f32() - 0.5) * 2f32.powi(rng.i32(-35..12)));
            let Some(unit) = unit([&seconds[..]].into_iter()).filter(|_| !first.is_nan()) else { continue };
            let word = joined(f64::from(first) / unit, f64::from(seconds[0]) / unit);
            assert_eq!([false, true].map(|second| weight(word, second) * unit), [first, seconds[0]].map(f64::from));
        }
    }

    #[test]
    fn only_a_narrow_range_has_a_unit() {
        let unit_of = |seconds: [f32; 2]| unit([&seconds[..]].into_iter());
        assert_eq!(unit_of([1.5, -2f32.powi(-31)]), Some(1.0));
        assert_eq!(unit_of([-9.0, 0.1]), Some(8.0));
        for unfit in [0.0, 2f32.powi(-32), 1e10, f32::INFINITY, f32::NAN] {
            assert_eq!(unit_of([0.5, unfit]), None);
        }
    }
}
