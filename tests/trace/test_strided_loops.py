"""Loops that index arrays along other axes than the first, which are large enough not to be copied for it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastsim
from fastsim import scan, while_loop
from support.tracing import check, differences

X = np.random.default_rng(0).normal(size=(3, 18, 2))
VIEWS = {
    "moved": lambda x: np.moveaxis(x, 1, 0),
    "reversed": lambda x: x.reshape(18, 6)[::-1],
    "sliced": lambda x: x.reshape(18, 6)[1:, 3:],
    "stepped": lambda x: x.reshape(36, 3)[::2, ::-1],
    "repeated": lambda x: np.broadcast_to(x[0, :, :1], (18, 4)),
}


def scanned(view):
    return lambda x: scan(lambda carry, row: (np.tanh(carry + row), carry), view(x)[0], view(x))[0]


def rewritten(view):
    def function(x):
        def body(state):
            i, array = state[0], state[1].copy()
            rows = view(array)
            rows[i] = np.sin(rows[i - 1]) * rows[i]
            return i + 1, array

        return while_loop(lambda state: state[0] < 17, body, (1, x))[1]

    return function


def written_by_numpy(view, x):
    rows = view(x := x.copy())
    for i in range(1, 17):
        rows[i] = np.sin(rows[i - 1]) * rows[i]
    return x


def assert_derivatives(function):
    want = differences(fastsim.jit(function), X)
    assert_allclose(fastsim.jacobian(function)(X), want, atol=1e-8)
    assert_allclose(fastsim.grad(lambda x: function(x).sum())(X), want.reshape(-1, *X.shape).sum(0), atol=1e-7)
    assert_allclose(fastsim.vmap(function)(np.stack([X, -X]))[1], fastsim.jit(function)(-X), rtol=1e-12)


@pytest.mark.parametrize("view", VIEWS)
def test_reading(view):
    check(scanned(VIEWS[view]), (X,))
    assert_derivatives(scanned(VIEWS[view]))


@pytest.mark.parametrize("view", list(VIEWS)[:-1])
def test_writing(view):
    assert_allclose(fastsim.jit(rewritten(VIEWS[view]))(X), written_by_numpy(VIEWS[view], X), rtol=1e-12)
    assert_derivatives(rewritten(VIEWS[view]))
