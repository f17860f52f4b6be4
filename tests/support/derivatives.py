"""Checks the derivatives of a run against each other and against finite differences."""

import numpy as np

TIMES = np.array([0.0, 0.31, 0.31, 0.9, 1.47, 2.0])


def differenced(sim, scope, times, parameter, step):
    start = np.array(parameter.value)

    def values(change):
        parameter.value = start + change.reshape(start.shape)
        return sim.sensitivity(scope, times, [])[0]

    slopes = [(values(change) - values(-change)) / (2 * step) for change in step * np.eye(start.size)]
    parameter.value = start
    return np.stack(slopes, axis=-1).reshape(*slopes[0].shape, *start.shape)


def assert_consistent(sim, scope, wrt, *, times=TIMES, within=2e-6, step=3e-5):
    """`within` is relative to the largest derivative by each parameter, which must not be zero."""
    values, forward = sim.sensitivity(scope, times, wrt)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, values.shape)
    loss, reverse = sim.gradient(lambda y: np.sum(weights * y), scope, times, wrt)
    np.testing.assert_allclose(loss, np.sum(weights * values), rtol=1e-12)
    for parameter, slopes, gradient in zip(wrt, forward, reverse, strict=True):
        size = np.abs(slopes).max()
        assert size > 0
        expected = differenced(sim, scope, times, parameter, step)
        np.testing.assert_allclose(slopes, expected, rtol=0, atol=within * size, err_msg=f"forward by {parameter}")
        np.testing.assert_allclose(
            gradient, np.tensordot(weights, slopes), rtol=0, atol=within * size * values.size / 10
        )
