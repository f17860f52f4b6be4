"""Compiles physics written in NumPy and networks stored as ONNX into one native, differentiable simulation."""

from ._errors import ModelError, SimulationError, TraceError
from ._trace import Parameter, TensorArray, callback, clip, cond, grad, jacobian, jit, scan, vmap, where_, while_loop

__all__ = [
    "ModelError",
    "SimulationError",
    "TraceError",
    "Parameter",
    "TensorArray",
    "callback",
    "clip",
    "cond",
    "grad",
    "jacobian",
    "jit",
    "scan",
    "vmap",
    "where_",
    "while_loop",
]
