"""The order in which outputs are computed, and where the algebraic loops are."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from .cell import Cell, Symbol
from .flatten import Diagram
from .graph import components, tear
from .parts import Part
from .reader import Piece

Port: TypeAlias = tuple[Cell, int]


class Step(NamedTuple):
    """Computes a block, and keeps these of its outputs. None stands for all."""

    cell: Cell
    ports: Sequence[int] | None


class Loop(NamedTuple):
    """Given values for the `torn` outputs, `steps` compute the rest of the loop, and `torn` then its own again."""

    torn: list[Step]
    steps: list[Step]
    guess: Symbol

    @property
    def size(self) -> int:
        return sum(len(step.ports or ()) for step in self.torn)


class Unit:
    """Blocks that depend on one another, mostly just one, with the plan for computing them."""

    def __init__(self, rank: int, cells: list[Cell]) -> None:
        self.rank, self.cells = rank, cells
        self.plan: list[Step | Loop] = []
        self.needs: list[Unit] = []


class Wiring:
    def __init__(self, diagram: Diagram, parts: dict[Cell, Part]) -> None:
        self.diagram, self.parts = diagram, parts
        self._positions = {block._cell: k for k, block in enumerate(diagram.blocks)}
        self._port_needs: dict[Cell, list[list[Port]]] = {}
        self.units: dict[Cell, Unit] = {}
        self.loops: list[Loop] = []
        needs = {cell: self.sources(parts[cell].output) for cell in self._positions}
        for rank, cells in enumerate(components(needs, needs.__getitem__)):
            unit = Unit(rank, sorted(cells, key=self._positions.__getitem__))
            self.units.update(dict.fromkeys(cells, unit))
            unit.needs = list({self.units[other]: None for cell in cells for other in needs[cell]}.keys() - {unit})
            is_cyclic = len(cells) > 1 or cells[0] in needs[cells[0]]
            unit.plan = self._plan(unit.cells) if is_cyclic else [Step(cells[0], None)]

    def sources(self, piece: Piece | None) -> list[Cell]:
        """The blocks whose outputs a piece reads."""
        found: dict[Cell, None] = {}
        for symbol in piece.reads if piece else ():
            if symbol and symbol.kind == "output":
                found[symbol.cell] = None
            elif symbol and symbol.kind == "input":
                found.update((wire.source, None) for wire in self.diagram.wires[symbol.cell].values())
        return list(found)

    def ports_of(self, symbol: Symbol) -> list[Port | None]:
        """The output that each element of a signal comes from."""
        if symbol.kind == "output":
            return [(symbol.cell, port) for port in range(self.parts[symbol.cell].output_count)]
        wires = self.diagram.wires[symbol.cell]
        return [wires[port][:2] if port in wires else None for port in range(symbol.cell.input_count)]

    def port_needs(self, port: Port) -> list[Port]:
        """The outputs that this output depends on without delay."""
        cell, index = port
        if cell not in self._port_needs:
            piece = self.parts[cell].output
            assert piece is not None
            signals = {k: one for k, one in enumerate(piece.reads) if one and one.kind in ("input", "output")}
            origins = [origin for symbol in signals.values() for origin in self.ports_of(symbol)]
            rows = piece.function.dependence(list(signals))[0] if signals else [[]] * self.parts[cell].output_count
            self._port_needs[cell] = [[origin for k in row if (origin := origins[k])] for row in rows]
        return self._port_needs[cell][index]

    def _plan(self, cells: list[Cell]) -> list[Step | Loop]:
        """Blocks that form a cycle may still have none from port to port."""
        members = set(cells)
        ports = [(cell, index) for cell in cells for index in range(self.parts[cell].output_count)]
        needs = {port: [other for other in self.port_needs(port) if other[0] in members] for port in ports}
        depth: dict[Port, int] = {}
        # The outputs of a block that are equally far along are computed together.
        levels: dict[tuple[int, Cell | None], list[list[Port]]] = {}
        for group in components(ports, needs.__getitem__):
            level = 1 + max((depth.get(other, 0) for port in group for other in needs[port]), default=0)
            depth.update(dict.fromkeys(group, level))
            is_loop = len(group) > 1 or group[0] in needs[group[0]]
            levels.setdefault((level, None if is_loop else group[0][0]), []).append(group)
        plan: list[Step | Loop] = []
        for (_, cell), groups in sorted(levels.items(), key=lambda item: item[0][0]):
            if cell is None:
                plan.extend(self._loop(group, needs) for group in groups)
            else:
                plan.append(Step(cell, [index for ((_, index),) in groups]))
        return plan

    def _loop(self, group: list[Port], needs: dict[Port, list[Port]]) -> Loop:
        members, ports = set(group), dict[Cell, list[int]]()
        for cell, index in sorted(group, key=lambda port: (self._positions[port[0]], port[1])):
            ports.setdefault(cell, []).append(index)

        def blocks_needed(cell: Cell) -> Iterator[Cell]:
            return (other[0] for index in ports[cell] for other in needs[cell, index] if other in members)

        torn, rest = ([Step(cell, ports[cell]) for cell in cells] for cells in tear(ports, blocks_needed))
        self.loops.append(Loop(torn, rest, Symbol("state", torn[0].cell, f"#guess {ports[torn[0].cell][0]}")))
        return self.loops[-1]

    @cached_property
    def readers(self) -> dict[Cell, list[Unit]]:
        """For each element, the units that read its outputs, state or parameters."""
        readers: dict[Cell, list[Unit]] = {}
        for cell, unit in self.units.items():
            piece = self.parts[cell].output
            owners = [symbol.cell for symbol in (piece.reads if piece else ()) if symbol]
            for other in {cell, *self.sources(piece), *owners}:
                readers.setdefault(other, []).append(unit)
        return readers
