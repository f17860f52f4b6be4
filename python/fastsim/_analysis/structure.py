"""Which blocks stand in the way of an analysis."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeVar

from .._diagram.block import Block
from .._diagram.callbacks import Retry
from .._diagram.cell import Cell
from .._diagram.live import Live
from .._diagram.parts import overrides
from .._diagram.session import Session
from .._diagram.wiring import Port

T = TypeVar("T")


def on_compiled(session: Session, work: Callable[[Live], T]) -> T:
    """A Python callback may show, when it is first called, that the diagram has to be compiled again."""
    while True:
        try:
            return work(session.compiled())
        except Retry:
            continue


def dynamic_cells(live: Live) -> list[Cell]:
    """The blocks whose continuous states take part in an analysis."""
    blocks = live.diagram.blocks
    return [block._cell for block in blocks if "x" in block._cell.values and block._active and not block._runs_freely]


def is_sampled(live: Live, block: Block) -> bool:
    """Whether its outputs follow its inputs only later, which a derivative would read as not at all."""
    part = live.functions.parts[block._cell]
    if block._cell in live.in_python:
        return bool(block.events) or overrides(block, "sample", Block) or not len(block)
    return bool(part.ticks or part.stepped or part.push)


def is_unlinearizable(live: Live, block: Block) -> bool:
    return not block.linearizable or bool(live.functions.parts[block._cell].guards) or is_sampled(live, block)


def _reached(starts: Iterable[Cell], links: Mapping[Cell, list[Cell]]) -> set[Cell]:
    reached, pending = set(), list(starts)
    while pending:
        if (cell := pending.pop()) not in reached:
            reached.add(cell)
            pending.extend(links[cell])
    return reached


def between(live: Live, sources: Iterable[Cell], sinks: Iterable[Cell], cuts: Collection[Port] = ()) -> list[Block]:
    """The blocks with inputs on some path from a source to a sink, both included, that takes no cut wire."""
    wires, fed = live.diagram.wires, {cell for cell, _ in cuts}
    upstream = {cell: [wire.source for port, wire in wires[cell].items() if (cell, port) not in cuts] for cell in wires}
    downstream: dict[Cell, list[Cell]] = {cell: [] for cell in wires}
    for cell, feeders in upstream.items():
        for feeder in feeders:
            downstream[feeder].append(cell)
    on_path = _reached(sources, downstream) & _reached(sinks, upstream)
    return [cell.owner for cell in wires if cell in on_path and (wires[cell] or cell in fed) and cell.owner._active]
