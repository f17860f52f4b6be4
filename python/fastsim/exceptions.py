"""Exceptions, at the path where PathSim scripts look for them."""

from ._errors import LinearizationError, StopSimulation

__all__ = ["LinearizationError", "StopSimulation"]
