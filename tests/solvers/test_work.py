"""Accuracy on standard problems, and the work that it takes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from fastsim import solvers
from support.odes import METHODS, tolerances, watched


def robertson(x, u, t):
    slow, middle, fast = 0.04 * x[0], 1e4 * x[1] * x[2], 3e7 * x[1] ** 2
    return np.array([middle - slow, slow - middle - fast, fast])


def van_der_pol(x, u, t):
    return np.array([x[1], 1e6 * ((1 - x[0] ** 2) * x[1] - x[0])])


def orbit(x, u, t):
    return np.concatenate([x[2:], -x[:2] / np.linalg.norm(x[:2]) ** 3])


def reference(rate, start, end):
    return solve_ivp(lambda t, x: rate(x, None, t), (0, end), start, "LSODA", rtol=1e-11, atol=1e-16).y[:, -1]


def finished(rate, start, solver, end, **options):
    sim, plant, _ = watched(rate, start, solver, **options)
    sim.run(end)
    return plant.state, sim.report()


@pytest.mark.parametrize(("name", "stages"), [("EUF", 1), ("SSPRK22", 2), ("SSPRK33", 3), ("SSPRK34", 4), ("RK4", 4)])
@pytest.mark.parametrize("states", [1, 400])
def test_fixed_explicit_steps_do_no_spare_work(name, stages, states):
    _, work = finished(lambda x, u, t: -x, np.ones(states), getattr(solvers, name), 1, dt=0.01)
    assert (work.steps, work.evaluations, work.jacobians) == (100, 100 * stages, 0)


@pytest.mark.parametrize(("name", "stages"), [("RKBS32", 3), ("RKDP54", 6), ("RKV65", 8)])
@pytest.mark.parametrize("states", [1, 400])
def test_the_last_slope_is_the_next_first(name, stages, states):
    _, work = finished(lambda x, u, t: np.sin(9 * t) - x, np.ones(states), getattr(solvers, name), 3, dt=1.0)
    assert work.rejected_steps > 0
    assert work.evaluations == 1 + stages * (work.steps + work.rejected_steps)


ORBIT = {"RKF45": 846, "RKCK54": 720, "RKDP54": 781, "RKV65": 673, "RKF78": 962, "RKDP87": 507}


@pytest.mark.parametrize(("name", "evaluations"), ORBIT.items())
def test_an_eccentric_orbit_closes(name, evaluations):
    start = [0.4, 0.0, 0.0, 2.0]
    end, work = finished(orbit, start, getattr(solvers, name), 2 * np.pi, **tolerances(1e-9, 1e-9))
    assert_allclose(end, start, atol=2e-6)
    assert work.evaluations == pytest.approx(evaluations, rel=0.1)


# Evaluations, Jacobians and factorisations.
STIFF = {
    "Stiff": (882, 122, 126),
    "ESDIRK32": (7845, 21, 161),
    "ESDIRK43": (2225, 18, 127),
    "ESDIRK54": (5948, 21, 124),
    "ESDIRK85": (5288, 20, 106),
    "GEAR32": (1776, 18, 115),
    "GEAR54": (1060, 18, 110),
    "GEAR52A": (958, 18, 109),
}


@pytest.mark.parametrize("name", STIFF)
def test_robertsons_kinetics(name):
    end, work = finished(robertson, [1.0, 0, 0], getattr(solvers, name), 1e5, **tolerances(1e-6, 1e-12))
    assert_allclose(end, reference(robertson, [1.0, 0, 0], 1e5), rtol=5e-5)
    assert (work.evaluations, work.jacobians, work.factorizations) == pytest.approx(STIFF[name], rel=0.2)


@pytest.mark.parametrize(("name", "steps"), [("Stiff", 690), ("ESDIRK54", 700), ("GEAR52A", 1300)])
def test_a_relaxation_oscillator(name, steps):
    end, work = finished(van_der_pol, [2.0, 0], getattr(solvers, name), 2, **tolerances(1e-6, 1e-6))
    assert_allclose(end, reference(van_der_pol, [2.0, 0], 2), rtol=1e-4)
    assert work.steps + work.rejected_steps == pytest.approx(steps, rel=0.15)


@pytest.mark.parametrize("name", ["EUB", "DIRK3", "ESDIRK4", "BDF2", "BDF3"])
def test_fixed_implicit_steps_pass_a_sharp_transient(name):
    end, _ = finished(robertson, [1.0, 0, 0], getattr(solvers, name), 40, dt=0.01)
    assert_allclose(end, reference(robertson, [1.0, 0, 0], 40), rtol=1e-3)


@pytest.mark.parametrize("name", ["EUB", "DIRK2", "DIRK3", "ESDIRK4"])
def test_a_linear_system_is_factored_once(name):
    _, work = finished(lambda x, u, t: [x[1], -100 * x[0] - 101 * x[1]], [1.0, 0], getattr(solvers, name), 1)
    assert (work.jacobians, work.factorizations) == (1, 1)


def test_stiff_takes_one_jacobian_a_step_and_keeps_it_after_a_rejection():
    _, work = finished(van_der_pol, [2.0, 0], solvers.Stiff, 1)
    attempts = work.steps + work.rejected_steps
    assert work.rejected_steps > 0
    assert (work.jacobians, work.factorizations, work.evaluations) == (work.steps, attempts, 7 * attempts)


@pytest.mark.parametrize("name", ["Stiff", "ESDIRK43", "GEAR52A"])
@pytest.mark.parametrize("states", [10, 30, 3000])
def test_heat_flow_at_any_size(name, states):
    def heat(x, u, t):
        padded = np.concatenate([[0.0], x, [0.0]])
        return (padded[:-2] - 2 * x + padded[2:]) * (states + 1) ** 2

    mode = np.sin(np.pi * np.arange(1, states + 1) / (states + 1))
    decay = (2 * (states + 1) * np.sin(np.pi / 2 / (states + 1))) ** 2
    end, work = finished(heat, mode, getattr(solvers, name), 0.2, **tolerances(1e-6))
    assert_allclose(end, mode * np.exp(-0.2 * decay), rtol=3e-5)
    assert work.steps < 60


@pytest.mark.parametrize("solver", [solver for solver in METHODS if solver.is_implicit and solver.is_adaptive])
def test_an_infinite_slope_at_the_start(solver):
    end, _ = finished(lambda x, u, t: 1 - np.sqrt(x) + 0 * np.sqrt(t), [0.0], solver, 2, **tolerances(1e-7))
    root = np.sqrt(end[0])
    assert -2 * (root + np.log(1 - root)) == pytest.approx(2, rel=2e-4)


@pytest.mark.parametrize("name", ["EUB", "ESDIRK4", "BDF4"])
def test_fixed_implicit_steps_do_not_depend_on_the_unit(name):
    def end(unit):
        return finished(lambda x, u, t: -(x**2) / unit, [unit], getattr(solvers, name), 2, dt=0.1)[0] / unit

    assert_allclose([end(1e-12), end(1e12)], [end(1.0)] * 2, rtol=1e-9)
