"""Step sizes, failures and bad solver arguments."""

import numpy as np
import pytest

from fastsim import Simulation, SimulationError, solvers
from fastsim.blocks import ODE
from fastsim.events import ZeroCrossing
from support.odes import METHODS, tolerances, watched

FAMILIES = pytest.mark.parametrize("solver", [solvers.RKDP54, solvers.Stiff, solvers.ESDIRK43, solvers.GEAR52A])


def test_the_names_and_orders_are_pathsims():
    import pathsim.solvers

    assert len(METHODS) == 32
    for solver in set(METHODS) - {solvers.Stiff}:
        theirs = getattr(pathsim.solvers, solver.__name__)()
        assert (solver.is_adaptive, solver.is_explicit) == (theirs.is_adaptive, theirs.is_explicit)
        assert solver.n == theirs.n or solver is solvers.GEAR52A


def test_fixed_steps_stay_on_their_grid_and_land_on_the_end():
    sim, _, scope = watched(lambda x, u, t: -x, [1.0], solvers.RK4, dt=0.1)
    sim.run(100.05)
    np.testing.assert_array_equal(scope.read()[0], [*(0.1 * np.arange(1001)), 100.05])


@FAMILIES
def test_adaptive_steps_keep_to_dt_max_from_the_first(solver):
    sim, _, scope = watched(lambda x, u, t: 0 * x, [1.0], solver, dt=5.0, dt_max=0.3)
    sim.run(9.91)
    times = scope.read()[0]
    assert times[-1] == 9.91 and np.diff(times).min() > 0.1 and np.diff(times).max() < 0.3 + 1e-9


@pytest.mark.parametrize("speed", [1e-3, 1.0, 1e6])
def test_the_first_step_is_estimated_from_the_rate(speed):
    sim, _, scope = watched(lambda x, u, t: -speed * x, [1.0], solvers.RKDP54, dt=None, **tolerances(1e-6))
    sim.run(5 / speed)
    assert 1e-5 < speed * scope.read()[0][1] <= 1 and sim.report().rejected_steps <= 1


@FAMILIES
def test_a_trial_step_may_leave_the_domain(solver):
    sim, plant, _ = watched(lambda x, u, t: -np.sqrt(x), [1.0], solver, dt=10.0, **tolerances(1e-8))
    sim.run(1.99)
    assert plant.state[0] == pytest.approx(0.005**2, rel=1e-3)


@FAMILIES
def test_a_solution_that_blows_up_stops_the_run_at_that_time(solver):
    sim, _, scope = watched(lambda x, u, t: [0 * x[0], x[1] ** 2], [1.0, 1.0], solver, **tolerances(1e-8))
    with pytest.raises(SimulationError, match=r"vanished at t = (1\.0000|0\.9999).*state 1 of ODE"):
        sim.run(2)
    assert scope.read()[0][-1] == pytest.approx(1, abs=1e-4)


@FAMILIES
def test_dt_min_is_never_passed_in_silence(solver):
    sim, _, _ = watched(lambda x, u, t: np.cos(300 * t) + 0 * x, [0.0], solver, dt_min=0.01, **tolerances(1e-10))
    with pytest.raises(SimulationError, match="dt_min"):
        sim.run(1)


@pytest.mark.parametrize("solver", METHODS)
def test_a_rate_that_turns_nan_names_its_state(solver):
    sim, plant, _ = watched(lambda x, u, t: [1 + 0 * x[0], np.where(t > 0.5, np.nan, 1)], [0.0, 0.0], solver)
    with pytest.raises(SimulationError, match=r"not finite.* t = 0\.[45].*state 1 of ODE"):
        sim.run(1)
    assert np.isfinite(plant.state).all()


def test_an_implicit_step_without_a_solution():
    sim, _, _ = watched(lambda x, u, t: x**2, [1.0], solvers.EUB, dt=0.4)
    with pytest.raises(SimulationError, match="Newton.*t = 0.*ODE"):
        sim.run(1)


def test_newtons_method_is_damped_where_it_would_diverge():
    sim, plant, _ = watched(lambda x, u, t: -1e3 * np.arctan(x), [50.0], solvers.EUB, dt=1.0)
    sim.run(1)
    assert plant.state[0] + 1e3 * np.arctan(plant.state[0]) == pytest.approx(50, rel=1e-10)


class HandWritten(solvers.RK4):
    def step(self, f, dt):
        return True, 0.0, 1.0


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        (solvers.RK4(), "must be a class"),
        ("RK4", "must be a class"),
        (solvers.SteadyState, r"sim\.steadystate"),
        (solvers.ExplicitSolver, "not an integration method"),
        (HandWritten, r"HandWritten defines step\(\)"),
    ],
)
def test_what_is_no_solver_is_refused(solver, message):
    with pytest.raises(TypeError, match=message):
        Simulation([ODE()], [], Solver=solver)


def test_the_fast_path_for_plain_steps_changes_no_bit():
    def record(events):
        sim, _, scope = watched(lambda x, u, t: [x[1], np.cos(t) - x[0] ** 3], [1.0, 0.0], solvers.RK4, events=events)
        sim.run(3.005)
        return np.vstack(scope.read()), sim.report().evaluations

    # A guard, though it never fires, makes the loop look at every step.
    np.testing.assert_equal(record(lambda plant: []), record(lambda plant: [ZeroCrossing(lambda t: 1 + t)]))
