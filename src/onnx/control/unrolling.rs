//! Lowers a loop's body once per trip, with the iteration number a constant.

use super::looping::{Loop, Outcome, Trip};
use super::{branch, single};
use crate::jit::{DType, Result, Value};
use crate::onnx::item::{Item, Operand, Ragged};
use crate::onnx::node::Node;
use crate::onnx::{Elem, ensure, limits, refuse};

pub(super) enum Unrolled {
    Done(Outcome),
    /// No bound on the trips is known at import.
    Unbounded,
    TooLong,
}

impl<'a, 'm> Loop<'_, 'a, 'm> {
    /// Gives no scan outputs if there is no trip, as nothing tells their shapes.
    pub(super) fn unroll(&self, n: &mut Node<'a, 'm>) -> Result<Unrolled> {
        let limit = self.known_limit(n);
        let mut last = Trip { go: self.go, carried: self.initial.clone(), rows: Vec::new() };
        let (mut stacks, mut length) = (Vec::<Vec<Operand>>::new(), n.int(0));
        for i in 0..limit.unwrap_or(i64::MAX) {
            if n.is_all(last.go, 0.0) {
                break;
            }
            if self.has_open_limit(n) || (limit.is_none() && !n.is_constant(last.go)) {
                return Ok(Unrolled::Unbounded);
            }
            if i as usize >= limits::UNROLLED_TRIPS {
                return Ok(Unrolled::TooLong);
            }
            let (i, taken) = (n.int(i), n.convert(last.go, DType::I64)?);
            length = n.add(length, taken)?;
            last = if n.is_constant(last.go) {
                (self.body)(n, i, &last.carried)?
            } else {
                self.guarded_trip(n, i, &last)?
            };
            stacks.resize(last.rows.len(), Vec::new());
            stacks.iter_mut().zip(&last.rows).for_each(|(stack, &row)| stack.push(row));
        }
        let stacks = stacks.iter().map(|rows| stacked(n, rows, length)).collect::<Result<_>>()?;
        Ok(Unrolled::Done(Outcome { carried: last.carried, stacks }))
    }

    /// A trip that runs only if the one before says so.
    fn guarded_trip(&self, n: &mut Node<'a, 'm>, i: Value, before: &Trip) -> Result<Trip> {
        let mut row_count = 0;
        let mut items = branch(n, before.go, |n, taken| {
            let stop = n.bool(false);
            let trip = if taken {
                (self.body)(n, i, &before.carried)?
            } else {
                Trip { go: stop, carried: before.carried.clone(), rows: Vec::new() }
            };
            row_count = row_count.max(trip.rows.len());
            let go = Item::Tensor(Operand { value: trip.go, elem: Elem::Bool });
            let rows = (0..row_count).map(|slot| trip.rows.get(slot).copied().map(Item::Tensor));
            Ok([go].into_iter().chain(trip.carried).map(Some).chain(rows).collect())
        })?;
        let rows = items.split_off(items.len() - row_count).iter().map(row).collect::<Result<_>>()?;
        Ok(Trip { go: single(n, &items.remove(0), DType::Bool, "the condition")?, carried: items, rows })
    }
}

/// One trip's part of a scan output.
pub fn row(item: &Item) -> Result<Operand> {
    super::check_not_failed([item])?;
    match item {
        Item::Tensor(row) => Ok(*row),
        _ => refuse!("each trip must give its scan outputs as tensors of fixed shape"),
    }
}

fn stacked(n: &mut Node, rows: &[Operand], length: Value) -> Result<Item> {
    let alike = rows.iter().all(|row| row.elem == rows[0].elem && n.ty(row.value) == n.ty(rows[0].value));
    ensure!(alike, "a scan output has different shapes or types on different trips");
    let buffer = n.stack(&rows.iter().map(|row| row.value).collect::<Vec<_>>(), 0)?;
    Item::Ragged(Ragged { buffer, elem: rows[0].elem, axis: 0, length }).settled(n)
}
