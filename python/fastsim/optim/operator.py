"""Functions with their Jacobians. A simulation compiles and differentiates the function itself."""

from collections.abc import Callable
from typing import Any

import numpy as np

__all__ = ["DynamicOperator", "Operator"]


def _differences(func: Callable[[Any], Any], x: Any) -> Any:
    x = np.atleast_1d(np.asarray(x, float))
    steps = np.cbrt(np.finfo(float).eps) * np.maximum(1, np.abs(x))
    return np.column_stack([np.ravel(func(x + h)) - np.ravel(func(x - h)) for h in np.diag(steps)]) / (2 * steps)


class Operator:
    """`y = func(u)`, for the `op_alg` of a block without state."""

    def __init__(self, func: Callable[..., Any], jac: Callable[..., Any] | None = None) -> None:
        self._func, self._jac = func, jac

    def __call__(self, x: Any) -> Any:
        return self._func(x)

    def jac(self, x: Any) -> Any:
        """The Jacobian: the one given, or else central differences."""
        return _differences(self._func, x) if self._jac is None else self._jac(x)

    def reset(self) -> None:
        """Does nothing: `Simulation.linearize` leaves operators as they are."""


class DynamicOperator:
    """`func(x, u, t)`, for the `op_dyn` or `op_alg` of a block with state."""

    def __init__(
        self,
        func: Callable[..., Any],
        jac_x: Callable[..., Any] | None = None,
        jac_u: Callable[..., Any] | None = None,
    ) -> None:
        self._func, self._jac_x, self._jac_u = func, jac_x, jac_u

    def __call__(self, x: Any, u: Any, t: Any) -> Any:
        return self._func(x, u, t)

    def jac_x(self, x: Any, u: Any, t: Any) -> Any:
        """The Jacobian by the state: the one given, or else central differences."""
        return _differences(lambda x: self._func(x, u, t), x) if self._jac_x is None else self._jac_x(x, u, t)

    def jac_u(self, x: Any, u: Any, t: Any) -> Any:
        """The Jacobian by the inputs: the one given, or else central differences."""
        return _differences(lambda u: self._func(x, u, t), u) if self._jac_u is None else self._jac_u(x, u, t)

    def reset(self) -> None:
        """Does nothing: `Simulation.linearize` leaves operators as they are."""
