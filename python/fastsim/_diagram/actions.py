"""What can fire, and in which order the responses run."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias

from .cell import Cell, Symbol
from .flatten import Diagram
from .graph import components
from .parts import Part, Timer
from .reader import Piece
from .subsystem import Subsystem
from .wiring import Port, Wiring

# A block stands for its actions, and a port for one of its outputs.
Node: TypeAlias = Cell | Port


class Trigger(NamedTuple):
    """A clock, which several elements may share, or a guard. `members` holds each element with its own index."""

    members: list[tuple[Cell, int]]
    timer: Timer | None
    # The elements that must be switched on.
    gates: tuple[Cell, ...]


class Action(NamedTuple):
    """The response of one element to one trigger. Without a piece it runs in Python."""

    cell: Cell
    # "tick" or "cross" for a block's own, or "event".
    kind: str
    position: int
    trigger: int
    piece: Piece | None

    @property
    def key(self) -> Hashable:
        """What it is known by in other versions of the diagram."""
        return self[:3]


class Schedule:
    """Triggers are numbered clocks first. `stages` holds the actions in order, cut into runs of one kind."""

    def __init__(self, diagram: Diagram, parts: dict[Cell, Part], wiring: Wiring) -> None:
        self.parts, self._wiring = parts, wiring
        self.clocks: list[Trigger] = []
        self.clock_of: dict[tuple[Cell, int], int] = {}
        self._shared: dict[Hashable, int] = {}
        gates = {block._cell: (block._cell,) * block._cell.switchable for block in diagram.blocks}
        for event, block in diagram.events:
            gates[event._cell] = (event._cell, *(() if block is None else gates[block._cell]))
        for cell in gates:
            for k, timer in enumerate(parts[cell].timers):
                self._add_clock(cell, k, timer, gates[cell])
        members = [(cell, k) for cell in gates for k in range(len(parts[cell].directions))]
        self.guards = [Trigger([member], None, gates[member[0]]) for member in members]
        self.guard_of = {member: len(self.clocks) + k for k, member in enumerate(members)}

        first: list[Action] = []
        owned = {block._cell: self._actions(block._cell, False) for block in diagram.blocks}
        for event, block in diagram.events:
            is_own = block is not None and not isinstance(block, Subsystem)
            (owned[block._cell] if block is not None and is_own else first).extend(self._actions(event._cell, True))
        self._owned = {cell: actions for cell, actions in owned.items() if actions}
        self.order = self._data_flow_order()
        self.stages = self._cut([*first, *(action for cell in self.order for action in self._owned[cell])])

    def _add_clock(self, cell: Cell, k: int, timer: Timer, gates: tuple[Cell, ...]) -> None:
        key = (cell, k) if gates or timer.constants is None else timer.constants
        index = self.clock_of[cell, k] = self._shared.setdefault(key, len(self.clocks))
        if index == len(self.clocks):
            self.clocks.append(Trigger([], timer, gates))
        self.clocks[index].members.append((cell, k))

    def _actions(self, cell: Cell, is_event: bool) -> list[Action]:
        part = self.parts[cell]
        kinds = [("tick", part.ticks, self.clock_of), ("cross", part.crossings, self.guard_of)]
        return [
            Action(cell, "event" if is_event else kind, k, triggers[cell, k], piece)
            for kind, pieces, triggers in kinds
            for k, piece in enumerate(pieces)
        ]

    def is_level(self, action: Action) -> bool:
        """Whether it looks at its own guard among the ticks, so that a switch downstream of one follows at once."""
        is_compiled = action.kind == "cross" and action.piece is not None
        return is_compiled and self.parts[action.cell].directions[action.position] == "level"

    def _needs(self, node: Node) -> Iterator[Node]:
        if isinstance(node, tuple):
            yield from self._wiring.port_needs(node)
            yield from [node[0]] * (node[0] in self._owned)
            return
        for action in self._owned[node]:
            pieces = [action.piece, self.parts[node].guards if action.kind == "cross" else None]
            reads = [symbol for piece in pieces if piece for symbol in piece.reads if symbol]
            for symbol in reads if action.piece else [Symbol("input", node)]:
                if symbol.kind in ("input", "output"):
                    yield from filter(None, self._wiring.ports_of(symbol))

    def _ordered(self, cells: Sequence[Cell], within: set[Node] | None = None) -> list[list[Node]]:
        """The groups that these blocks need, the last first."""

        def needs(node: Node) -> Iterator[Node]:
            return (other for other in self._needs(node) if within is None or other in within)

        return components(list[Node](cells), needs)[::-1]

    def _data_flow_order(self) -> list[Cell]:
        """Each block after those that it reads. A cycle starts with the block that is listed first."""
        if len(self._owned) < 2:
            return list(self._owned)
        positions, order = {cell: k for k, cell in enumerate(self._owned)}, []
        pending = self._ordered(list(self._owned))
        while pending:
            group = pending.pop()
            cells = sorted((node for node in group if isinstance(node, Cell)), key=positions.__getitem__)
            order.extend(cells[:1])
            if len(cells) > 1:
                pending.extend(self._ordered(cells[1:], set(group) - {cells[0]}))
        return order

    def reordered(self) -> list[Cell]:
        """The blocks that tick before one that is listed earlier."""
        positions, early, lowest = {cell: k for k, cell in enumerate(self._owned)}, [], len(self._owned)
        for cell in reversed(self.order):
            if positions[cell] > lowest:
                early.append(cell)
            lowest = min(lowest, positions[cell])
        return early[::-1]

    def _cut(self, actions: list[Action]) -> list[list[Action]]:
        """Crossings upstream of a tick are a stage of their own, before which the run loop looks at their guards."""
        crossings = {action.cell for action in actions if action.kind == "cross" and not self.is_level(action)}
        ticking = [action.cell for action in actions if action.kind == "tick"] if crossings else []
        upstream = crossings.intersection(node for group in self._ordered(ticking) for node in group)

        def kind(action: Action) -> Hashable:
            if action.piece is None:
                return action.key
            is_apart = action.kind == "cross" and action.cell in upstream and not self.is_level(action)
            return action.cell if is_apart else action.kind == "event"

        return [list(stage) for _, stage in groupby(actions, kind)]
