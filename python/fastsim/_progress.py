"""The progress bar, and the log file."""

import os
import sys
import time

# A run that is over sooner shows nothing.
_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.2
_WIDTH = 24


def _is_watched() -> bool:
    """Whether standard error goes to a terminal or a notebook."""
    stream = sys.stderr
    return stream is not None and (type(stream).__module__.startswith("ipykernel") or stream.isatty())


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(int(min(seconds, 1e8)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


class Progress:
    """One line on standard error. If `log` names a file, a line is added to it when the work ends."""

    def __init__(self, log: bool | str | os.PathLike[str]) -> None:
        self._log = log
        self._began = time.perf_counter()
        self._due = self._began + _QUIET_SECONDS
        self._length = 0

    def update(self, fraction: float, label: str) -> None:
        now = time.perf_counter()
        if self._log and now >= self._due and _is_watched():
            self._due = now + _REDRAW_SECONDS
            left = _clock((now - self._began) * (1 - fraction) / fraction) if fraction > 0 else "?"
            self._draw(fraction, f"{label}, {_clock(now - self._began)} so far, {left} left", "")

    def close(self, fraction: float, label: str) -> None:
        if self._length:
            self._draw(fraction, f"{label} after {_clock(time.perf_counter() - self._began)}", "\n")
        if isinstance(self._log, str | os.PathLike):
            with open(self._log, "a", encoding="utf-8") as file:
                seconds = time.perf_counter() - self._began
                print(
                    time.strftime("%Y-%m-%d %H:%M:%S"), f"{fraction:.0%} done, {label} after {seconds:.3f} s", file=file
                )

    def _draw(self, fraction: float, text: str, end: str) -> None:
        filled = int(_WIDTH * min(max(fraction, 0.0), 1.0))
        line = f"[{'#' * filled}{'-' * (_WIDTH - filled)}] {fraction:4.0%} {text}"
        print(f"\r{line:{self._length}}", end=end, file=sys.stderr, flush=True)
        self._length = len(line)
