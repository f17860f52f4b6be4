"""The base class of all blocks."""

from collections.abc import Mapping
from typing import Any

from .protocol import Definition
from .recording import Recording


class Block(Definition):
    """A part of a diagram, with numbered input and output ports that each carry one number."""

    # Port name to an index, a range of indices or a Carrier. An instance may have its own.
    input_port_labels: Mapping[str, Any] | None = None
    output_port_labels: Mapping[str, Any] | None = None

    def __init__(self) -> None:
        self._recording = Recording()

    def get_all(self) -> tuple[Any, Any, Any]:
        """Copies of the inputs and outputs, and the continuous state."""
        raise NotImplementedError

    def reset(self) -> None:
        """Returns to the initial state and forgets what was recorded."""
        self._recording.clear()
        self._restart()
