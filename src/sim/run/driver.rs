//! One trajectory of a system.

use std::sync::Arc;

use super::bursts::Bursts;
use super::crossings::{Crossings, LastCrossings};
use super::{Caller, Cause, Observer, State, System, rounding};
use crate::sim::solver::{Constants, Control, Failure, Method, Stepper, Trial};

/// So many rounds of events at one instant, or located events in a row that are this close, never end.
const ENDLESS: u32 = 100;
/// Relative to the time, or to the first step if that is longer.
const CLOSE: f64 = 1e-9;

/// Why `advance` came back. Calling it again carries on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    End,
    /// The observer did not want another step.
    Observer,
    /// A stage that `pauses` has run.
    Stage(usize),
    /// A sample was taken, in a system that `pauses_at_samples`.
    Sample,
}

/// Why a run cannot go on.
#[derive(Debug)]
pub enum Stop {
    Solver(Failure),
    NanGuard {
        guard: usize,
        time: f64,
    },
    /// The guard fires ever faster, or chatters.
    Zeno {
        guard: usize,
        time: f64,
    },
    OutOfMemory,
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Solver(failure)
    }
}

/// How far the events of the current time have got.
#[derive(Debug, Clone, Copy, Default)]
struct Instant {
    open: bool,
    /// The next stage of the round under way, if one is.
    stage: Option<usize>,
    rounds: u32,
    /// Whether the host or an external stage has changed something since the guards were last looked at.
    changed_externally: bool,
    needs_sample: bool,
}

/// Cloning it gives a run that continues in exactly the same way.
#[derive(Clone)]
pub struct Run {
    system: Arc<System>,
    /// After changing it, call [`Run::touch`].
    pub state: State,
    pub stepper: Stepper,
    /// Whether `stepped` has run at the current time.
    pub has_stepped: bool,
    last_step: f64,
    first_step: f64,
    instant: Instant,
    /// By trigger: 1 if it fires in this round. It is the stages' cause.
    fired: Vec<f64>,
    /// By trigger: whether it fired at this instant.
    ticked: Vec<bool>,
    tick_times: Vec<f64>,
    next_tick: f64,
    last_crossing: f64,
    close_crossings: u32,
    bursts: Bursts,
    crossings: Option<Crossings>,
    clocks: Option<Caller>,
    settle: Option<Caller>,
    stages: Vec<Option<Caller>>,
    stepped: Option<Caller>,
}

impl Run {
    /// The stepper must be over `system.ode`. Call [`Run::begin`] next.
    pub fn new(system: Arc<System>, stepper: Stepper, state: State) -> Self {
        Self {
            state,
            stepper,
            has_stepped: false,
            last_step: 0.0,
            first_step: 0.0,
            instant: Instant::default(),
            fired: vec![0.0; system.trigger_count()],
            ticked: vec![false; system.trigger_count()],
            tick_times: vec![0.0; system.clock_count()],
            next_tick: f64::INFINITY,
            last_crossing: f64::NEG_INFINITY,
            close_crossings: 0,
            bursts: Bursts::default(),
            crossings: system.guard_values.as_ref().map(|values| Crossings::new(&system, values)),
            clocks: system.clocks.as_ref().map(Caller::new),
            settle: system.settle.as_ref().map(Caller::new),
            stages: system.stages.iter().map(|stage| stage.jump.as_ref().map(Caller::new)).collect(),
            stepped: system.stepped.as_ref().map(Caller::new),
            system,
        }
    }

    /// Goes on with another method, keeping the counts.
    pub fn set_method(&mut self, method: Arc<Method>, control: Control) {
        let work = self.stepper.work;
        (self.stepper, self.bursts) = (Stepper::new(self.system.ode.clone(), method, control), Bursts::default());
        self.stepper.work = work;
    }

    pub fn system(&self) -> &Arc<System> {
        &self.system
    }

    /// The length of the step that led to the current time.
    pub fn last_step(&self) -> f64 {
        self.last_step
    }

    /// The first stage that has not run in the current round.
    pub fn next_stage(&self) -> usize {
        self.instant.stage.unwrap_or(0)
    }

    /// All that a later run needs to know of earlier crossings.
    pub fn last_crossings(&self) -> LastCrossings {
        self.crossings.as_ref().map(Crossings::last).unwrap_or_default()
    }

    /// Takes what [`Run::last_crossings`] gave, unless its state has another size.
    pub fn set_last_crossings(&mut self, last: LastCrossings) {
        if let Some(crossings) = self.crossings.as_mut().filter(|_| last.1.len() == self.state.continuous.len()) {
            crossings.set_last(last);
        }
    }

    /// Forgets the past, for a state that does not follow from the last one.
    pub fn forget(&mut self) {
        self.has_stepped = false;
        self.instant = Instant::default();
        self.fired.fill(0.0);
        self.ticked.fill(false);
        self.last_crossing = f64::NEG_INFINITY;
        self.crossings.iter_mut().for_each(Crossings::forget);
    }

    /// Starts a run at the current state: due events fire, and a first sample is taken. `dt` is its nominal step.
    pub fn begin(&mut self, dt: f64) {
        (self.first_step, self.last_step) = (dt, dt);
        self.stepper.begin(self.state.time);
        self.crossings.iter_mut().for_each(|crossings| crossings.begin(dt));
        self.instant.needs_sample = true;
        self.instant.rounds = self.instant.rounds.min(1);
        self.touch();
    }

    /// Takes note that the state, or something that a callback reads, was changed from outside.
    pub fn touch(&mut self) {
        self.stepper.restart();
        self.instant.open = true;
        self.instant.changed_externally = true;
    }

    /// Carries on where a run of an earlier version of the diagram paused. `triggers` gives the old and the new
    /// number of each trigger and whether it may still fire, and `stage` is the first stage still to run in this round.
    pub fn take_over(&mut self, old: &Self, triggers: &[(usize, usize, bool)], stage: usize) {
        self.stepper = old.stepper.clone();
        self.stepper.set_ode(self.system.ode.clone());
        (self.has_stepped, self.last_step, self.first_step) = (old.has_stepped, old.last_step, old.first_step);
        self.crossings.iter_mut().for_each(|crossings| crossings.begin(old.first_step));
        (self.last_crossing, self.close_crossings) = (old.last_crossing, old.close_crossings);
        self.instant = Instant { stage: old.instant.stage.map(|_| stage), ..old.instant };
        for &(from, to, waiting) in triggers {
            (self.fired[to], self.ticked[to]) = (if waiting { old.fired[from] } else { 0.0 }, old.ticked[from]);
        }
        self.touch();
    }

    /// Runs up to the time `end`, whose events fire and whose sample is taken.
    pub fn advance(&mut self, end: f64, observer: &mut impl Observer) -> Result<Pause, Stop> {
        loop {
            if let Some(pause) = self.finish_instant(observer)? {
                return Ok(pause);
            }
            if self.state.time >= end {
                return Ok(Pause::End);
            }
            if !observer.proceed(&self.state) || !self.coast(end, observer)? {
                return Ok(Pause::Observer);
            }
            let (start, stop) = (self.state.time, self.next_stop(end));
            let State { time, continuous, discrete, parameters } = &mut self.state;
            let constants = Constants { discrete, parameters };
            *time = self.stepper.step(start, continuous, constants, stop)?;
            self.accept(start, observer)?;
        }
    }

    /// Takes and samples the steps at whose ends nothing can happen. False if the observer paused the run.
    #[inline]
    fn coast<O: Observer>(&mut self, end: f64, observer: &mut O) -> Result<bool, Stop> {
        let is_plain = self.crossings.is_none() && self.stepped.is_none() && !self.system.pauses_at_samples;
        if O::FOLLOWS_STEPS || !is_plain || self.instant.rounds > 0 {
            return Ok(true);
        }
        let (stop, state) = (self.next_stop(end), &mut self.state);
        let Some(mut coast) = self.stepper.coast(state.time) else { return Ok(true) };
        if !self.bursts.take(&mut coast, (state, &mut self.last_step), stop, observer)? {
            return Ok(false);
        }
        loop {
            let constants = Constants { discrete: &state.discrete, parameters: &state.parameters };
            let Some(time) = coast.step(state.time, &mut state.continuous, constants, stop) else { return Ok(true) };
            (self.last_step, state.time) = (time - state.time, time);
            observer.sample(state, &self.ticked)?;
            if !observer.proceed(state) {
                return Ok(false);
            }
        }
    }

    /// One attempt at a step to `end`, or to the next tick. `advance` must have come to its end before,
    /// and must be called with the current time afterwards.
    pub fn attempt(&mut self, end: f64, observer: &mut impl Observer) -> Result<Trial, Stop> {
        let (start, stop) = (self.state.time, self.next_stop(end));
        let State { continuous, discrete, parameters, .. } = &mut self.state;
        let constants = Constants { discrete, parameters };
        let trial = self.stepper.try_step(start, continuous, constants, stop)?;
        if trial.accepted {
            self.state.time = stop;
            self.accept(start, observer)?;
        }
        Ok(trial)
    }

    #[inline]
    fn next_stop(&self, end: f64) -> f64 {
        let stop = if self.next_tick < end - rounding(end) { self.next_tick } else { end };
        let Some(crossings) = self.crossings.as_ref().filter(|_| self.stepper.is_adaptive()) else { return stop };
        let longest = crossings.longest_step().max(1e3 * rounding(self.state.time));
        if stop - self.state.time > 1.25 * longest { self.state.time + longest } else { stop }
    }

    #[inline]
    fn accept(&mut self, start: f64, observer: &mut impl Observer) -> Result<(), Stop> {
        let mut cause = if self.crossings.is_some() { self.locate(start)? } else { None };
        let time = self.state.time;
        if self.next_tick <= time + rounding(time) {
            self.instant.open = true;
            let clock = self.tick_times.iter().position(|&tick| tick == self.next_tick);
            cause = cause.or(clock.map(Cause::Clock));
        }
        self.last_step = time - start;
        if self.instant.rounds > 0 {
            self.instant.rounds = 0;
            self.ticked.fill(false);
        }
        self.has_stepped = false;
        self.instant.needs_sample = true;
        observer.step(start, &self.state, cause, &self.stepper);
        Ok(())
    }

    /// Cuts the step short at the first crossing, if there is one, and marks the guards that fire.
    fn locate(&mut self, start: f64) -> Result<Option<Cause>, Stop> {
        let Some(crossings) = &mut self.crossings else { return Ok(None) };
        let found = crossings.search(start, &mut self.state, &mut self.stepper);
        if found.is_err() {
            // The step was not examined to its end, so it does not count.
            self.state.time = start;
            self.state.continuous.copy_from_slice(self.stepper.start());
        }
        if !found? {
            return Ok(None);
        }
        self.stepper.restart();
        self.instant.open = true;
        crossings.hits().for_each(|guard| self.fired[self.tick_times.len() + guard] = 1.0);
        let Some(guard) = crossings.hits().next() else { return Ok(None) };
        let time = self.state.time;
        let close = crossings.hit_in_noise || time - self.last_crossing <= CLOSE * time.abs().max(self.first_step);
        (self.last_crossing, self.close_crossings) = (time, if close { self.close_crossings + 1 } else { 0 });
        if self.close_crossings >= ENDLESS {
            return Err(Stop::Zeno { guard, time });
        }
        Ok(Some(Cause::Guard(guard)))
    }

    #[inline]
    fn finish_instant(&mut self, observer: &mut impl Observer) -> Result<Option<Pause>, Stop> {
        loop {
            if self.instant.open
                && let Some(stage) = self.fire(observer)?
            {
                return Ok(Some(Pause::Stage(stage)));
            }
            if !self.instant.needs_sample {
                return Ok(None);
            }
            observer.sample(&self.state, &self.ticked)?;
            if self.stepped.is_some() && !self.has_stepped {
                self.run_stepped(observer)?;
            }
            (self.instant.needs_sample, self.has_stepped) = (false, true);
            if self.system.pauses_at_samples {
                return Ok(Some(Pause::Sample));
            }
        }
    }

    fn run_stepped(&mut self, observer: &mut impl Observer) -> Result<(), Stop> {
        apply(&mut self.stepped, &mut self.state, &[self.last_step], observer)?;
        if self.system.stepped_changes_values {
            self.stepper.restart();
            self.instant.open = self.crossings.is_some();
        }
        Ok(())
    }

    /// Runs rounds of stages until nothing more fires, or a stage pauses.
    fn fire(&mut self, observer: &mut impl Observer) -> Result<Option<usize>, Stop> {
        loop {
            if self.instant.stage.is_none() {
                if !self.start_round(observer)? {
                    self.instant.open = false;
                    return Ok(None);
                }
                self.instant.stage = Some(0);
            }
            if let Some(stage) = self.run_stages(observer)? {
                return Ok(Some(stage));
            }
        }
    }

    /// Marks what fires next, and says whether anything does.
    fn start_round(&mut self, observer: &mut impl Observer) -> Result<bool, Stop> {
        let (time, clocks) = (self.state.time, self.tick_times.len());
        apply(&mut self.settle, &mut self.state, &[], observer)?;
        if self.settle.is_some() {
            self.stepper.restart();
        }
        if let Some(times) = &mut self.clocks {
            times.read(time, &self.state.continuous, self.state.constants(), [&mut self.tick_times])?;
            self.next_tick = self.tick_times.iter().copied().fold(f64::INFINITY, f64::min);
            for (clock, &tick) in self.tick_times.iter().enumerate() {
                if tick <= time + rounding(time) {
                    (self.fired[clock], self.state.discrete[clock]) = (1.0, time);
                }
            }
        }
        // Guards wait for the ticks and located events of this instant, which may yet change them.
        let waiting = self.fired.contains(&1.0);
        if let Some(crossings) = self.crossings.as_mut().filter(|_| !waiting) {
            let externally = std::mem::take(&mut self.instant.changed_externally);
            let fired = &mut self.fired[clocks..];
            crossings.after_jumps(&self.state, externally, &self.ticked[clocks..], |guard| fired[guard] = 1.0)?;
        }
        let Some(last) = self.fired.iter().rposition(|&fired| fired != 0.0) else { return Ok(false) };
        self.instant.rounds += 1;
        if self.instant.rounds > ENDLESS && last >= clocks {
            return Err(Stop::Zeno { guard: last - clocks, time });
        }
        self.ticked.iter_mut().zip(&self.fired).for_each(|(ticked, &fired)| *ticked |= fired != 0.0);
        observer.round(&self.fired);
        Ok(true)
    }

    /// See [`Stage::triggers`](super::Stage::triggers).
    fn catch_jumps(&mut self, index: usize) -> Result<(), Stop> {
        let (stage, clocks) = (&self.system.stages[index], self.tick_times.len());
        let Some(crossings) = &mut self.crossings else { return Ok(()) };
        let has_sequel = clocks > 0 && index + 1 < self.stages.len();
        if stage.external || !has_sequel || stage.triggers.iter().any(|&trigger| trigger < clocks) {
            return Ok(());
        }
        let guards = stage.triggers.iter().filter(|&&trigger| !self.ticked[trigger]).map(|trigger| trigger - clocks);
        crossings.within_round(&self.state, guards, |guard| self.fired[clocks + guard] = 1.0)?;
        stage.triggers.iter().for_each(|&trigger| self.ticked[trigger] |= self.fired[trigger] != 0.0);
        Ok(())
    }

    fn run_stages(&mut self, observer: &mut impl Observer) -> Result<Option<usize>, Stop> {
        while let Some(index) = self.instant.stage.filter(|&index| index < self.stages.len()) {
            self.catch_jumps(index)?;
            let stage = &self.system.stages[index];
            let mut fired = stage.triggers.iter().filter(|&&trigger| self.fired[trigger] != 0.0).peekable();
            let runs = fired.peek().is_some();
            if runs {
                self.stepper.restart();
                apply(&mut self.stages[index], &mut self.state, &self.fired, observer)?;
            }
            if runs && stage.external {
                self.instant.changed_externally = true;
                fired.for_each(|&trigger| observer.event(trigger, self.state.time));
            }
            // Only now, so that a stage which fails runs again if the run goes on.
            self.instant.stage = Some(index + 1);
            if runs && stage.pauses {
                return Ok(Some(index));
            }
        }
        self.instant.stage = None;
        self.fired.fill(0.0);
        Ok(None)
    }
}

fn apply(
    jump: &mut Option<Caller>,
    state: &mut State,
    cause: &[f64],
    observer: &mut impl Observer,
) -> Result<(), Stop> {
    if let Some(jump) = jump {
        observer.jump(jump.routine(), state, cause);
        jump.jump(state, cause)?;
    }
    Ok(())
}
