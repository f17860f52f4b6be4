//! The few loops over state vectors that the methods share.

/// The weights of a linear combination that are not zero, each with its row.
pub type Terms = Vec<(usize, f64)>;

pub fn terms(weights: &[f64]) -> Terms {
    weights.iter().copied().enumerate().filter(|&(_, weight)| weight != 0.0).collect()
}

/// `out = base + scale * Σ weight * row`, where `rows` holds vectors as long as `out`, end to end.
#[inline]
pub fn combine(out: &mut [f64], base: &[f64], scale: f64, terms: &[(usize, f64)], rows: &[f64]) {
    const LANES: usize = 4;
    let n = out.len();
    let base = &base[..n];
    let whole = n - n % LANES;
    for at in (0..whole).step_by(LANES) {
        let mut sums = [0.0; LANES];
        for &(row, weight) in terms {
            let row = &rows[row * n + at..][..LANES];
            (0..LANES).for_each(|lane| sums[lane] += scale * weight * row[lane]);
        }
        let (out, base) = (&mut out[at..][..LANES], &base[at..][..LANES]);
        (0..LANES).for_each(|lane| out[lane] = base[lane] + sums[lane]);
    }
    for at in whole..n {
        out[at] = base[at] + terms.iter().map(|&(row, weight)| scale * weight * rows[row * n + at]).sum::<f64>();
    }
}

/// `out += scale * x`.
#[inline]
pub fn add_scaled(out: &mut [f64], scale: f64, x: &[f64]) {
    out.iter_mut().zip(x).for_each(|(out, x)| *out += scale * x);
}

#[inline]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[inline]
pub fn first_non_finite(x: &[f64]) -> Option<usize> {
    x.iter().position(|x| !x.is_finite())
}

/// The greatest magnitude and where it is. NaN counts as infinite.
#[inline]
pub fn largest(values: impl Iterator<Item = f64>) -> (f64, usize) {
    let mut found = (0.0, 0);
    for (index, value) in values.enumerate() {
        let size = if value.is_nan() { f64::INFINITY } else { value.abs() };
        if size > found.0 {
            found = (size, index);
        }
    }
    found
}
