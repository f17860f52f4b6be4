"""Derivatives that finite differences would not check, against exact ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastsim import Parameter, solvers, while_loop
from support.odes import tolerances, watched

ADAPTIVE = pytest.mark.parametrize("solver", [solvers.RKDP54, solvers.Stiff, solvers.GEAR52A])


def both(sim, scope, time, parameter):
    """The derivative of the first channel at one time, forwards and in reverse."""
    forward = sim.sensitivity(scope, [time], [parameter])[1][0][0, 0]
    return [forward, sim.gradient(lambda y: y[0, 0], scope, [time], [parameter])[1][0]]


@ADAPTIVE
def test_a_state_at_rest(solver):
    force = Parameter(0.0)
    sim, _, scope = watched(lambda x, u, t: [x[1], force - 25 * x[0]], [0.0, 0.0], solver, **tolerances(1e-8))
    assert_allclose(both(sim, scope, 20.0, force), (1 - np.cos(100)) / 25, atol=1e-6)


@ADAPTIVE
def test_a_forcing_that_only_the_derivative_feels(solver):
    amplitude = Parameter(0.0)
    sim, _, scope = watched(lambda x, u, t: 0 * x + amplitude * np.cos(7 * t), [1.0], solver, **tolerances(1e-8))
    assert_allclose(both(sim, scope, 30.0, amplitude), np.sin(210) / 7, atol=1e-6)


@pytest.mark.parametrize("size", [1e-9, 1.0, 1e9])
def test_a_parameter_of_any_size(size):
    rate = Parameter(size)
    sim, _, scope = watched(lambda x, u, t: (1 - x) * rate / size, [1.0], solvers.RKDP54, **tolerances(1e-8))
    assert both(sim, scope, 3.0, rate) == [0, 0]
    sim, _, scope = watched(lambda x, u, t: rate / size - x, [1.0], solvers.RKDP54, **tolerances(1e-8))
    assert_allclose(both(sim, scope, 3.0, rate), (1 - np.exp(-3)) / size, rtol=1e-6)


def test_a_very_stiff_system():
    gain = Parameter(2.0)
    sim, _, scope = watched(
        lambda x, u, t: [-x[1], 1e9 * (gain * x[0] - x[1])], [1.0, 0.0], solvers.Stiff, **tolerances(1e-8)
    )
    assert_allclose(both(sim, scope, 1.0, gain), -np.exp(-2), rtol=1e-6)


def until_by_if(t, end):
    if t < end:
        return 1.0
    return 0.0


SWITCHES = {
    "if": until_by_if,
    "where": lambda t, end: np.where(t <= end, 1.0, 0.0),
    "sign": lambda t, end: (1 + np.sign(end - t)) / 2,
    "floor": lambda t, end: 1 - np.minimum(np.floor(t / end), 1),
    "argmax": lambda t, end: 1.0 * np.argmax(np.array([t, end])),
    "loop": lambda t, end: 1 - while_loop(lambda n: (n < 1) & (t > end), lambda n: n + 1, 0.0),
}


@pytest.mark.parametrize("solver", [solvers.RKDP54, solvers.Stiff, solvers.RK4])
@pytest.mark.parametrize("name", SWITCHES)
@pytest.mark.parametrize("at", [0.9837, 1.0])
def test_a_jump_in_time_that_is_no_event(name, solver, at):
    end, until = Parameter(at), SWITCHES[name]
    sim, _, scope = watched(lambda x, u, t: until(t, end) - x, [0.0], solver, **tolerances(1e-9))
    assert_allclose(both(sim, scope, 2.0, end), np.exp(at - 2), rtol=1e-6)


@ADAPTIVE
def test_a_jump_in_state_that_is_no_event(solver):
    level, start = Parameter(1.0), Parameter([0.25])
    sim, _, scope = watched(lambda x, u, t: np.where(x < level, 1.0, 3.0), start, solver, **tolerances(1e-9))
    # x(2) = level + 3 (2 - (level - start))
    assert_allclose(both(sim, scope, 2.0, level), -2, rtol=1e-6)
    assert_allclose(np.ravel(both(sim, scope, 2.0, start)), 3, rtol=1e-6)


def test_a_sawtooth_by_its_period():
    period = Parameter(0.3)
    sim, _, scope = watched(lambda x, u, t: 0 * x + t % period, [0.0], solvers.RKDP54, **tolerances(1e-10))
    # x(1) = 3 period² / 2 + (1 - 3 period)² / 2
    assert_allclose(both(sim, scope, 1.0, period), 3 * 0.3 - 3 * 0.1, rtol=1e-6)


def test_a_loss_that_reads_parameters():
    rate, weight = Parameter(0.5), Parameter(3.0)
    sim, _, scope = watched(lambda x, u, t: -rate * x, [1.0], solvers.RKDP54, **tolerances(1e-10))
    loss, slopes = sim.gradient(lambda y: y[0, 0] + weight * rate**2, scope, [2.0], [rate, weight])
    assert_allclose([loss, *slopes], [np.exp(-1) + 0.75, 3 - 2 * np.exp(-1), 0.25], rtol=1e-8)


def test_a_loss_follows_what_it_captures():
    rate, data = Parameter(0.5), np.zeros((1, 1))
    sim, _, scope = watched(lambda x, u, t: 0 * x + rate, [0.0], solvers.RK4)

    def loss(values):
        return np.sum((values - data) ** 2)

    for target in (0.0, 3.0, 5.0):
        data[:] = target
        assert_allclose(sim.gradient(loss, scope, [2.0], [rate])[1][0], 4 * (1 - target))
