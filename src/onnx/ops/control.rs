//! If, Loop and Scan. `onnx::control` decides between real branches and loops, folding and unrolling.

use super::prelude::*;
use crate::onnx::control::{Loop, Trip, branch, check_not_failed, row, single};
use crate::onnx::item::{Item, Operand, Ragged};
use crate::onnx::limits;
use crate::onnx::plan::passes_through;
use crate::onnx::schema::GraphProto;
use crate::onnx::signature::{declared_elem, declared_shape};

pub const OPERATORS: &[Operator] =
    &[op("If", 1, if_), op("Loop", 1, loop_), op("Scan", 8, batched_scan), op("Scan", 9, scan)];

fn if_(n: &mut Node) -> Result<()> {
    let graphs: [&GraphProto; 2] = [n.required("else_branch")?, n.required("then_branch")?];
    let condition = n.scalar_input(0, DType::Bool, "the condition")?;
    let items = branch(n, condition, |n, taken| {
        let items = n.subgraph(graphs[usize::from(taken)], Vec::new())?;
        ensure!(items.len() == n.output_count(), "a branch gives {} outputs, not {}", items.len(), n.output_count());
        let wanted: Vec<_> = items.into_iter().enumerate().map(|(slot, item)| n.wants(slot).then_some(item)).collect();
        check_not_failed(wanted.iter().flatten())?;
        Ok(wanted)
    })?;
    items.into_iter().try_for_each(|item| n.output_item(item))
}

/// A body with the values that it carries. Those that it only hands on are not carried, but
/// bound as they are, so that weights and shapes among them stay constants.
struct Carrier<'m> {
    graph: &'m GraphProto,
    initial: Vec<Item>,
    changing: Vec<usize>,
    /// The body's outputs that come before the carried ones.
    skipped: usize,
    /// The scan outputs that something uses, counted from the first.
    kept_rows: Vec<usize>,
}

impl<'m> Carrier<'m> {
    /// The carried values start at these slots among the body's inputs and outputs.
    fn new(n: &Node, graph: &'m GraphProto, initial: Vec<Item>, first_input: usize, skipped: usize) -> Result<Self> {
        let (count, given) = (initial.len(), graph.output.len());
        ensure!(given >= skipped + count.max(n.output_count()), "its body gives too few outputs: {given}");
        let handed_on = passes_through(graph, first_input, skipped);
        let changing = (0..count).filter(|&slot| !handed_on[slot]).collect();
        let kept_rows = (0..n.output_count().saturating_sub(count)).filter(|row| n.wants(count + row)).collect();
        Ok(Self { graph, initial, changing, skipped, kept_rows })
    }

    fn carried(&self, all: &[Item]) -> Vec<Item> {
        self.changing.iter().map(|&slot| all[slot].clone()).collect()
    }

    fn all(&self, carried: &[Item]) -> Vec<Item> {
        let mut all = self.initial.clone();
        self.changing.iter().zip(carried).for_each(|(&slot, item)| all[slot] = item.clone());
        all
    }

    fn trip(&self, go: Value, outputs: &[Item]) -> Result<Trip> {
        let (all, rows) = outputs[self.skipped..].split_at(self.initial.len());
        let carried = self.carried(all);
        check_not_failed(&carried)?;
        Ok(Trip { go, carried, rows: self.kept_rows.iter().map(|&kept| row(&rows[kept])).collect::<Result<_>>()? })
    }

    /// The node's outputs. A stack that no trip has given a shape takes the declared one.
    fn outputs(&self, n: &mut Node, carried: &[Item], stacks: &[Item]) -> Result<Vec<Item>> {
        let mut outputs = self.all(carried);
        outputs.resize(outputs.len().max(n.output_count()), Item::Nothing);
        for (position, kept) in self.kept_rows.iter().enumerate() {
            let slot = self.initial.len() + kept;
            outputs[slot] = stacks.get(position).cloned().map_or_else(|| self.empty_stack(n, slot), Ok)?;
        }
        Ok(outputs)
    }

    fn empty_stack(&self, n: &mut Node, slot: usize) -> Result<Item> {
        let info = &self.graph.output[self.skipped + slot];
        let (Ok(elem), Some(shape)) = (declared_elem(info), declared_shape(info)) else {
            refuse!("it has no trips, and nothing tells the shape of its scan output {:?}", info.name())
        };
        let ty = Type::new(n.dtype_of(elem), &shape).stacked(0);
        Ok(Item::Tensor(Operand { value: n.zeros(&ty)?, elem }))
    }
}

fn items_from(n: &Node, slots: std::ops::Range<usize>) -> Result<Vec<Item>> {
    slots.map(|slot| n.item(slot).cloned()).collect()
}

fn loop_<'a, 'm>(n: &mut Node<'a, 'm>) -> Result<()> {
    let graph: &GraphProto = n.required("body")?;
    let limit = n.has(0).then(|| n.scalar_input(0, DType::I64, "the trip count")).transpose()?;
    let (always, is_conditional) = (n.bool(true), n.has(1));
    let go = if is_conditional { n.scalar_input(1, DType::Bool, "the condition")? } else { always };
    let carrier = Carrier::new(n, graph, items_from(n, 2..n.input_count())?, 2, 1)?;
    let body = |n: &mut Node<'a, 'm>, i, carried: &[Item]| {
        let mut inputs = Vec::new();
        for (slot, (value, elem)) in [(i, Elem::I64), (always, Elem::Bool)].into_iter().enumerate() {
            let is_vector = graph.input.get(slot).and_then(declared_shape).is_some_and(|shape| shape[..] == [1]);
            inputs.push(Item::Tensor(Operand { value: if is_vector { n.flatten(value)? } else { value }, elem }));
        }
        let outputs = n.subgraph(graph, [inputs, carrier.all(carried)].concat())?;
        // Without a condition input, the specification ignores the body's condition.
        let go = if is_conditional { single(n, &outputs[0], DType::Bool, "the body's condition")? } else { always };
        carrier.trip(go, &outputs)
    };
    let initial = carrier.carried(&carrier.initial);
    let outcome = n.with_lists_as_rows(graph, |n| Loop { limit, capacity: None, go, initial, body: &body }.lower(n))?;
    carrier.outputs(n, &outcome.carried, &outcome.stacks)?.into_iter().try_for_each(|item| n.output_item(item))
}

/// An attribute with one entry per scan input or output, all 0 by default.
fn per_scan(n: &Node, name: &str, count: usize) -> Result<Vec<i64>> {
    let entries = n.attr(name, vec![0; count])?;
    ensure!(entries.len() == count, "attribute `{name}` has {} entries, not {count}", entries.len());
    let is_valid = !name.ends_with("directions") || entries.iter().all(|entry| matches!(entry, 0 | 1));
    ensure!(is_valid, "attribute `{name}` may only hold 0 and 1");
    Ok(entries)
}

/// The initial states and the scan inputs, which start at this slot.
fn scan_inputs(n: &Node, first: usize) -> Result<(Vec<Item>, Vec<Item>)> {
    let (mut states, count) = (items_from(n, first..n.input_count())?, n.required::<usize>("num_scan_inputs")?);
    ensure!((1..=states.len()).contains(&count), "attribute `num_scan_inputs` is {count}, for {} inputs", states.len());
    let scanned = states.split_off(states.len() - count);
    Ok((states, scanned))
}

/// A scan input, with its trips along axis 0 in the order in which they run.
fn scanned_rows(n: &mut Node, item: &Item, axis: i64, direction: i64) -> Result<Ragged> {
    let x = match *item {
        Item::Tensor(x) => {
            let axis = axis_index(axis, n.rank(x.value))?;
            Ragged::full(n, x, axis)
        }
        Item::Ragged(x) if axis_index(axis, n.rank(x.buffer))? == x.axis => x,
        _ => refuse!("a scan input must be a tensor, whose other axes have fixed lengths"),
    };
    let rows = Ragged { buffer: n.move_axis(x.buffer, x.axis, 0)?, axis: 0, ..x };
    if direction == 1 { reversed(n, rows) } else { Ok(rows) }
}

fn reversed(n: &mut Node, x: Ragged) -> Result<Ragged> {
    let capacity = x.capacity(n);
    if x.known_length(n) == Some(capacity) {
        return Ok(Ragged { buffer: n.flip(x.buffer, x.axis)?, ..x });
    }
    let (last, steps) = (n.binary_with(Binary::Sub, x.length, 1.0)?, n.iota(capacity)?);
    let indices = n.sub(last, steps)?;
    Ok(Ragged { buffer: n.gather(x.buffer, indices, x.axis)?, ..x })
}

/// Runs the body over the rows, and gives the node's outputs with the trips along axis 0.
fn scan_rows<'a, 'm>(n: &mut Node<'a, 'm>, states: Vec<Item>, scanned: &[Ragged]) -> Result<Vec<Item>> {
    let graph = n.required("body")?;
    let (carrier, go) = (Carrier::new(n, graph, states, 0, 0)?, n.bool(true));
    let body = |n: &mut Node<'a, 'm>, i, carried: &[Item]| {
        let rows = scanned.iter().map(|x| n.row_at(x, i)).collect::<Result<_>>()?;
        let outputs = n.subgraph(graph, [carrier.all(carried), rows].concat())?;
        carrier.trip(go, &outputs)
    };
    let (limit, capacity) = (Some(n.common_length(scanned)?), Some(scanned[0].capacity(n)));
    let outcome = Loop { limit, capacity, go, initial: carrier.carried(&carrier.initial), body: &body }.lower(n)?;
    carrier.outputs(n, &outcome.carried, &outcome.stacks)
}

fn scan(n: &mut Node) -> Result<()> {
    let (states, scanned) = scan_inputs(n, 0)?;
    let (axes, directions) =
        (per_scan(n, "scan_input_axes", scanned.len())?, per_scan(n, "scan_input_directions", scanned.len())?);
    let rows =
        scanned.iter().zip(axes).zip(directions).map(|((x, axis), direction)| scanned_rows(n, x, axis, direction));
    let (rows, carried) = (rows.collect::<Result<Vec<_>>>()?, states.len());
    let stacks = n.required::<&GraphProto>("body")?.output.len().saturating_sub(carried);
    let (axes, directions) = (per_scan(n, "scan_output_axes", stacks)?, per_scan(n, "scan_output_directions", stacks)?);
    for (slot, mut item) in scan_rows(n, states, &rows)?.into_iter().enumerate() {
        if slot >= carried && item != Item::Nothing {
            let stack = scanned_rows(n, &item, 0, directions[slot - carried])?;
            let axis = axis_index(axes[slot - carried], n.rank(stack.buffer))?;
            item = Item::Ragged(Ragged { buffer: n.move_axis(stack.buffer, 0, axis)?, axis, ..stack }).settled(n)?;
        }
        n.output_item(item)?;
    }
    Ok(())
}

/// In opset 8, axis 0 of every input and output is a batch.
fn batched_scan(n: &mut Node) -> Result<()> {
    ensure!(!n.has(0), "input `sequence_lens` is not supported; export the model with opset 9 or later");
    let (states, scanned) = scan_inputs(n, 1)?;
    let directions = per_scan(n, "directions", scanned.len())?;
    let batches = states.iter().chain(&scanned).map(|x| scanned_rows(n, x, 0, 0)).collect::<Result<Vec<_>>>()?;
    let length = n.common_length(&batches)?;
    let count = n.splat(length).map_or(0, |count| count.int());
    ensure!((1..=limits::UNROLLED_TRIPS as i64).contains(&count), "its batch must have 1 to 1024 members");
    let mut members = Vec::new();
    for member in 0..count {
        let member = n.int(member);
        let mut own = batches.iter().map(|batch| n.row_at(batch, member)).collect::<Result<Vec<_>>>()?;
        let rows = own.split_off(states.len());
        let rows = rows.iter().zip(&directions).map(|(x, &direction)| scanned_rows(n, x, 0, direction));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        members.push(scan_rows(n, own, &rows)?);
    }
    for slot in 0..n.output_count() {
        if !n.wants(slot) {
            n.skip_output();
            continue;
        }
        let parts = members.iter().map(|outputs| row(&outputs[slot])).collect::<Result<Vec<_>>>()?;
        let joined = n.stack(&parts.iter().map(|part| part.value).collect::<Vec<_>>(), 0)?;
        n.output_as(joined, parts[0].elem)?;
    }
    Ok(())
}
