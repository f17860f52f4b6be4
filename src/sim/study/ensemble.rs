//! Many cases of one study, on threads that last for one call.
//!
//! Members are dealt into groups by their number alone, so nothing depends on which thread runs which.

use std::cell::OnceCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use super::group::Group;
use super::{Case, Error, Study};
use crate::jit::Fault;
use crate::sim::run::Stop;
use crate::sim::solver::Failure;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// As much as a main thread has, since workers compile and call Python.
const STACK_BYTES: usize = 8 << 20;

/// Members by number, with why they failed.
pub type Failures = Vec<(usize, Error)>;

thread_local! {
    static CANCELLED: OnceCell<Arc<AtomicBool>> = const { OnceCell::new() };
}

/// Fails on a worker whose ensemble has been given up. Long loops in compiled code must call it too.
pub fn check_cancelled() -> Result<(), Fault> {
    match CANCELLED.with(|flag| flag.get().is_some_and(|flag| flag.load(Relaxed))) {
        true => Err(Fault::Foreign("the ensemble was stopped".into())),
        false => Ok(()),
    }
}

/// A study, and the parameters in which its members differ.
pub struct Ensemble {
    study: Arc<Study>,
    swept: Vec<usize>,
    lanes: usize,
    group: OnceLock<Option<Group>>,
}

/// Consecutive members: the number of the first, the swept values of each, and the place for each one's signals.
struct Batch<'a> {
    first: usize,
    members: &'a [&'a [f64]],
    values: &'a mut [&'a mut [f64]],
}

impl Ensemble {
    /// Where they can, `lanes` members advance together.
    pub fn new(study: Arc<Study>, swept: Vec<usize>, lanes: usize) -> Self {
        Self { study, swept, lanes, group: OnceLock::new() }
    }

    pub fn swept(&self) -> usize {
        self.swept.len()
    }

    /// How many members of this case advance together.
    pub fn lanes(&self, case: &Case) -> usize {
        self.group(case).map_or(1, |_| self.lanes)
    }

    fn group(&self, case: &Case) -> Option<&Group> {
        // A group can pass limits of size that its members keep to.
        let build = || Group::new(&self.study, &self.swept, self.lanes).ok().flatten();
        (self.lanes > 1 && Group::suits(&self.study, case)).then(|| self.group.get_or_init(build).as_ref()).flatten()
    }

    /// Fills each member's `values` as `[channel, time]`, with NaN if it fails. The calling thread only waits, and
    /// tells `watch` now and then how many members are done. A fault from that stops the workers.
    pub fn run<'a>(
        &self,
        case: &Case,
        members: &'a [&'a [f64]],
        values: &'a mut [&'a mut [f64]],
        threads: usize,
        mut watch: impl FnMut(usize) -> Result<(), Fault>,
    ) -> Result<Failures, Error> {
        let lanes = self.lanes(case);
        let batches = members.chunks(lanes).zip(values.chunks_mut(lanes)).enumerate();
        let batches = batches.map(|(k, (members, values))| Batch { first: k * lanes, members, values });
        let (threads, queue) = (threads.min(batches.len()), Mutex::new(batches));
        let (cancelled, done) = (Arc::new(AtomicBool::new(false)), AtomicUsize::new(0));
        let work = || {
            CANCELLED.with(|flag| drop(flag.set(cancelled.clone())));
            let (mut case, mut failures) = (case.clone(), Failures::new());
            let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
            while let Some(mut batch) = next() {
                self.run_batch(&mut case, &mut batch, &mut failures)?;
                done.fetch_add(batch.members.len(), Relaxed);
            }
            Ok(failures)
        };
        let (sender, finished) = channel::<Result<Failures, Error>>();
        let outcome = thread::scope(|scope| {
            let spawn = |sender: std::sync::mpsc::Sender<_>| {
                thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || drop(sender.send(work())))
            };
            if threads > 0 && (0..threads).map_while(|_| spawn(sender.clone()).ok()).count() == 0 {
                return Err(Failure::Fault(Fault::Check("the system refused to start a thread".into())).into());
            }
            drop(sender);
            let mut failures = Failures::new();
            let mut wait = || loop {
                match finished.recv_timeout(POLL_INTERVAL) {
                    Ok(found) => failures.extend(found?),
                    Err(RecvTimeoutError::Timeout) => watch(done.load(Relaxed)).map_err(Failure::Fault)?,
                    Err(RecvTimeoutError::Disconnected) => return Ok::<_, Error>(()),
                }
            };
            wait().inspect_err(|_| cancelled.store(true, Relaxed)).map(|()| failures)
        });
        outcome.map(|mut failures| {
            failures.sort_by_key(|&(member, _)| member);
            failures
        })
    }

    fn run_batch(&self, case: &mut Case, batch: &mut Batch<'_>, failures: &mut Failures) -> Result<(), Error> {
        let (times, known) = (case.times.len(), failures.len());
        if let Some(Ok((values, failed))) =
            self.group(case).map(|all| all.run(case, batch.members, &mut check_cancelled))
        {
            for (lane, out) in batch.values.iter_mut().enumerate() {
                store(out, times, |at| values[at * self.lanes + lane]);
            }
            failures.extend(failed.into_iter().map(|(lane, error)| (batch.first + lane, error)));
        } else {
            // After a group's error too: only its members, one by one, can tell whose it is.
            for (k, (member, out)) in batch.members.iter().zip(batch.values.iter_mut()).enumerate() {
                check_cancelled().map_err(Failure::Fault)?;
                self.swept.iter().zip(*member).for_each(|(&at, &value)| case.parameters[at] = value);
                match self.study.values(case, &mut check_cancelled) {
                    Ok(values) => store(out, times, |at| values[at]),
                    Err(error @ Error::Run(Stop::Solver(Failure::Compile(_)))) => return Err(error),
                    Err(error) => failures.push((batch.first + k, error)),
                }
            }
        }
        failures[known..].iter().for_each(|&(member, _)| batch.values[member - batch.first].fill(f64::NAN));
        Ok(check_cancelled().map_err(Failure::Fault)?)
    }
}

/// Fills `[channel, time]` from `[time, channel]`.
fn store(out: &mut [f64], times: usize, value: impl Fn(usize) -> f64) {
    let channels = out.len() / times.max(1);
    for (channel, row) in out.chunks_mut(times.max(1)).enumerate() {
        row.iter_mut().enumerate().for_each(|(time, out)| *out = value(time * channels + channel));
    }
}
