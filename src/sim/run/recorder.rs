//! The observer of an ordinary run.

use std::sync::Arc;

use super::{Caller, Routine, State, Stop, rounding};

/// The signals that one scope records, and its rows so far: a time and then each channel.
pub struct Channels {
    signals: Caller,
    width: usize,
    /// The trigger that makes it sample, if not every step does.
    clock: Option<usize>,
    start: f64,
    rows: Vec<f64>,
}

impl Channels {
    pub fn new(signals: &Arc<Routine>, clock: Option<usize>, start: f64) -> Self {
        let start = if start.is_finite() { start - rounding(start) } else { start };
        Self { signals: Caller::new(signals), width: 1 + signals.width(), clock, start, rows: Vec::new() }
    }

    pub fn signals(&self) -> &Arc<Routine> {
        self.signals.routine()
    }

    /// The length of a row.
    pub fn width(&self) -> usize {
        self.width
    }

    pub fn take_rows(&mut self) -> Vec<f64> {
        let mut rows = std::mem::take(&mut self.rows);
        rows.shrink_to_fit();
        rows
    }

    #[inline]
    fn record(&mut self, state: &State) -> Result<(), Stop> {
        let at = self.rows.len();
        if at > 0 && self.rows[at - self.width] == state.time {
            return Ok(());
        }
        self.rows.try_reserve(self.width).map_err(|_| Stop::OutOfMemory)?;
        self.rows.resize(at + self.width, state.time);
        let row = &mut self.rows[at + 1..];
        self.signals.read(state.time, &state.continuous, state.constants(), [row]).map_err(|failure| {
            self.rows.truncate(at);
            failure.into()
        })
    }
}

pub struct Recorder {
    pub scopes: Vec<Channels>,
    /// By trigger.
    pub event_times: Vec<Vec<f64>>,
}

impl Recorder {
    #[inline]
    pub fn sample(&mut self, state: &State, ticked: &[bool]) -> Result<(), Stop> {
        for scope in &mut self.scopes {
            if state.time >= scope.start && scope.clock.is_none_or(|clock| ticked[clock]) {
                scope.record(state)?;
            }
        }
        Ok(())
    }
}
