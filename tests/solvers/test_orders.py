"""Every method's order, measured against an exact solution."""

import numpy as np
import pytest

from fastsim import solvers
from fastsim.events import ScheduleList, ZeroCrossing
from support.odes import METHODS, tolerances, watched

END = 4.0
START = [1.0, 0.0]
# The number of steps at which each order is past its transient and still above rounding.
STEPS = {1: 800, 2: 400, 3: 200, 4: 160, 5: 96, 6: 64, 7: 32, 8: 20}


def exact(t):
    return np.array([np.cos(2 * t), np.sin(2 * t)])


def rate(x, u, t):
    """Coupled, nonlinear and forced, so that every order condition counts."""
    c, s = np.cos(2 * t), np.sin(2 * t)
    return np.array([-2 * x[1] + 0.3 * (x[0] * x[1] - c * s), 2 * x[0] - 0.3 * (np.exp(x[1]) - np.exp(s))])


def error(solver, steps, **options):
    sim, _, scope = watched(rate, START, solver, dt=END / steps, tolerance_fpi=1e-14, **options)
    sim.run(END, adaptive=False)
    times, states = scope.read()
    return np.abs(states - exact(times)).max()


@pytest.mark.parametrize("solver", [solver for solver in METHODS if solver is not solvers.GEAR52A])
def test_order(solver):
    # Order 8 reaches rounding before its next term has quite died away.
    steps, band = STEPS[solver.n], 0.3 if solver.n == 8 else 0.2
    assert np.log2(error(solver, steps) / error(solver, 2 * steps)) == pytest.approx(solver.n, abs=band)


@pytest.mark.parametrize("solver", [solvers.BDF2, solvers.BDF4, solvers.BDF6])
def test_bdf_keeps_its_order_across_shortened_steps(solver):
    def uneven(steps):
        sim, _, scope = watched(rate, START, solver, dt=END / steps, tolerance_fpi=1e-14)
        # Every third step is cut: in the middle, or a hair from either end.
        cuts = np.arange(1, steps - 1, 3) + np.resize([0.5, 1e-7, 0.3, 1 - 1e-7], len(range(1, steps - 1, 3)))
        times = np.append(cuts * END / steps, END)
        return np.abs(sim.sensitivity(scope, times, [])[0] - exact(times)).max()

    steps = STEPS[solver.n]
    assert np.log2(uneven(steps) / uneven(2 * steps)) == pytest.approx(solver.n, abs=0.25)
    assert uneven(steps) < 2 * error(solver, steps)


@pytest.mark.parametrize("solver", [solvers.BDF3, solvers.BDF6])
def test_bdf_keeps_its_order_across_events(solver):
    def ticks(plant):
        return [ScheduleList([0.777, 2.001, 2.002], lambda t: plant.engine.set(plant.engine.get() * 1.0))]

    coarse, fine = (error(solver, count * STEPS[solver.n], events=ticks) for count in (2, 4))
    assert np.log2(coarse / fine) == pytest.approx(solver.n, abs=0.3)


@pytest.mark.parametrize("solver", [solver for solver in METHODS if solver.is_adaptive])
def test_the_error_follows_the_tolerance(solver):
    def error_at(tolerance):
        sim, plant, _ = watched(rate, START, solver, **tolerances(tolerance, tolerance))
        sim.run(END)
        return np.abs(plant.state - exact(END)).max()

    loose, tight = error_at(1e-4), error_at(1e-7)
    # Pairs that step with their higher order keep the error in proportion; BDF steps with the order it estimates.
    assert tight < (1e-4 if solver.n < 4 else 1e-5)
    assert tight < loose / 30


@pytest.mark.parametrize("solver", [solver for solver in METHODS if solver.is_adaptive])
def test_a_rate_of_time_alone_is_controlled(solver):
    sim, plant, _ = watched(lambda x, u, t: 0 * x + np.cos(3 * t), [0.0], solver, **tolerances(1e-7, 1e-7))
    sim.run(10)
    assert plant.state[0] == pytest.approx(np.sin(30) / 3, abs=1e-4)


@pytest.mark.parametrize("name", ["RKDP54", "RKV65", "RKDP87", "Stiff", "ESDIRK54", "ESDIRK85", "GEAR52A"])
def test_events_are_located_as_accurately_as_the_method_steps(name):
    crossings = []

    def watch(plant):
        crossings.append(ZeroCrossing(lambda t: plant.engine.get()[0] - 0.5))
        return crossings

    sim, _, _ = watched(rate, START, getattr(solvers, name), events=watch, **tolerances(1e-11))
    sim.run(END)
    np.testing.assert_allclose(list(crossings[0]), np.array([1, 5, 7]) * np.pi / 6, atol=2e-9, rtol=0)
