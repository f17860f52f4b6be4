//! How the time of an event moves with the state and the parameters, by the implicit function theorem.

use super::maps::{Cotangents, Maps, Point};
use super::switches::{Place, Search, Switch};
use super::{Error, Reason};
use crate::sim::solver::vector::dot;

/// How far back a guard's own jump is looked for, relative to the time or the step.
const LOOK_BACK: f64 = 1e-7;
/// The most changes of decisions that are followed within one step.
pub const MOST_SWITCHES: usize = 10_000;

/// An event happens where a surface is zero. Its time moves by `-(normal · tangent) / speed`.
pub struct Shift {
    pub normal: Cotangents,
    /// How fast the surface's value changes along the motion; zero if the time has no derivative.
    pub speed: f64,
    /// What to report if a tangent would move a time that has no derivative.
    pub otherwise: Reason,
}

fn speed(normal: &Cotangents, rate: &[f64]) -> f64 {
    normal.time + dot(&normal.continuous, rate)
}

fn sizes(at: Point<'_>) -> [usize; 3] {
    [at.continuous, at.constants.discrete, at.constants.parameters].map(<[f64]>::len)
}

impl Shift {
    /// Of a trigger that fires at this point, after a step of this length. `None` if its time is fixed.
    pub fn of_trigger(
        maps: &mut Maps,
        trigger: usize,
        at: Point<'_>,
        rate: &[f64],
        step: f64,
    ) -> Result<Option<Self>, Error> {
        let (functions, otherwise) = (maps.functions.clone(), Reason::Grazing(trigger));
        let (map, element) = match trigger.checked_sub(functions.moving_clocks.len()) {
            None => (functions.clocks.filter(|_| functions.moving_clocks[trigger]), trigger),
            Some(guard) => (functions.guards, guard),
        };
        let Some(map) = map else { return Ok(None) };
        let (mut normal, mut picked) = (Cotangents::zeros(sizes(at)), vec![0.0; functions.width(map)]);
        picked[element] = 1.0;
        maps.pull(map, at, [&picked, &[]], &mut normal)?;
        if Some(map) == functions.clocks {
            // The surface is the clock's time less the present.
            return Ok(Some(Self { normal, speed: -1.0, otherwise }));
        }
        let normal = normal_of_jumping_guard(maps, element, at, rate, step)?.unwrap_or(normal);
        if normal.is_flat() {
            return Err(Error::Refused { time: at.time, reason: otherwise });
        }
        Ok(Some(Self { speed: speed(&normal, rate), normal, otherwise }))
    }

    /// Of a jump in the rate.
    pub fn of_switch(search: &mut Search<'_>, switch: &Switch) -> Result<Self, Error> {
        let (at, state) = (switch.sides[0].point(search.constants), switch.jumping[0]);
        let normal = search.normal(switch, sizes(at))?;
        if normal.is_flat() {
            return Err(Error::Refused { time: at.time, reason: Reason::HiddenSwitch(state) });
        }
        let [before, after] = switch.values.each_ref().map(|rate| speed(&normal, rate));
        Ok(Self { normal, speed: if before * after >= 0.0 { before } else { 0.0 }, otherwise: Reason::Sliding(state) })
    }
}

/// A guard such as a condition gets past zero by a jump. Then the decision behind that jump times the event.
fn normal_of_jumping_guard(
    maps: &mut Maps,
    guard: usize,
    at: Point<'_>,
    rate: &[f64],
    step: f64,
) -> Result<Option<Cotangents>, Error> {
    let Some(function) = maps.functions.switched_guards else { return Ok(None) };
    let search = &mut Search { maps, function, constants: at.constants };
    let to = Place::new(at.time, at.continuous);
    let mut from = to.along(rate, -LOOK_BACK * step.max(at.time.abs()));
    for _ in 0..MOST_SWITCHES {
        let Some(switch) = search.next(&from, &to)? else { break };
        if switch.jumping.contains(&guard) && switch.values[0][guard] * switch.values[1][guard] <= 0.0 {
            return Ok(Some(search.normal(&switch, sizes(at))?));
        }
        [_, from] = switch.sides;
    }
    Ok(None)
}
