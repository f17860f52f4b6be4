//! Turns what a run does into linear maps, and hands them to the tangents and the tape.

use std::sync::Arc;

use super::maps::{Map, Maps, Point, Switched};
use super::reader::Reader;
use super::shifts::{MOST_SWITCHES, Shift};
use super::switches::{Place, Search};
use super::tangents::{Direction, Tangents};
use super::tape::Tape;
use super::{Case, Error, Poll, Reason, Study, advance};
use crate::sim::run::{Cause, Observer, Routine, Run, State, Stop};
use crate::sim::solver::{Constants, Control, Span, Stages, Stepper, Tableau, resolution, scale};

/// Events at one instant move together if their shifts agree to this fraction.
const TOGETHER: f64 = 1e-6;

/// An instant whose time may move, until it is known which triggers set that time.
struct Arrival {
    state: State,
    /// The length of the step that led here; zero at the start.
    step: f64,
    /// The jump that the loop makes before it looks for triggers.
    settle: Option<Map>,
}

pub struct Follower<'a> {
    study: &'a Study,
    pub reader: Reader<'a>,
    maps: Maps,
    tableau: Arc<Tableau>,
    stages: Stages,
    control: Control,
    /// For a reverse pass, one mixed direction that sets the steps and finds what must be refused, if either is needed.
    pub tangents: Option<Tangents>,
    pub tape: Option<Tape>,
    /// The run pauses when the tape has this many bytes, or has reached this time.
    pub limits: (usize, f64),
    /// The factor by which each wanted direction is too long, and their derivatives as `[time, direction, channel]`.
    scales: Vec<f64>,
    pub derivatives: Vec<f64>,
    /// The continuous state at the start of the step under way, and the rate's decisions there if they are known.
    start: Vec<f64>,
    decisions: Option<f64>,
    /// The longest step that the tangents are expected to allow.
    longest: f64,
    arrival: Option<Arrival>,
    /// Whether the tangents follow an event that moves.
    shifted: bool,
    slopes: Vec<f64>,
}

/// Large parameters are varied in proportion, so that the absolute tolerance suits their derivatives too.
fn typical_change(parameter: f64) -> f64 {
    parameter.abs().max(1.0).log2().floor().exp2()
}

impl<'a> Follower<'a> {
    /// For the derivatives by each of these parameters.
    pub fn forward<'poll: 'a>(
        study: &'a Study,
        case: &'a Case,
        wrt: &[usize],
        run: &Run,
        poll: Poll<'poll>,
    ) -> Result<Self, Error> {
        let scales: Vec<f64> = wrt.iter().map(|&at| typical_change(case.parameters[at])).collect();
        let directions = wrt.iter().zip(&scales).map(|(&at, &scale)| vec![(at, scale)]).collect();
        let mut follower = Self::new(study, case, Some(directions), run, poll)?;
        follower.scales = scales;
        Ok(follower)
    }

    /// For a reverse pass that will give the gradient by these parameters.
    pub fn taping<'poll: 'a>(
        study: &'a Study,
        case: &'a Case,
        wrt: &[usize],
        run: &Run,
        poll: Poll<'poll>,
    ) -> Result<Self, Error> {
        let functions = study.functions()?;
        let shifts = functions.guards.is_some() || functions.moving_clocks.contains(&true);
        let needed = run.stepper.is_adaptive() || shifts || functions.switched_rate.is_some();
        // Weights with no simple relation between them, so that the effects of parameters do not cancel.
        let weight = |at: usize| (1.0 + (1e3 * (at as f64 + 2.5).ln()).fract()) * typical_change(case.parameters[at]);
        let mixed = needed.then(|| vec![wrt.iter().map(|&at| (at, weight(at))).collect()]);
        Ok(Self { tape: Some(Tape::default()), ..Self::new(study, case, mixed, run, poll)? })
    }

    fn new<'poll: 'a>(
        study: &'a Study,
        case: &'a Case,
        directions: Option<Vec<Direction>>,
        run: &Run,
        poll: Poll<'poll>,
    ) -> Result<Self, Error> {
        let (tableau, sizes) = (case.method.differentiated().clone(), study.sizes());
        let control = Control { adaptive: run.stepper.is_adaptive(), ..case.control };
        let tangents = directions.map(|directions| Tangents::new(directions, sizes, tableau.stages.len()));
        Ok(Self {
            study,
            reader: Reader::new(study, &case.times, poll),
            maps: Maps::new(study.functions()?, tangents.as_ref().map_or(1, |tangents| tangents.lanes)),
            stages: Stages::new(study.system.ode.clone(), tableau.clone(), control),
            slopes: vec![0.0; sizes[0] * tableau.stages.len()],
            tableau,
            control,
            tangents,
            tape: None,
            limits: (usize::MAX, f64::INFINITY),
            scales: Vec::new(),
            derivatives: Vec::new(),
            start: vec![0.0; sizes[0]],
            decisions: None,
            longest: f64::INFINITY,
            arrival: None,
            shifted: false,
        })
    }

    /// Follows a run that has not done anything yet through its initial values.
    pub fn begin(&mut self, run: &Run) -> Result<(), Error> {
        self.arrival = Some(Arrival { state: run.state.clone(), step: 0.0, settle: None });
        self.through_jump(self.maps.functions.initial, Point::of(&run.state))
    }

    /// Advances the run, and says whether it read all times before it met one of the limits.
    pub fn follow(&mut self, run: &mut Run) -> Result<bool, Error> {
        while let Some(time) = self.reader.next_time() {
            let arrived = advance(run, time, self);
            self.reader.check()?;
            if !arrived? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn unless_failed(&mut self, work: impl FnOnce(&mut Self) -> Result<(), Error>) {
        if self.reader.error.is_none() {
            self.reader.error = work(self).err();
        }
    }

    fn through_jump(&mut self, map: Map, at: Point<'_>) -> Result<(), Error> {
        self.tape.iter_mut().for_each(|tape| tape.jump(map, at));
        self.tangents.iter_mut().try_for_each(|tangents| tangents.jump(&mut self.maps, map, at))?;
        self.note_jump();
        Ok(())
    }

    fn note_jump(&mut self) {
        self.decisions = None;
        self.tape.iter_mut().for_each(Tape::note_new_discrete_state);
    }

    /// Follows one of the run's steps, which ended in `state`.
    fn through_step(&mut self, span: Span<'_>, state: &State, slopes: Option<&[f64]>) -> Result<(), Error> {
        let constants = state.constants();
        let Some(function) = self.maps.functions.switched_rate else { return self.integrate(span, constants, slopes) };
        let mut search = Search { maps: &mut self.maps, function, constants };
        let before = self.decisions.map_or_else(|| search.decisions(span.t, span.x), Ok)?;
        let unchanged = before == *self.decisions.insert(search.decisions(state.time, &state.continuous)?);
        if unchanged {
            self.refuse_sticking(function, span, constants, before)?;
            return self.integrate(span, constants, slopes);
        }
        let (mut from, to) = (Place::new(span.t, span.x), Place::new(state.time, &state.continuous));
        let (mut searched, mut slopes) = (from.clone(), slopes);
        for _ in 0..MOST_SWITCHES {
            let mut search = Search { maps: &mut self.maps, function, constants };
            let Some(switch) = search.next(&searched, &to)? else {
                let rest = Span { t: from.time, h: to.time - from.time, x: &from.continuous };
                return self.integrate(rest, constants, slopes);
            };
            searched = switch.sides[1].clone();
            if switch.jumping.is_empty() {
                continue;
            }
            let (shift, time) = (Shift::of_switch(&mut search, &switch)?, switch.sides[0].time);
            // A switch at a fixed time leaves the step whole, and so its derivative that of the numbers computed.
            let is_timed = shift.normal.continuous.iter().all(|&slope| slope == 0.0);
            if !is_timed || self.is_moved(&shift) != Ok(false) {
                self.integrate(Span { t: from.time, h: time - from.time, x: &from.continuous }, constants, None)?;
                self.arrive(time, &[(0, Some(shift))], &switch.values[0])?;
                self.leave(&switch.values[1]);
                (from, slopes) = (searched.clone(), None);
            }
        }
        Err(Error::Refused { time: span.t, reason: Reason::HiddenSwitch(0) })
    }

    fn is_moved(&self, shift: &Shift) -> Result<bool, Reason> {
        let moves = self.tangents.as_ref().map(|tangents| tangents.moves(Some(shift))).transpose()?;
        Ok(moves.is_some_and(|moves| moves.iter().any(|&shift| shift != 0.0)))
    }

    /// A fixed step can stick beside a jump that only its stages cross. Its first slope then points across.
    fn refuse_sticking(
        &mut self,
        function: Switched,
        span: Span<'_>,
        constants: Constants<'_>,
        decisions: f64,
    ) -> Result<(), Error> {
        if self.control.adaptive || !self.tableau.is_explicit() {
            return Ok(());
        }
        let (from, mut search) = (Place::new(span.t, span.x), Search { maps: &mut self.maps, function, constants });
        let ahead = from.along(&search.maps.vector(function.values, from.point(constants))?, span.h);
        if search.decisions(ahead.time, &ahead.continuous)? != decisions
            && let Some(switch) = search.next(&from, &ahead)?.filter(|switch| !switch.jumping.is_empty())
        {
            let shift = Shift::of_switch(&mut search, &switch)?;
            self.is_moved(&shift).map_err(|reason| Error::Refused { time: span.t, reason })?;
        }
        Ok(())
    }

    /// Covers a span with one step, or with as many as keep the tangents within the tolerances.
    /// The run's own steps cannot be trusted for that: they grow without bound where its state rests.
    fn integrate(&mut self, span: Span<'_>, constants: Constants<'_>, mut known: Option<&[f64]>) -> Result<(), Error> {
        if let (None, Some(tape), Some(slopes)) = (&self.tangents, &mut self.tape, known) {
            tape.step(span, slopes, constants);
            return Ok(());
        }
        let (mut t, mut left, mut x, mut next) = (span.t, span.h, span.x.to_vec(), span.x.to_vec());
        while left > 0.0 && !x.is_empty() {
            let pieces = (0.8 * left / self.longest).ceil().max(1.0);
            let piece = Span { t, h: left / pieces, x: &x };
            let shortest = !self.control.adaptive || piece.h <= resolution(t.max(span.h));
            let error = match self.attempt(piece, constants, known.take().filter(|_| pieces == 1.0), &mut next) {
                Err(error) if shortest || !error.may_pass_with_a_shorter_step() => return Err(error),
                outcome => outcome.unwrap_or(f64::INFINITY),
            };
            if self.control.adaptive {
                let offered = piece.h * scale(error, self.tableau.error_order);
                self.longest = if offered >= piece.h { offered.max(self.longest) } else { offered };
            }
            if error <= 1.0 || shortest {
                self.tangents.iter_mut().for_each(Tangents::accept);
                self.tape.iter_mut().for_each(|tape| tape.step(piece, &self.slopes, constants));
                (t, left) = (t + piece.h, left - piece.h);
                std::mem::swap(&mut x, &mut next);
            } else {
                self.longest = self.longest.min(0.7 * piece.h);
            }
            self.reader.count_step()?;
        }
        Ok(())
    }

    /// Tries one step, and gives the error in the tangents. `next` is set unless the slopes are known.
    fn attempt(
        &mut self,
        span: Span<'_>,
        constants: Constants<'_>,
        known: Option<&[f64]>,
        next: &mut [f64],
    ) -> Result<f64, Error> {
        match known {
            Some(slopes) => self.slopes.copy_from_slice(slopes),
            None => self.stages.take(span, constants, next, &mut self.slopes)?,
        }
        let Some(tangents) = &mut self.tangents else { return Ok(0.0) };
        tangents.attempt(&mut self.maps, &mut self.stages, &self.tableau, (span, &self.slopes), constants)?;
        if let Some(state) = tangents.non_finite() {
            return Err(Error::Refused { time: span.t, reason: Reason::NonFinite(state) });
        }
        Ok(if self.control.adaptive { tangents.error(&self.tableau, span.h, &self.control) } else { 0.0 })
    }

    /// Follows the triggers that set the time of this instant.
    fn through_arrival(&mut self, state: &State, step: f64, fired: &[f64]) -> Result<(), Error> {
        let (at, functions) = (Point::of(state), self.maps.functions.clone());
        // A guard that fires at the very start was not located there.
        let candidates = if step == 0.0 { functions.moving_clocks.len() } else { fired.len() };
        let triggers =
            (0..candidates.min(fired.len())).filter(|&trigger| fired[trigger] != 0.0 && !self.study.inert[trigger]);
        if triggers.clone().all(|trigger| functions.moving_clocks.get(trigger) == Some(&false)) {
            return Ok(());
        }
        let rate = self.maps.vector(functions.rate, at)?;
        let shift = |trigger| Ok((trigger, Shift::of_trigger(&mut self.maps, trigger, at, &rate, step)?));
        let shifts = triggers.map(shift).collect::<Result<Vec<_>, Error>>()?;
        self.arrive(state.time, &shifts, &rate)
    }

    fn arrive(&mut self, time: f64, shifts: &[(usize, Option<Shift>)], rate: &[f64]) -> Result<(), Error> {
        let (Some(tangents), [(first, shift), others @ ..]) = (&mut self.tangents, shifts) else { return Ok(()) };
        let refuse = |reason| Error::Refused { time, reason };
        let moves = tangents.moves(shift.as_ref()).map_err(refuse)?;
        for (other, shift) in others {
            let apart = |(a, b): (&f64, &f64)| (a - b).abs() > TOGETHER * a.abs().max(b.abs()) + resolution(time);
            if moves.iter().zip(&tangents.moves(shift.as_ref()).map_err(refuse)?).any(apart) {
                return Err(refuse(Reason::Coincidence(*first, *other)));
            }
        }
        if let Some(shift) = shift.as_ref().filter(|_| moves.iter().any(|&shift| shift != 0.0)) {
            tangents.arrive(moves, rate);
            self.tape.iter_mut().for_each(|tape| tape.arrive(shift, rate));
            self.shifted = true;
        }
        Ok(())
    }

    fn leave(&mut self, rate: &[f64]) {
        if std::mem::take(&mut self.shifted) {
            self.tangents.iter_mut().for_each(|tangents| tangents.leave(rate));
            self.tape.iter_mut().for_each(|tape| tape.leave(rate));
        }
    }

    /// Ends the instant, at which the signals were read for these of the times.
    fn through_sample(&mut self, at: Point<'_>, times: std::ops::Range<usize>) -> Result<(), Error> {
        if self.shifted {
            let rate = self.maps.vector(self.maps.functions.rate, at)?;
            self.leave(&rate);
        }
        match (&mut self.tape, &mut self.tangents) {
            _ if times.is_empty() => {}
            (Some(tape), _) => tape.read(at, times),
            (None, Some(tangents)) => {
                let (rows, width) = (tangents.read(&mut self.maps, at)?, self.study.signals.width());
                let scales = self.scales.iter().flat_map(|scale| std::iter::repeat_n(scale, width));
                let wanted = rows.iter().zip(scales).map(|(tangent, scale)| tangent / scale);
                times.for_each(|_| self.derivatives.extend(wanted.clone()));
            }
            (None, None) => {}
        }
        Ok(())
    }
}

impl Observer for Follower<'_> {
    const FOLLOWS_STEPS: bool = true;

    #[inline]
    fn proceed(&mut self, state: &State) -> bool {
        self.start.copy_from_slice(&state.continuous);
        let has_room = self.tape.as_ref().is_none_or(|tape| tape.bytes() < self.limits.0);
        self.reader.proceed(state) && has_room && state.time < self.limits.1
    }

    fn step(&mut self, start: f64, state: &State, cause: Option<Cause>, stepper: &Stepper) {
        let (h, x) = (state.time - start, std::mem::take(&mut self.start));
        self.unless_failed(|this| this.through_step(Span { t: start, h, x: &x }, state, stepper.slopes()));
        self.start = x;
        let can_move = self.maps.functions.guards.is_some() || self.maps.functions.moving_clocks.contains(&true);
        self.arrival = (cause.is_some() && can_move).then(|| Arrival { state: state.clone(), step: h, settle: None });
    }

    fn round(&mut self, fired: &[f64]) {
        if let Some(Arrival { state, step, settle }) = self.arrival.take() {
            self.unless_failed(|this| {
                this.through_arrival(&state, step, fired)?;
                settle.map_or(Ok(()), |map| this.through_jump(map, Point::of(&state)))
            });
        }
    }

    fn jump(&mut self, jump: &Arc<Routine>, state: &State, cause: &[f64]) {
        let at = Point { extra: cause, ..Point::of(state) };
        match (self.maps.functions.jump(jump), &mut self.arrival) {
            (None, _) => self.note_jump(),
            (Some(map), Some(arrival)) => arrival.settle = Some(map),
            (Some(map), None) => self.unless_failed(|this| this.through_jump(map, at)),
        }
    }

    #[inline]
    fn sample(&mut self, state: &State, ticked: &[bool]) -> Result<(), Stop> {
        let done = self.reader.done;
        self.reader.sample(state, ticked)?;
        self.round(&[]);
        if self.shifted || self.reader.done > done {
            self.unless_failed(|this| this.through_sample(Point::of(state), done..this.reader.done));
        }
        Ok(())
    }
}
