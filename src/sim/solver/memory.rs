//! A stepper's memory as a flat list of numbers, for checkpoints.

pub fn write_list(memory: &mut Vec<f64>, values: &[f64]) {
    memory.push(values.len() as f64);
    memory.extend_from_slice(values);
}

/// Reads what was written, or `None` from numbers that cannot have been.
pub struct Reader<'a>(pub &'a [f64]);

impl<'a> Reader<'a> {
    pub fn number(&mut self) -> Option<f64> {
        self.0.split_off_first().copied()
    }

    pub fn list(&mut self) -> Option<&'a [f64]> {
        let length = self.number()? as usize;
        self.0.split_off(..length)
    }
}
