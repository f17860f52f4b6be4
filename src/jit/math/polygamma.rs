//! The digamma function and its derivatives: reflection, recurrence, then the asymptotic series.

use std::f64::consts::PI;

/// The Bernoulli numbers B₂, B₄, … B₁₆.
const BERNOULLI: [f64; 8] =
    [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0, -3617.0 / 510.0];

pub fn polygamma(order: u8, x: f64) -> f64 {
    let odd = order % 2 == 1;
    if x <= 0.0 && x == x.floor() {
        // At a pole only odd orders have the same limit from both sides.
        return match x {
            0.0 if !odd => -1.0 / x,
            _ if odd && x.is_finite() => f64::INFINITY,
            _ => f64::NAN,
        };
    }
    if x < 0.0 {
        let mirrored = polygamma(order, 1.0 - x);
        return (if odd { -mirrored } else { mirrored }) - PI * cotangent_derivative(order, x);
    }
    let n = i32::from(order);
    let (mut x, mut passed) = (x, 0.0);
    while x < f64::from(12 + 2 * n) {
        passed += x.powi(-n - 1);
        x += 1.0;
    }
    let leading = if n == 0 { -x.ln() } else { x.powi(-n) / f64::from(n) };
    let (mut series, mut factor) = (0.0, x.powi(-n - 2) * f64::from(n + 1) / 2.0);
    for (k, bernoulli) in (1..).zip(BERNOULLI) {
        series += bernoulli * factor;
        factor *= f64::from((2 * k + n) * (2 * k + n + 1)) / f64::from((2 * k + 1) * (2 * k + 2)) / (x * x);
    }
    let factorial: f64 = (1..=n).map(f64::from).product();
    let magnitude = factorial * (series + x.powi(-n - 1) / 2.0 + passed + leading);
    if odd { magnitude } else { -magnitude }
}

/// That derivative of `cot(πx)`, which is a polynomial in `cot(πx)`.
fn cotangent_derivative(order: u8, x: f64) -> f64 {
    let mut coefficients = vec![0.0, 1.0];
    for _ in 0..order {
        let mut next = vec![0.0; coefficients.len() + 1];
        for (power, coefficient) in coefficients.iter().enumerate().skip(1) {
            let term = -PI * coefficient * power as f64;
            next[power - 1] += term;
            next[power + 1] += term;
        }
        coefficients = next;
    }
    let cotangent = 1.0 / (PI * (x - x.round())).tan();
    coefficients.iter().rev().fold(0.0, |sum, coefficient| sum * cotangent + coefficient)
}
