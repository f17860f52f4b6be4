//! The run loop, called without the GIL. It comes back often enough for Python to see Ctrl-C and show progress.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use numpy::{PyArray1, PyArray2, PyArrayMethods};
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use super::function::PyFunction;
use super::solvers::PyMethod;
use crate::jit::Fault;
use crate::sim::run::{
    Channels, Direction, Guard, LastCrossings, Observer, Pause, Recorder, Routine, Run, Stage, State, Stop, System,
};
use crate::sim::solver::{Control, Failure, Ode, Stepper};

type Given<'py> = Option<PyRef<'py, PyFunction>>;

fn reading(function: Given<'_>) -> Option<Arc<Routine>> {
    function.map(|function| Routine::reading(function.0.clone()))
}

fn jump(function: Given<'_>) -> Option<Arc<Routine>> {
    function.map(|function| Routine::jump(function.0.clone()))
}

fn guard((direction, follows_all_jumps): (String, bool)) -> PyResult<Guard> {
    let direction = match direction.as_str() {
        "up" => Direction::Up,
        "down" => Direction::Down,
        "both" => Direction::Both,
        "level" => Direction::Level,
        other => return Err(PyValueError::new_err(format!("no direction is called {other:?}"))),
    };
    Ok(Guard { direction, follows_all_jumps })
}

#[pyclass(name = "System", module = "fastsim._native", frozen)]
pub struct PySystem(pub Arc<System>);

#[pymethods]
impl PySystem {
    #[new]
    #[pyo3(signature = (
        rate, *, clocks, guard_values, guards, settle, stages, stepped, stepped_changes_values,
        pauses_at_samples
    ))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        rate: &PyFunction,
        clocks: Given<'_>,
        guard_values: Given<'_>,
        guards: Vec<(String, bool)>,
        settle: Given<'_>,
        stages: Vec<(Vec<usize>, Given<'_>, bool, bool)>,
        stepped: Given<'_>,
        stepped_changes_values: bool,
        pauses_at_samples: bool,
    ) -> PyResult<Self> {
        let stage = |(triggers, function, pauses, external)| Stage { triggers, jump: jump(function), pauses, external };
        Ok(Self(Arc::new(System {
            ode: Arc::new(Ode::new(rate.0.clone())?),
            clocks: reading(clocks),
            guard_values: reading(guard_values),
            guards: guards.into_iter().map(guard).collect::<PyResult<_>>()?,
            settle: jump(settle),
            stages: stages.into_iter().map(stage).collect(),
            stepped: jump(stepped),
            stepped_changes_values,
            pauses_at_samples,
        })))
    }
}

/// `(dt, dt_min, dt_max, absolute, relative, adaptive, newton_tolerance, newton_iterations)`.
pub type ControlTuple = (Option<f64>, f64, f64, f64, f64, bool, f64, u32);

pub fn control_from(tuple: ControlTuple) -> Control {
    let (dt, dt_min, dt_max, absolute, relative, adaptive, newton_tolerance, newton_iterations) = tuple;
    Control { dt, dt_min, dt_max, absolute, relative, adaptive, newton_tolerance, newton_iterations }
}

/// What happened, the stage, state or guard concerned, and a message.
pub type Outcome = (&'static str, Option<usize>, Option<String>);

pub fn outcome(result: Result<Pause, Stop>) -> PyResult<Outcome> {
    Ok(match result {
        Ok(Pause::End) => ("end", None, None),
        Ok(Pause::Observer) => ("poll", None, None),
        Ok(Pause::Sample) => ("sample", None, None),
        Ok(Pause::Stage(stage)) => ("stage", Some(stage), None),
        Err(Stop::NanGuard { guard, time }) => ("nan", Some(guard), Some(time.to_string())),
        Err(Stop::Zeno { guard, time }) => ("zeno", Some(guard), Some(time.to_string())),
        Err(Stop::OutOfMemory) => return Err(PyMemoryError::new_err("no memory is left for a Scope's record")),
        Err(Stop::Solver(Failure::Fault(Fault::Check(message)))) => ("fault", None, Some(message)),
        Err(Stop::Solver(Failure::Fault(foreign))) => return Err(foreign.into()),
        Err(Stop::Solver(failure)) => ("solver", failure.index(), Some(failure.to_string())),
    })
}

/// Records, and pauses the run when its time is up or it is asked to stop.
struct Polling<'a> {
    recorder: &'a mut Recorder,
    stop: &'a AtomicBool,
    /// No step starts at or after this time.
    pause_at: f64,
    deadline: Duration,
    began: Instant,
    last_look: Duration,
    /// The clock is read once in this many steps, as that costs more than a small step.
    stride: u32,
    countdown: u32,
}

impl Polling<'_> {
    #[cold]
    fn has_time(&mut self) -> bool {
        let now = self.began.elapsed();
        let quick = now - std::mem::replace(&mut self.last_look, now) < Duration::from_micros(200);
        self.stride = if quick { (self.stride * 2).min(1024) } else { (self.stride / 2).max(1) };
        self.countdown = self.stride;
        now < self.deadline
    }
}

impl Observer for Polling<'_> {
    #[inline]
    fn proceed(&mut self, state: &State) -> bool {
        self.countdown -= 1;
        !self.stop.load(Ordering::Relaxed) && state.time < self.pause_at && (self.countdown > 0 || self.has_time())
    }

    fn event(&mut self, trigger: usize, time: f64) {
        self.recorder.event_times[trigger].push(time);
    }

    #[inline]
    fn sample(&mut self, state: &State, ticked: &[bool]) -> Result<(), Stop> {
        self.recorder.sample(state, ticked)
    }

    fn recorder(&mut self) -> Option<(&mut Recorder, f64)> {
        Some((self.recorder, self.pause_at))
    }
}

type Array = Py<PyArray1<f64>>;

#[pyclass(name = "Run", module = "fastsim._native", frozen)]
pub struct PyRun {
    parts: Mutex<(Run, Recorder)>,
    stop: AtomicBool,
    /// Python's copy of the time, the continuous and discrete states, and the parameters.
    shared: [Array; 4],
}

impl PyRun {
    fn lock(&self) -> PyResult<MutexGuard<'_, (Run, Recorder)>> {
        match self.parts.try_lock() {
            Ok(parts) => Ok(parts),
            Err(TryLockError::Poisoned(parts)) => Ok(parts.into_inner()),
            Err(TryLockError::WouldBlock) => Err(PyRuntimeError::new_err("the simulation is in the middle of a step")),
        }
    }

    /// Says whether anything differed.
    fn copy_in(&self, py: Python<'_>, state: &mut State) -> PyResult<bool> {
        let State { time, continuous, discrete, parameters } = state;
        let mut changed = false;
        for (ours, theirs) in
            [std::slice::from_mut(time), continuous, discrete, parameters].into_iter().zip(&self.shared)
        {
            let theirs = theirs.bind(py).try_readonly()?;
            let theirs = theirs.as_slice()?;
            changed = changed || ours.iter().zip(theirs).any(|(a, b)| a.to_bits() != b.to_bits());
            ours.copy_from_slice(theirs);
        }
        Ok(changed)
    }

    fn copy_out(&self, py: Python<'_>, state: &State) -> PyResult<()> {
        for (ours, theirs) in [&[state.time][..], &state.continuous, &state.discrete].into_iter().zip(&self.shared) {
            theirs.bind(py).try_readwrite()?.as_slice_mut()?.copy_from_slice(ours);
        }
        Ok(())
    }

    /// A scope's rows, or none in the middle of a step.
    fn table<'py>(
        &self,
        py: Python<'py>,
        scope: usize,
        values: impl FnOnce(&mut Channels) -> Bound<'py, PyArray1<f64>>,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let Ok(mut parts) = self.lock() else { return Ok(PyArray2::zeros(py, [0, 1], false)) };
        let channels = parts.1.scopes.get_mut(scope).ok_or_else(|| PyValueError::new_err("no such scope"))?;
        let shape = [channels.rows().len() / channels.width(), channels.width()];
        values(channels).reshape(shape)
    }

    /// Calls `work` without the GIL, and shares the state that it leaves, after a failure too.
    fn drive<T: Send>(
        &self,
        py: Python<'_>,
        seconds: f64,
        work: impl FnOnce(&mut Run, &mut Polling<'_>) -> T + Send,
    ) -> PyResult<T> {
        let (run, recorder) = &mut *self.lock()?;
        let deadline = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        let (stop, began, last_look) = (&self.stop, Instant::now(), Duration::ZERO);
        let mut polling =
            Polling { recorder, stop, pause_at: f64::INFINITY, deadline, began, last_look, stride: 1, countdown: 2 };
        let result = py.detach(|| work(run, &mut polling));
        self.copy_out(py, &run.state)?;
        Ok(result)
    }
}

#[pymethods]
impl PyRun {
    #[new]
    fn new(
        py: Python<'_>,
        system: &PySystem,
        method: &PyMethod,
        scopes: Vec<(PyRef<'_, PyFunction>, Option<usize>, f64)>,
        shared: [Array; 4],
    ) -> PyResult<Self> {
        let system = &system.0;
        let [_, continuous, discrete, parameters] = [0, 1, 2, 3].map(|at| shared[at].bind(py).to_vec());
        let state =
            State { time: 0.0, continuous: continuous?, discrete: discrete?, parameters: parameters?[..].into() };
        let stepper = Stepper::new(system.ode.clone(), method.0.clone(), Control::default());
        let channels = |(signals, clock, start): (PyRef<'_, PyFunction>, _, _)| {
            Channels::new(&Routine::reading(signals.0.clone()), clock, start)
        };
        let scopes = scopes.into_iter().map(channels).collect();
        let recorder = Recorder { scopes, event_times: vec![Vec::new(); system.trigger_count()] };
        let parts = Mutex::new((Run::new(system.clone(), stepper, state), recorder));
        Ok(Self { parts, stop: AtomicBool::new(false), shared })
    }

    fn configure(&self, method: &PyMethod, control: ControlTuple) -> PyResult<()> {
        let run = &mut self.lock()?.0;
        if Arc::ptr_eq(run.stepper.method(), &method.0) {
            run.stepper.set_control(control_from(control));
        } else {
            run.set_method(method.0.clone(), control_from(control));
        }
        Ok(())
    }

    fn load(&self, py: Python<'_>, changed: bool) -> PyResult<()> {
        let run = &mut self.lock()?.0;
        if self.copy_in(py, &mut run.state)? || changed {
            run.touch();
        }
        Ok(())
    }

    fn begin(&self, dt: f64) -> PyResult<()> {
        self.lock()?.0.begin(dt);
        Ok(())
    }

    fn forget(&self) -> PyResult<()> {
        self.lock()?.0.forget();
        Ok(())
    }

    fn last_crossings(&self) -> PyResult<LastCrossings> {
        Ok(self.lock()?.0.last_crossings())
    }

    fn set_last_crossings(&self, hits: Vec<(usize, f64, f64)>, continuous: Vec<f64>) -> PyResult<()> {
        self.lock()?.0.set_last_crossings((hits, continuous));
        Ok(())
    }

    fn take_over(&self, old: &Self, triggers: Vec<(usize, usize, bool)>, stage: usize) -> PyResult<()> {
        self.lock()?.0.take_over(&old.lock()?.0, &triggers, stage);
        Ok(())
    }

    fn set_stop(&self, stop: bool) {
        self.stop.store(stop, Ordering::Relaxed);
    }

    fn advance(&self, py: Python<'_>, end: f64, seconds: f64, pause_at: f64) -> PyResult<Outcome> {
        outcome(self.drive(py, seconds, |run, polling| {
            polling.pause_at = pause_at;
            run.advance(end, polling)
        })?)
    }

    fn attempt(&self, py: Python<'_>, end: f64) -> PyResult<(Outcome, bool, f64, f64)> {
        match self.drive(py, 0.0, |run, polling| run.attempt(end, polling))? {
            Ok(trial) => Ok((outcome(Ok(Pause::End))?, trial.accepted, trial.error, trial.scale)),
            Err(stop) => Ok((outcome(Err(stop))?, false, f64::NAN, f64::NAN)),
        }
    }

    fn initial_step(&self, py: Python<'_>, order: Option<u32>) -> PyResult<(Outcome, f64)> {
        let step = self.drive(py, 0.0, |Run { stepper, state, .. }, _| {
            stepper.initial_step(state.time, &state.continuous, state.constants(), order)
        })?;
        match step {
            Ok(step) => Ok((outcome(Ok(Pause::End))?, step)),
            Err(failure) => Ok((outcome(Err(failure.into()))?, f64::NAN)),
        }
    }

    fn take_rows<'py>(&self, py: Python<'py>, scope: usize) -> PyResult<Bound<'py, PyArray2<f64>>> {
        self.table(py, scope, |channels| PyArray1::from_vec(py, channels.take_rows()))
    }

    fn copy_rows<'py>(&self, py: Python<'py>, scope: usize) -> PyResult<Bound<'py, PyArray2<f64>>> {
        self.table(py, scope, |channels| PyArray1::from_slice(py, channels.rows()))
    }

    fn clear_rows(&self, scope: usize) {
        if let Ok(mut parts) = self.lock() {
            parts.1.scopes.get_mut(scope).into_iter().for_each(Channels::clear);
        }
    }

    fn take_times<'py>(&self, py: Python<'py>, trigger: usize) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let taken = self.lock().ok().and_then(|mut parts| parts.1.event_times.get_mut(trigger).map(std::mem::take));
        let times = taken.unwrap_or_default();
        let shape = [times.len(), 1];
        PyArray1::from_vec(py, times).reshape(shape)
    }

    fn work(&self) -> PyResult<(u64, u64, u64, u64, u64, u64)> {
        let work = self.lock()?.0.stepper.work;
        Ok((work.steps, work.rejected, work.evaluations, work.jacobians, work.factorizations, work.iterations))
    }

    fn compile_seconds(&self) -> PyResult<f64> {
        let (run, recorder) = &*self.lock()?;
        let scopes = recorder.scopes.iter().map(|scope| scope.signals().compile_seconds());
        Ok(run.system().compile_seconds() + scopes.sum::<f64>())
    }

    #[getter]
    fn is_adaptive(&self) -> PyResult<bool> {
        Ok(self.lock()?.0.stepper.is_adaptive())
    }

    #[getter]
    fn stage(&self) -> PyResult<usize> {
        Ok(self.lock()?.0.next_stage())
    }

    #[getter]
    fn last_step(&self) -> PyResult<f64> {
        Ok(self.lock()?.0.last_step())
    }

    #[getter]
    fn has_stepped(&self) -> PyResult<bool> {
        Ok(self.lock()?.0.has_stepped)
    }

    #[setter]
    fn set_has_stepped(&self, has_stepped: bool) -> PyResult<()> {
        self.lock()?.0.has_stepped = has_stepped;
        Ok(())
    }
}
