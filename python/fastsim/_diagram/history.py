"""The recent inputs of a block, as a ring of rows `(time, *inputs)` in the discrete state.

The ring has a fixed size, so samples closer together than `span / (capacity / 2 - 2)` replace one another.
"""

import numpy as np

from .._trace import Trace, Tracer
from .cell import Array
from .clocks import SAME_INSTANT
from .protocol import Value

_SMALLEST, _LARGEST = 2**12, 2**24


def capacity_for(span: float, dt: float | None) -> int:
    """A power of two that holds every step of length `dt`."""
    needed = 2 * span / dt + 8 if dt else 0
    return max(_SMALLEST, 1 << int(min(needed, _LARGEST - 1)).bit_length())


def resized(ring: Array, samples: float, capacity: int) -> tuple[Array, float]:
    """The newest rows in a ring of another capacity, and their number."""
    count = int(min(samples, len(ring), capacity))
    rows = np.zeros((capacity, ring.shape[1]))
    rows[:count] = ring[np.arange(int(samples) - count, int(samples)) % len(ring)]
    return rows, count


class Ring:
    def __init__(self, trace: Trace, rows: Tracer, samples: Tracer) -> None:
        self._trace, self._rows = trace, rows
        self._capacity = rows.shape[0]
        self._count: Value = trace.lift(samples, "int64")

    def _row(self, sample: Value) -> Value:
        return self._trace.wrap(self._trace.builder.gather(self._rows.value, (sample & self._capacity - 1).value, 0))

    def push(self, t: Value, inputs: Value, span: Value) -> tuple[Value, Value, Value]:
        """Where the new row goes, that row, and the new number of samples."""
        crowded = (self._count >= 2) & (t - self._row(self._count - 2)[0] < span / (self._capacity / 2 - 2))
        sample = self._count - crowded
        return sample & self._capacity - 1, np.concatenate([t.reshape(1), inputs]), sample + 1

    def at(self, now: Value, t: Value, name: str) -> Value:
        oldest = low = np.maximum(self._count - self._capacity, 0)
        reach = t + SAME_INSTANT * abs(now)
        for power in reversed(range(self._capacity.bit_length() - 1)):
            ahead = low + 2**power
            low = np.where((ahead < self._count) & (self._row(ahead)[0] <= reach), ahead, low)
        before, after = self._row(low), self._row(np.minimum(low + 1, self._count - 1))
        gap = after[0] - before[0]
        weight = np.where(gap > 0, (t - before[0]) / gap, 0.0)
        known = (self._count > 0) & (before[0] <= reach)
        values = self._trace.lift(np.where(known, before[1:] + weight * (after[1:] - before[1:]), 0.0))
        kept = self._trace.lift(known | (oldest == 0))
        message = f"{name} looks further back than its history reaches; reset after lengthening a delay"
        return self._trace.wrap(self._trace.builder.guard(values.value, kept.value, message))
