"""The samples of one recorder."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Recording:
    """Rows of a time and the channels, kept in the pieces in which the run loop hands them over."""

    def __init__(self) -> None:
        self._pieces: list[NDArray[np.float64]] = []
        # Takes the rows that the run loop still holds.
        self.source: Callable[[], NDArray[np.float64]] | None = None

    def collect(self) -> None:
        if self.source is not None:
            self.extend(self.source())

    def extend(self, rows: NDArray[np.float64]) -> None:
        """Adds `rows[sample, 1 + channel]`. A row at the time of the last one is dropped."""
        if len(rows) and self._pieces and rows[0, 0] == self._pieces[-1][-1, 0]:
            rows = rows[1:]
        if len(rows):
            self._pieces.append(rows)

    def rows(self) -> NDArray[np.float64]:
        """All of `[sample, 1 + channel]`, not copied. Channels that were wired later read as zero before that."""
        self.collect()
        if not self._pieces:
            return np.empty((0, 1))
        if len(self._pieces) > 1:
            rows = np.zeros((sum(map(len, self._pieces)), max(piece.shape[1] for piece in self._pieces)))
            at = 0
            for piece in self._pieces:
                rows[at : at + len(piece), : piece.shape[1]] = piece
                at += len(piece)
            self._pieces = [rows]
        return self._pieces[0]

    def read(self, start: int = 0) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Copies of `times[sample]` and `data[channel, sample]`, from that sample on."""
        rows = self.rows()[start:].copy()
        return rows[:, 0], rows[:, 1:].T

    def clear(self) -> None:
        self.collect()
        self._pieces = []

    def __len__(self) -> int:
        self.collect()
        return sum(map(len, self._pieces))

    def __getstate__(self) -> dict[str, Any]:
        self.collect()
        return {"_pieces": self._pieces, "source": None}
