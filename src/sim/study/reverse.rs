//! The reverse pass over a whole run, in memory that grows with the square root of its length.

use std::sync::Arc;

use super::follower::Follower;
use super::maps::Maps;
use super::tangents::Tangents;
use super::tape::{Adjoint, Tape};
use super::{Case, Error, Poll, Study};
use crate::sim::Aligned;
use crate::sim::run::Run;
use crate::sim::solver::{Control, Stages};

/// A run whose tape is shorter than this is not repeated.
const TAPE_BYTES: usize = 16 << 20;
/// About how many copies of the state a run and its tangents hold.
const STATE_COPIES: usize = 32;

/// Where a stretch of the run begins.
struct Checkpoint {
    run: Run,
    tangents: Option<Tangents>,
    times_done: usize,
}

/// A finished run, ready for its reverse pass.
pub struct Recording {
    study: Arc<Study>,
    case: Case,
    wrt: Vec<usize>,
    /// The signals, as `[time, channel]`.
    pub values: Vec<f64>,
    /// The start of each stretch. The tape holds the last.
    checkpoints: Vec<Checkpoint>,
    tape: Tape,
}

impl Recording {
    /// Runs the case, for a gradient by the parameters `wrt`.
    pub fn new(study: Arc<Study>, case: Case, wrt: Vec<usize>, poll: Poll<'_>) -> Result<Self, Error> {
        let (mut run, mut checkpoints) = (study.start(&case)?, Vec::new());
        let mut follower = Follower::taping(&study, &case, &wrt, &run, poll)?;
        let [continuous, discrete, parameters] = study.sizes();
        let checkpoint_bytes = size_of::<f64>() * (STATE_COPIES * continuous + 2 * discrete + 4 * parameters);
        loop {
            let (tangents, times_done) = (follower.tangents.clone(), follower.reader.done);
            checkpoints.push(Checkpoint { run: run.clone(), tangents, times_done });
            // The tape may take as much as all checkpoints together, which keeps the sum of both near its least.
            follower.limits.0 = TAPE_BYTES.max(checkpoints.len() * checkpoint_bytes);
            if checkpoints.len() == 1 {
                follower.begin(&run)?;
            }
            if follower.follow(&mut run)? {
                break;
            }
            follower.tape.iter_mut().for_each(Tape::clear);
        }
        let (values, tape) = (follower.reader.values, follower.tape.unwrap_or_default());
        Ok(Self { study, case, wrt, values, checkpoints, tape })
    }

    /// The gradient by the parameters, given that by the values.
    pub fn gradient(self, seeds: &[f64], poll: Poll<'_>) -> Result<Vec<f64>, Error> {
        let Self { study, case, wrt, mut checkpoints, mut tape, .. } = self;
        let (tableau, parameters) = (case.method.differentiated(), Aligned::from(&case.parameters[..]));
        let stages = Stages::new(study.system.ode.clone(), tableau.clone(), Control::default());
        let mut adjoint = Adjoint::new(Maps::new(study.functions()?, 1), stages, tableau.clone(), study.sizes());
        adjoint.unwind(&tape, &parameters, seeds, poll)?;
        let mut end = checkpoints.pop().map_or(0.0, |last| last.run.state.time);
        while let Some(Checkpoint { mut run, tangents, times_done }) = checkpoints.pop() {
            let mut follower = Follower::taping(&study, &case, &wrt, &run, poll)?;
            tape.clear();
            (follower.tangents, follower.tape, follower.reader.done) = (tangents, Some(tape), times_done);
            follower.limits.1 = std::mem::replace(&mut end, run.state.time);
            if checkpoints.is_empty() {
                follower.begin(&run)?;
            }
            follower.follow(&mut run)?;
            tape = follower.tape.unwrap_or_default();
            adjoint.unwind(&tape, &parameters, seeds, poll)?;
        }
        Ok(wrt.iter().map(|&at| adjoint.pulled.parameters[at]).collect())
    }
}
