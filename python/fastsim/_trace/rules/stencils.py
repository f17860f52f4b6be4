"""SciPy's convolutions on grids, as sums of shifted slices."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..context import refusal
from ..dispatch import is_symbolic, lift, rule
from .reductions import floating

# NumPy's name for each of SciPy's ways to extend a grid.
_PADDING = {
    **{"fill": "constant", "symm": "symmetric", "wrap": "wrap"},
    **{"constant": "constant", "reflect": "symmetric", "nearest": "edge", "mirror": "reflect"},
}


def _correlated(x: Any, weights: Any, widths: Any, boundary: str, fill: Any) -> Any:
    if boundary not in _PADDING or x.ndim != weights.ndim:
        raise refusal(f"a convolution of shapes {x.shape} and {weights.shape} in mode {boundary!r} cannot be traced")
    mode: Any = _PADDING[boundary]
    padded = np.pad(x, widths, mode, **({"constant_values": fill} if mode == "constant" else {}))
    shape = [n - k + 1 for n, k in zip(padded.shape, weights.shape, strict=True)]
    if min(shape) < 1:
        raise refusal("a convolution whose kernel is larger than its grid cannot be traced")
    terms = [
        weights[at] * padded[tuple(slice(start, start + n) for start, n in zip(at, shape, strict=True))]
        for at in np.ndindex(weights.shape)
        if is_symbolic(weights) or weights[at] != 0
    ]
    return sum(terms[1:], terms[0]) if terms else np.zeros_like(padded, shape=shape)


@rule("scipy.signal.convolve2d")
def _convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    kernel = lift(in2)
    widths = [{"full": (k - 1, k - 1), "same": (k // 2, (k - 1) // 2), "valid": (0, 0)}[mode] for k in kernel.shape]
    return _correlated(lift(in1), np.flip(kernel), widths, boundary, fillvalue)


def _image(x: Any) -> Any:
    if lift(x).dtype.kind != "f":
        raise refusal("scipy.ndimage can only be traced on floats")
    return floating(x)


@rule("scipy.ndimage.correlate")
def _correlate(input: Any, weights: Any, *, mode: str = "reflect", cval: Any = 0.0) -> Any:
    return _correlated(_image(input), lift(weights), [(k // 2, (k - 1) // 2) for k in np.shape(weights)], mode, cval)


@rule("scipy.ndimage.convolve")
def _convolve(input: Any, weights: Any, *, mode: str = "reflect", cval: Any = 0.0) -> Any:
    kernel = np.flip(lift(weights))
    return _correlated(_image(input), kernel, [((k - 1) // 2, k // 2) for k in kernel.shape], mode, cval)


@rule("scipy.ndimage.laplace")
def _laplace(input: Any, *, mode: str = "reflect", cval: Any = 0.0) -> Any:
    rank = lift(input).ndim
    distance = np.abs(np.indices((3,) * rank) - 1).sum(0)
    return _correlate(input, np.select([distance == 0, distance == 1], [-2.0 * rank, 1.0]), mode=mode, cval=cval)
