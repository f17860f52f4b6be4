use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4};

use super::coefficients::{ATAN, COS, SIN};
use super::{ByWidth, ROUNDER, constant, polynomial};
use crate::jit::kernels::element::Number;
use crate::jit::kernels::simd::{Vector, WIDEST};

/// π/2 in parts. All but the last are short, so that their products with a count of quadrants are exact.
const QUADRANT: ByWidth<&[f64]> = ByWidth {
    double: &[1.5707963267923333, 2.5633441515839558e-12, 1.0562999066987428e-23],
    single: &[1.57080078125, -4.454515874385834e-06, 6.077272018956137e-11, -1.7151245100058819e-15],
};

#[inline(always)]
pub fn sin<V: Vector>(x: V) -> V {
    with_far_lanes(x, advanced_sine(x.abs(), 0.0) ^ x.sign_bit(), f64::sin)
}

#[inline(always)]
pub fn cos<V: Vector>(x: V) -> V {
    with_far_lanes(x, advanced_sine(x.abs(), 1.0), f64::cos)
}

/// `sin(x + quadrants·π/2)`.
#[inline(always)]
fn advanced_sine<V: Vector>(x: V, quadrants: f64) -> V {
    let (rounder, one) = (V::splat(ROUNDER.of::<V>() + quadrants), V::splat(1.0));
    let quadrant = x.mul_add(V::splat(FRAC_2_PI), rounder);
    let mut r = x;
    for &part in QUADRANT.of::<V>() {
        r = (quadrant - rounder).mul_add(V::splat(-part), r);
    }
    let square = r * r;
    let (sine, cosine) = (polynomial(square, SIN).mul_add(square * r, r), polynomial(square, COS).mul_add(square, one));
    let top = 8 * size_of::<V::Element>() as u32 - 1;
    let odd = (quadrant.shifted_left(top) | one).lt(one);
    V::select(odd, cosine, sine) ^ quadrant.shifted_left(top - 1).sign_bit()
}

/// Leaves to the C library the arguments that need more digits of π.
#[inline(always)]
fn with_far_lanes<V: Vector>(x: V, near: V, exact: fn(f64) -> f64) -> V {
    let far = constant::<V>(1e5, 1.5e3).lt(x.abs());
    if V::bits(far) == 0 {
        return near;
    }
    let mut lanes = [V::Element::from_f64(0.0); WIDEST / 4];
    // SAFETY: there is room for the most lanes that a vector has.
    unsafe {
        x.store(lanes.as_mut_ptr().cast());
        apply_to_each(&mut lanes[..V::LANES], exact);
        V::select(far, V::load(lanes.as_ptr().cast()), near)
    }
}

#[cold]
#[inline(never)]
fn apply_to_each<T: Number + Into<f64>>(lanes: &mut [T], function: fn(f64) -> f64) {
    lanes.iter_mut().for_each(|x| *x = T::from_f64(function((*x).into())));
}

/// By `atan(x) = π/4 + atan((x - 1) / (x + 1)) = π/2 + atan(-1 / x)`.
#[inline(always)]
pub fn atan<V: Vector>(x: V) -> V {
    let (size, one) = (x.abs(), V::splat(1.0));
    let (middle, large) = (V::splat(0.5).lt(size), V::splat(2.0).lt(size));
    let above = V::select(large, one.negated(), V::select(middle, size - one, size));
    let r = above / V::select(large, size, V::select(middle, size + one, one));
    let base = V::select(large, V::splat(FRAC_PI_2), V::select(middle, V::splat(FRAC_PI_4), V::splat(0.0)));
    (base + polynomial(r * r, ATAN).mul_add(r * r * r, r)) | x.sign_bit()
}
