"""Traces each block and event of a diagram into its pieces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._errors import TraceError
from .._trace import Watch, describe
from .._trace.context import refusal
from ..events import Event
from .block import Block
from .callbacks import Callback, PythonCallback, UpdateCallback
from .cell import Array, Cell, Element, Symbol, built_in, defining_names, numbers_of, parameters_in, plain_numbers
from .clocks import check_clock, fields
from .expansion import expanded
from .flatten import Diagram
from .history import capacity_for, pushing
from .ports import labelled_width
from .protocol import At, Clock, Definition, Direction, Updates
from .reader import NeedsPython, Piece, Reader, Retrace, Traced
from .subsystem import Boundary, Container

_REFUSED_BLOCK_HOOKS = ("step", "solve", "buffer", "revert", "set_solver", "derivative")
_REFUSED_EVENT_HOOKS = ("detect", "buffer", "estimate")


class Timer(NamedTuple):
    """A clock of one element. Its fields are constants, or the results of a piece."""

    sizes: tuple[int, ...]
    constants: tuple[tuple[float, ...], ...] | None
    piece: Piece | None
    ascending: bool = False


@dataclass(eq=False)
class Part:
    """One traced block or event. A response that is None runs in Python."""

    cell: Cell
    name: str
    output: Piece | None = None
    output_count: int = 0
    rate: Piece | None = None
    # Those of `_clocks`, then those of `_edges`, then a recorder's.
    timers: list[Timer] = field(default_factory=list)
    edges: range = range(0)
    ticks: list[Piece | None] = field(default_factory=list)
    guards: Piece | None = None
    directions: list[Direction] = field(default_factory=list)
    crossings: list[Piece | None] = field(default_factory=list)
    stepped: Piece | None = None
    # Gives the place and the contents of a new row of the history.
    # Add a row to the history: within an instant, and after it.
    push: tuple[Piece, Piece] | None = None
    # Gives the initial state, where that depends on a Parameter.
    start: Piece | None = None


def overrides(element: Element, name: str, base: type) -> bool:
    return getattr(type(element), name) is not getattr(base, name)


def defines(element: Element, name: str, base: type = Definition) -> bool:
    """Whether its built-in class has that function of the protocol."""
    return getattr(built_in(element), name).__func__ is not getattr(base, name)


def runs_in_python(block: Block) -> bool:
    """Whether it is a subclass that writes its own outputs."""
    if overrides(block, "update", Block):
        return True
    defined = defines(block, "_output") or defines(block, "_start", Block) or defines(block, "_records")
    return not defined and block.op_alg is None and getattr(block, "initial_value", None) is None


def tunables_of(element: Element) -> dict[str, Array]:
    """The attributes that are run-time values."""
    names = list(element._tunable)
    if element._cell.switchable or isinstance(element, Event):
        names.extend(element._switches)
    elif isinstance(element, Block):
        names.append("_given")
    values = {name: plain_numbers(getattr(element, name, None)) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def holds_parameters(element: Element) -> bool:
    attributes = vars(element)
    return any(parameters_in(attributes.get(name)) for name in defining_names(element))


def history_span(block: Block) -> float | None:
    span = built_in(block)._history()
    return None if span is None else float(np.max(numbers_of(span)))


class Compiler:
    """Holds what the pieces of one diagram share.

    `varying` is as in `Watch`, and `sizes` guesses the lengths of both state vectors.
    """

    def __init__(
        self, diagram: Diagram, varying: set[Any], dt: float | None, sizes: tuple[int, int], replays_faults: bool
    ) -> None:
        self.diagram, self.varying, self.sizes, self.replays_faults = diagram, varying, sizes, replays_faults
        self.tolerance = min(container.tolerance_fpi for container in diagram.containers)
        self.iterations = max(container.iterations_max for container in diagram.containers)
        self.parts: dict[Cell, Part] = {}
        self.pieces: list[Piece] = []
        self.callbacks: list[Callback] = []
        self.notes: dict[tuple[Cell, Any], PythonCallback] = {}
        self.surprises: list[tuple[Cell, PythonCallback]] = []
        self.failures: dict[tuple[Cell, int], TraceError] = {}
        self.watches: list[tuple[Cell, Watch]] = []
        # The elements whose functions use blocks of no or another simulation.
        self.strangers: set[Cell] = set()
        self._open: set[Cell] = set()
        self.starts: dict[Cell, dict[str, Array]] = {cell: {} for cell in diagram.names}
        # What subclasses say of their feedthrough.
        self.lengths: dict[Cell, int] = {}
        for block in diagram.blocks:
            self._prepare_block(block, dt)
        for event, _ in diagram.events:
            self._refuse_hooks(event, _REFUSED_EVENT_HOOKS, "give it func_evt and func_act")
            built_in(event)._check()
        self.tunables = {cell: tunables_of(cell.owner) for cell in diagram.names}

    def _refuse_hooks(self, element: Element, hooks: Sequence[str], advice: str) -> None:
        for hook in hooks:
            if callable(getattr(type(element), hook, None)):
                name = self.diagram.names[element._cell]
                raise TypeError(f"{name} defines {hook}(), which compiled solvers never call; {advice} instead")

    def _prepare_block(self, block: Block, dt: float | None) -> None:
        cell = block._cell
        self._refuse_hooks(block, _REFUSED_BLOCK_HOOKS, "set initial_value and op_dyn, or derive it from ODE,")
        built_in(block)._check()
        built_in(block)._check_inputs(sorted(self.diagram.wires[cell]))
        cell.input_count = self.diagram.input_count(block)
        check_clocks(block, self.diagram.names[cell])
        if overrides(block, "update", Block):
            attributes = vars(block)
            on, attributes["_active"] = block._active, True
            self.lengths[cell], attributes["_active"] = len(block), on
        start = self.starts[cell] = cell.initial_values()
        if defines(block, "_edges") and built_in(block)._edges():
            start["#piece"] = np.zeros(())
        if (span := history_span(block)) is not None:
            start["#history"], start["#samples"] = (
                np.zeros((capacity_for(span, dt), 1 + cell.input_count)),
                np.zeros(()),
            )

    def is_simulation(self, owner: Any) -> bool:
        return isinstance(owner, Container) and not isinstance(owner, Block)

    def shape(self, symbol: Symbol) -> tuple[int, ...]:
        kind, cell, name = symbol
        if cell is None:
            return {"continuous": self.sizes[:1], "discrete": self.sizes[1:]}.get(kind, ())
        if kind == "tunable":
            return self.tunables[cell][name].shape
        if kind == "input":
            return (cell.input_count,)
        if cell in self._open and kind == "output":
            raise refusal("it reads outputs that depend on it", impure=True)
        if cell not in self._open:
            self.part(cell)
        return (self.parts[cell].output_count,) if kind == "output" else self.starts[cell][name].shape

    def note(self, cell: Cell, function: Any, reason: str, *, impure: bool) -> None:
        callback = PythonCallback(self.diagram.names[cell], describe(function), reason, impure)
        self.notes.setdefault((cell, id(getattr(function, "__func__", function))), callback)
        # Nobody expects an event's functions or a subclass's methods to be compiled.
        is_expected = isinstance(cell.owner, Event) or getattr(function, "__self__", None) is cell.owner
        if not is_expected or cell in self.strangers:
            self.surprises.append((cell, callback))

    def part(self, cell: Cell) -> Part:
        while cell not in self.parts:
            self._open.add(cell)
            try:
                tracing = _EventTracing if isinstance(cell.owner, Event) else _BlockTracing
                self.parts[cell] = tracing(self, cell).part()
            except Retrace:
                continue
            finally:
                self._open.discard(cell)
        return self.parts[cell]


class _Tracing:
    def __init__(self, compiler: Compiler, cell: Cell) -> None:
        self.compiler, self.cell = compiler, cell
        self.name = compiler.diagram.names[cell]

    def reader(self, purpose: str) -> Reader:
        return Reader(self.compiler, self.cell, purpose, acts=purpose == "action")

    def timers(self, method: Callable[[], Sequence[Clock]]) -> list[Timer]:
        timers = []
        for k in range(len(method())):
            with self.reader("clock") as reader:
                reader.now()
                clock = method()[k]
                values = [reader.vector(value) for value in fields(clock)]
                known = [reader.trace.builder.constant_value(value.value) for value in values]
                constants = tuple(tuple(value.tolist()) for value in known if value is not None)
                sizes, is_constant = tuple(value.size for value in values), len(constants) == len(values)
                timer = Timer(sizes, constants, None, isinstance(clock, At) and clock.ascending)
                timers.append(timer if is_constant else timer._replace(constants=None, piece=reader.finish(values)))
        return timers

    def in_python(self, needs: NeedsPython) -> None:
        function, error = needs.args
        self.compiler.note(self.cell, function, str(error), impure=True)


class _EventTracing(_Tracing):
    def part(self) -> Part:
        event: Event = self.cell.owner
        part = Part(self.cell, self.name, timers=self.timers(built_in(event)._clocks))
        if part.timers:
            part.ticks = [self._action(event)]
        elif event._direction is not None:
            if event.func_evt is None:
                raise ValueError(f"{self.name} needs a func_evt")
            with self.reader("guard") as reader:
                value = reader.call(event.func_evt, [Traced(reader).t], 1, 1)
                # A condition holds wherever it is not zero.
                part.guards = reader.finish([abs(value) if event._direction == "level" else value])
            part.directions, part.crossings = [event._direction], [self._action(event)]
        return part

    def _action(self, event: Event) -> Piece | None:
        if overrides(event, "resolve", Event):
            self.compiler.note(self.cell, event.resolve, "it is a method of a subclass", impure=True)
            return None
        try:
            with self.reader("action") as reader:
                if event._fires_once:
                    reader.updates[Symbol("tunable", self.cell, "_active")] = reader.trace.lift(0.0)
                if event.func_act is not None:
                    reader.act(event.func_act)
                return reader.finish()
        except NeedsPython as needs:
            self.in_python(needs)
            return None


class _BlockTracing(_Tracing):
    def part(self) -> Part:
        block: Block = self.cell.owner
        part, start = Part(self.cell, self.name), self.compiler.starts[self.cell]
        if "x" in start:
            with self.reader("rate") as reader:
                part.rate = reader.finish([reader.fitted_state("x", built_in(block)._rates(reader.now()))])
        self._trace_clocks(block, part)
        if defines(block, "_guards"):
            self._trace_guards(block, part)
        if defines(block, "_stepped"):
            stepped = self._response("stepped", built_in(block)._stepped)
            part.stepped = stepped if stepped and stepped.writes else None
        if "#history" in start:
            part.push = self._pushing(block, keeps=False), self._pushing(block, keeps=True)
        self._trace_output(block, part)
        if point := self.cell.point:
            part.output, part.rate = (piece and expanded(piece, self.cell, point) for piece in (part.output, part.rate))
        if start and holds_parameters(block):
            part.start = self._response("start", lambda s: built_in(block)._start(self.cell.input_count))
        return part

    def _pushing(self, block: Block, *, keeps: bool) -> Piece:
        with self.reader("history") as reader:
            s, span = reader.now(), np.max(reader.vector(built_in(block)._history()))
            place, row, samples = s.use_history(pushing, s.u, span, float(keeps))
            reader.update({"#samples": samples})
            return reader.finish([place, row])

    def _response(self, purpose: str, method: Callable[[Traced], Updates]) -> Piece | None:
        try:
            with self.reader(purpose) as reader:
                reader.update(method(reader.now()))
                return reader.finish()
        except NeedsPython as needs:
            start, wired = self.compiler.starts[self.cell], self.compiler.diagram.wired_outputs[self.cell]
            if "y" in start and start["y"].size == 1 < wired and "y" not in self.cell.learned:
                start["y"] = np.full(wired, start["y"].item())
                raise Retrace from None
            self.in_python(needs)
            return None

    def _trace_clocks(self, block: Block, part: Part) -> None:
        if defines(block, "_clocks"):
            part.timers = self.timers(built_in(block)._clocks)
            part.ticks = [
                self._response("tick", partial(built_in(block)._tick, clock=k)) for k in range(len(part.timers))
            ]
        if defines(block, "_edges"):
            part.timers += self.timers(built_in(block)._edges)
            part.edges = range(len(part.ticks), len(part.timers))
        period, start = built_in(block)._records() or (None, 0.0)
        if period is not None:
            part.timers.append(Timer((1, 1, 1), ((float(period),), (float(start),), (np.inf,)), None))

    def _trace_guards(self, block: Block, part: Part) -> None:
        with self.reader("guards") as reader:
            guards = built_in(block)._guards(reader.now())
            part.directions = [direction for _, direction in guards]
            part.guards = reader.finish([reader.vector([value for value, _ in guards])]) if guards else None
        part.crossings = [self._response("tick", partial(built_in(block)._cross, guard=k)) for k in range(len(guards))]

    def _trace_output(self, block: Block, part: Part) -> None:
        wired, start = self.compiler.diagram.wired_outputs[self.cell], self.compiler.starts[self.cell]
        with self.reader("output") as reader:
            if runs_in_python(block):
                outputs = self._update(reader, block, max(wired, labelled_width(block, "output"), 1))
            else:
                given = built_in(block)._outputs(reader.now(), start)
                outputs = reader.vector(0.0 if given is None else given)
            if isinstance(block, Boundary) and outputs.size < wired:
                outputs = reader.vector([outputs, np.zeros(wired - outputs.size)])
            part.output, part.output_count = reader.finish([outputs]), outputs.size
        if overrides(block, "sample", Block):
            self.compiler.note(self.cell, block.sample, "it is a method of a subclass", impure=True)

    def _update(self, reader: Reader, block: Block, width: int) -> Any:
        s, has_update = Traced(reader), overrides(block, "update", Block)
        callback = UpdateCallback(self.cell, self.name, width, self.cell.reads_diagram)
        callback.states = [name for name in self.compiler.starts[self.cell] if not name.startswith("#")]
        has_inputs = has_update and self.compiler.lengths.get(self.cell, 1) > 0
        self.compiler.note(self.cell, block.update, "it is a method of a subclass", impure=True)
        return reader.callback(callback, [s.t, *(getattr(s, name) for name in callback.states), *[s.u] * has_inputs])


def check_clocks(block: Element, name: str) -> None:
    if defines(block, "_clocks") or defines(block, "_edges"):
        for clock in (*built_in(block)._clocks(), *built_in(block)._edges()):
            check_clock(clock, name)


class _Alone(Container):
    def __init__(self, block: Block) -> None:
        self._fill([block], None, None)
        self.tolerance_fpi, self.iterations_max = 1e-10, 200


def has_feedthrough(block: Block) -> bool:
    """Whether the outputs depend on the inputs. A block that cannot be traced as it stands is taken to."""
    if runs_in_python(block):
        return True
    cell, diagram = block._cell, Diagram(_Alone(block))
    count, diagram.input_count = cell.input_count, lambda block: count  # type: ignore[method-assign]
    try:
        output = Compiler(diagram, set(), None, (0, 0), False).part(cell).output
    except (TypeError, ValueError):
        return True
    return output is not None and Symbol("input", cell) in output.reads
