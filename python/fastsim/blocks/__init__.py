"""The block library."""

from ._onnx import ONNXFunction

__all__ = ["ONNXFunction"]
