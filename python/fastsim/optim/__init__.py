"""The operators that subclasses of Block assign to `op_alg` and `op_dyn`."""

from .operator import DynamicOperator, Operator

__all__ = ["DynamicOperator", "Operator"]
