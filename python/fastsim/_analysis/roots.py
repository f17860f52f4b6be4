"""Searches for a state at rest, and for a fixed point of the map over one period."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._errors import SimulationError

Vector: TypeAlias = NDArray[np.float64]
# The rate at a state, and its Jacobian as a SciPy sparse matrix.
Rate: TypeAlias = Callable[[Vector], Vector]
Slope: TypeAlias = Callable[[Vector], Any]

# A relative size that rounding alone can explain.
_NOISE = 1e-13
_HALVINGS = 30
_MEMORY = 30


def _size(step: Vector, x: Vector) -> float:
    return float(np.max(np.abs(step) / np.maximum(1, np.abs(x))))


def _solver(matrix: Any) -> Callable[[Vector], Vector] | None:
    """Solves with the matrix, unless it is singular to rounding."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import splu

    scales = []
    for axis in (1, 0):
        largest = abs(matrix).max(axis=axis).toarray().ravel()
        if not (np.isfinite(largest).all() and largest.all()):
            return None
        scales.append(1 / largest)
        matrix = diags_array(scales[-1]) @ matrix if axis else matrix @ diags_array(scales[-1])
    try:
        factors = splu(matrix.tocsc())
    except RuntimeError:
        return None
    rows, columns = scales
    return (lambda b: columns * factors.solve(rows * b)) if np.abs(factors.U.diagonal()).min() > _NOISE else None


def _trial(rate: Rate, x: Vector) -> Vector:
    """A trial point may lie where the diagram cannot be evaluated."""
    try:
        return rate(x)
    except (SimulationError, ArithmeticError, ValueError):
        return np.full(len(x), np.nan)


def _newton(rate: Rate, slope: Slope, x: Vector, tolerance: float, iterations: int) -> Vector | None:
    """Damped so that the next correction shrinks, which does not depend on how the equations are scaled."""
    f = rate(x)
    for _ in range(iterations):
        if (solve := _solver(slope(x))) is None:
            return None
        step = -solve(f)
        if _size(step, x) <= tolerance:
            return x + step
        for damping in 0.5 ** np.arange(_HALVINGS):
            f = _trial(rate, x + damping * step)
            if _size(solve(f), x) <= (1 - damping / 4) * _size(step, x):
                break
        else:
            return None
        x = x + damping * step
    return None


def _relax(rate: Rate, slope: Slope, x: Vector, iterations: int) -> Vector | None:
    """Implicit Euler steps of growing length. They cross flat regions, and keep what the diagram conserves."""
    from scipy.sparse import eye_array

    f, jacobian, moved = rate(x), slope(x), 0.0
    speed = max(abs(jacobian).max(), _size(f, x))
    for _ in range(iterations):
        # A drift also passes the first test, once the state is huge.
        if np.all(np.abs(f) <= _NOISE * (abs(jacobian) @ (np.abs(x) + 1e-3))) and moved < 1e-6 or not f.any():
            return x
        if (solve := _solver(speed * eye_array(len(x)) - jacobian)) is not None:
            step = solve(f)
            after = _trial(rate, x + step)
            if _size(solve(after - speed * step), x) <= 0.5 * _size(step, x) + _NOISE:
                x, f, moved, speed = x + step, after, _size(step, x), speed / 4
                jacobian = slope(x)
                continue
        speed *= 5
    return None


def rest_point(rate: Rate, slope: Slope, x: Vector, tolerance: float, iterations: int) -> Vector | None:
    """A state near `x` at which the rate is zero, or None."""
    if not rate(x).any():
        return x
    with np.errstate(all="ignore"):
        found = _newton(rate, slope, x, tolerance, iterations)
        return _relax(rate, slope, x, iterations) if found is None else found


class Anderson:
    """Guesses the fixed point of a map from its last few values. An affine map of n numbers needs n + 1 of them."""

    def __init__(self) -> None:
        self._images: list[Vector] = []
        self._changes: list[Vector] = []

    def guess(self, x: Vector, image: Vector) -> Vector:
        depth = min(len(x), _MEMORY)
        self._images = [*self._images[-depth:], image]
        self._changes = [*self._changes[-depth:], image - x]
        if len(self._images) == 1:
            return image
        left, sizes, right = np.linalg.svd(np.diff(self._changes, axis=0).T, full_matrices=False)
        # Extrapolating along a difference that is only rounding would leap to where a drift is lost in it.
        kept = sizes > 10 * _NOISE * np.linalg.norm(image)
        weights = right[kept].T @ (left.T[kept] @ self._changes[-1] / sizes[kept])
        return np.asarray(image - weights @ np.diff(self._images, axis=0))
