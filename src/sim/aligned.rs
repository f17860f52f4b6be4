//! Vectors of parameters, among which may be a network's weights.

use std::ops::{Deref, DerefMut};

const LINE_BYTES: usize = 64;

/// Numbers that start on a cache line. Else each wide load of a kernel would touch two lines.
#[derive(Debug, Default)]
pub struct Aligned {
    padded: Vec<f64>,
    start: usize,
}

impl From<&[f64]> for Aligned {
    fn from(values: &[f64]) -> Self {
        let mut padded = Vec::<f64>::with_capacity(values.len() + LINE_BYTES / size_of::<f64>());
        let start = padded.as_ptr().addr().wrapping_neg() % LINE_BYTES / size_of::<f64>();
        padded.resize(start, 0.0);
        padded.extend_from_slice(values);
        Self { padded, start }
    }
}

impl Clone for Aligned {
    fn clone(&self) -> Self {
        Self::from(&**self)
    }
}

impl Deref for Aligned {
    type Target = [f64];

    #[inline]
    fn deref(&self) -> &[f64] {
        &self.padded[self.start..]
    }
}

impl DerefMut for Aligned {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.padded[self.start..]
    }
}
