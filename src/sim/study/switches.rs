//! Finds jumps that are no events, such as `if t < T` in a rate, along a straight path in time and state.

use super::maps::{Cotangents, Maps, Point, Switched};
use crate::sim::solver::{Constants, Failure};

/// A site after every decision.
const ALL: f64 = (1u64 << 40) as f64;
/// A switch is located to this fraction of the path.
const WIDTH: f64 = 1e-12;
/// A change is a jump if it is not much smaller than the change over an interval this many times as long.
const WIDER: f64 = 1000.0;

/// A time and a continuous state.
#[derive(Clone)]
pub struct Place {
    pub time: f64,
    pub continuous: Vec<f64>,
}

impl Place {
    pub fn new(time: f64, continuous: &[f64]) -> Self {
        Self { time, continuous: continuous.to_vec() }
    }

    /// Where this rate leads in that time.
    pub fn along(&self, rate: &[f64], time: f64) -> Self {
        let continuous = self.continuous.iter().zip(rate).map(|(x, rate)| x + time * rate);
        Self { time: self.time + time, continuous: continuous.collect() }
    }

    fn towards(&self, other: &Self, fraction: f64) -> Self {
        let between = |from: f64, to: f64| from + fraction * (to - from);
        let continuous = self.continuous.iter().zip(&other.continuous).map(|(&from, &to)| between(from, to));
        Self { time: between(self.time, other.time), continuous: continuous.collect() }
    }

    pub fn point<'a>(&'a self, constants: Constants<'a>) -> Point<'a> {
        Point::new(self.time, &self.continuous, constants)
    }
}

/// Where a decision changes, seen from just before and from just after.
pub struct Switch {
    pub sides: [Place; 2],
    pub values: [Vec<f64>; 2],
    /// The elements of the values that jump there.
    pub jumping: Vec<usize>,
}

pub struct Search<'a> {
    pub maps: &'a mut Maps,
    pub function: Switched,
    pub constants: Constants<'a>,
}

impl Search<'_> {
    fn hash_before(&mut self, site: f64, at: Point<'_>) -> Result<f64, Failure> {
        let (mut surface, mut hash) = ([0.0], [0.0]);
        self.maps.value(self.function.watched, Point { extra: &[site], ..at }, [&mut surface, &mut hash])?;
        Ok(hash[0])
    }

    /// A number that changes with any decision.
    pub fn decisions(&mut self, time: f64, continuous: &[f64]) -> Result<f64, Failure> {
        self.hash_before(ALL, Point::new(time, continuous, self.constants))
    }

    /// A change of decisions between two places, with none to be seen before it.
    pub fn next(&mut self, from: &Place, to: &Place) -> Result<Option<Switch>, Failure> {
        let first = self.decisions(from.time, &from.continuous)?;
        if first == self.decisions(to.time, &to.continuous)? {
            return Ok(None);
        }
        let (mut sides, mut width) = ([from.clone(), to.clone()], 1.0);
        while width > WIDTH {
            let middle = sides[0].towards(&sides[1], 0.5);
            let changed = self.decisions(middle.time, &middle.continuous)? != first;
            sides[usize::from(changed)] = middle;
            width /= 2.0;
        }
        let [before, after] = &sides;
        let mut value = |place: &Place| self.maps.vector(self.function.values, place.point(self.constants));
        let values = [value(before)?, value(after)?];
        let wide = [value(&after.towards(before, WIDER))?, value(&before.towards(after, WIDER))?];
        let jumps = |&i: &usize| {
            let change = (values[1][i] - values[0][i]).abs();
            let smooth = change <= 0.1 * (wide[1][i] - wide[0][i]).abs();
            !smooth && change > 1e-10 * (values[0][i].abs() + values[1][i].abs())
        };
        let jumping = (0..values[0].len()).filter(jumps).collect();
        Ok(Some(Switch { sides, values, jumping }))
    }

    /// The gradient of the surface that the switch lies on. It is zero for a decision that has none.
    pub fn normal(&mut self, switch: &Switch, sizes: [usize; 3]) -> Result<Cotangents, Failure> {
        let sides = switch.sides.each_ref().map(|side| side.point(self.constants));
        // The first decision that differs is the cause; its operands are the same smooth function on both sides.
        let (mut site, mut past) = (0.0, ALL);
        while past - site > 1.0 {
            let middle = (site + past) / 2.0;
            let agree = self.hash_before(middle, sides[0])? == self.hash_before(middle, sides[1])?;
            *if agree { &mut site } else { &mut past } = middle;
        }
        let mut normal = Cotangents::zeros(sizes);
        // A test for equality with a maximum is flat on the side where it holds.
        for side in sides {
            if normal.is_flat() {
                normal = Cotangents::zeros(sizes);
                self.maps.pull(
                    self.function.watched,
                    Point { extra: &[site], ..side },
                    [&[1.0], &[0.0]],
                    &mut normal,
                )?;
            }
        }
        Ok(normal)
    }
}
