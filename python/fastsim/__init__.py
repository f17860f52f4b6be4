"""Compiles physics written in NumPy and networks stored as ONNX into one native, differentiable simulation."""

from ._errors import ModelError, SimulationError, TraceError

__all__ = [
    "ModelError",
    "SimulationError",
    "TraceError",
]
