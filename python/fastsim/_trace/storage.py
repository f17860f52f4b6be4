"""The memory behind traced arrays.

An array is a store and an integer array of positions in it. NumPy itself indexes and rearranges the positions, and so
decides shapes, errors and what is a view. A write replaces the store's immutable IR value, which all views then see.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._native import Builder
from .context import side_effect

if TYPE_CHECKING:
    from .trace import Trace

Positions: TypeAlias = NDArray[np.int64]
Shape: TypeAlias = tuple[int, ...]

# Up to this many elements are handled one by one.
_FEW = 16
_MOST_RUNS = 8


def positions(shape: Shape) -> Positions:
    """The position of each element of a row-major array."""
    return _counting(math.prod(shape)).reshape(shape)


@functools.lru_cache(maxsize=32)
def _counting(size: int) -> Positions:
    return np.arange(size, dtype=np.int64)


def _even_strides(at: Positions) -> list[int] | None:
    """The strides that give these positions, if any do."""
    first = at.item(0)
    strides = [at.item(math.prod(at.shape[axis + 1 :])) - first if n > 1 else 0 for axis, n in enumerate(at.shape)]
    even = first + sum(map(np.multiply, np.indices(at.shape, sparse=True), strides))
    return strides if np.array_equal(at, even) else None


def pick(builder: Builder, value: int, at: Positions) -> int:
    """The elements of `value` at these positions, by views where a few are enough."""
    if at.size == 0:
        return builder.constant(np.zeros(at.shape, builder.type_of(value)[0]))
    strides = _even_strides(at)
    if strides is not None:
        return builder.view(value, at.item(0), at.shape, strides)
    flat = at.ravel()
    if at.size <= _FEW:
        return builder.reshape(builder.stack([builder.view(value, i, (), ()) for i in flat.tolist()], 0), at.shape)
    breaks = np.flatnonzero(np.diff(flat) != 1) + 1
    if len(breaks) < _MOST_RUNS:
        runs = [builder.view(value, run.item(0), run.shape, (1,)) for run in np.split(flat, breaks)]
        return builder.reshape(builder.concat(runs, 0), at.shape)
    size = math.prod(builder.type_of(value)[1])
    return builder.gather(builder.reshape(value, (size,)), builder.constant(np.array(at, np.int64)), 0)


class Store:
    """Elements that are `known` numbers, or an IR value with single elements written over it."""

    __slots__ = ("_base", "_joined", "_patches", "born", "known", "outside", "shape", "trace")

    def __init__(self, trace: Trace, shape: Shape, value: int | None, known: NDArray[Any] | None = None) -> None:
        self.trace, self.shape, self.born = trace, shape, trace.clock
        self.known = known
        # What to call the array if it belongs to someone else, so that writing to it is a side effect.
        self.outside: str | None = None
        self._base = value
        self._patches: dict[int, int] = {}
        self._joined: int | None = None

    def _unpatched(self) -> int:
        if self._base is None:
            self._base = self.trace.constant(self.known)
        return self._base

    def whole(self) -> int:
        """All elements, in the store's shape."""
        if not self._patches:
            return self._unpatched()
        if self._joined is None or not self.trace.builder.is_visible(self._joined):
            self._joined = self.trace.builder.reshape(self._join(), self.shape)
        return self._joined

    def _join(self) -> int:
        builder, size = self.trace.builder, math.prod(self.shape)
        if size <= max(_FEW, 2 * len(self._patches)):
            return builder.stack([self.element(at) for at in range(size)], 0)
        at, updates = builder.constant(np.array(list(self._patches))), builder.stack(list(self._patches.values()), 0)
        return builder.scatter("set", builder.reshape(self._unpatched(), (size,)), at, updates)

    def element(self, at: int) -> int:
        patch = self._patches.get(at)
        return self.trace.builder.view(self._unpatched(), at, (), ()) if patch is None else patch

    def view(self, at: Positions) -> int:
        """The elements at positions that are a NumPy view of `positions(self.shape)`."""
        builder = self.trace.builder
        if at.size == 0:
            return pick(builder, self.whole(), at)
        if self._patches and at.size <= _FEW:
            return builder.reshape(builder.stack([self.element(i) for i in at.ravel().tolist()], 0), at.shape)
        return builder.view(self.whole(), at.item(0), at.shape, [stride // at.itemsize for stride in at.strides])

    def before_write(self) -> None:
        if self.outside is not None:
            raise side_effect(f"writes to {self.outside}")
        self.trace.note_write(self.born)

    def write_known(self, at: Positions, values: NDArray[Any]) -> None:
        assert self.known is not None
        self.before_write()
        self.known.reshape(-1)[at] = values
        self._base = None

    def write(self, at: Positions, value: int) -> None:
        """Sets the elements at these positions to those of a value of the same shape."""
        self.before_write()
        self._unpatched()
        self.known = None
        if at.size <= _FEW:
            for source, target in enumerate(at.ravel().tolist()):
                self._patches[target] = self.trace.builder.view(value, source, (), ())
        else:
            self._base, self._patches = self._updated(at, value), {}
        self._joined = None

    def replace(self, value: int) -> None:
        """Sets all elements."""
        self.before_write()
        self._base, self._patches, self._joined, self.known = value, {}, None, None

    def _updated(self, at: Positions, value: int) -> int:
        builder = self.trace.builder
        first, last = np.unravel_index(at.item(0), self.shape), np.unravel_index(at.item(-1), self.shape)
        box = tuple(slice(int(start), int(stop) + 1) for start, stop in zip(first, last, strict=True))
        inside = positions(self.shape)[box]
        if inside.size == at.size and np.array_equal(inside.ravel(), at.ravel()):
            return self._surrounded(box, builder.reshape(value, inside.shape))
        flat = builder.reshape(self.whole(), (math.prod(self.shape),))
        return builder.reshape(builder.scatter("set", flat, builder.constant(np.array(at)), value), self.shape)

    def _surrounded(self, box: tuple[slice, ...], value: int) -> int:
        """The value joined with all that lies around its box, which is cheaper than a scatter."""
        for axis in reversed(range(len(box))):
            band = positions(self.shape)[box[:axis]].swapaxes(0, axis)
            before, after = (part.swapaxes(0, axis) for part in (band[: box[axis].start], band[box[axis].stop :]))
            parts = [self.view(before)] * bool(before.size) + [value] + [self.view(after)] * bool(after.size)
            value = self.trace.builder.concat(parts, axis)
        return value


class Window(Store):
    """Part of another array, chosen by traced indices. NumPy would give a view, so reads and writes go through."""

    __slots__ = ("_get", "_set")

    def __init__(self, parent: Store, shape: Shape, get: Callable[[], int], put: Callable[[int], None]) -> None:
        super().__init__(parent.trace, shape, None)
        self.born, self._get, self._set = parent.born, get, put

    def _unpatched(self) -> int:
        return self._get()

    def write(self, at: Positions, value: int) -> None:
        copy = Store(self.trace, self.shape, self._get())
        copy.write(at, value)
        self._set(copy.whole())

    def replace(self, value: int) -> None:
        self._set(value)
