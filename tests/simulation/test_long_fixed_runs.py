"""Long runs of fixed steps take a faster path, which nothing but the clock may show."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastsim import Connection, Parameter, Simulation, SimulationError
from fastsim.blocks import ODE, Function, ONNXFunction, SampleHold, Scope
from fastsim.events import ZeroCrossing
from fastsim.solvers import EUF, RK4, SSPRK22
from support.onnx_text import perceptron
from support.studies import interrupted

DT = 1e-3
NET = ONNXFunction(perceptron()[0])
GAIN = Parameter(0.3)
RATES = {
    "lorenz": lambda x, u, t: [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]],
    "driven": lambda x, u, t: np.sin(np.roll(x, 1) * t) - GAIN * x + u[0],
    "branching": lambda x, u, t: -x if np.sin(t) > 0 else np.cos(x),
    "network": lambda x, u, t: np.append(NET(x), np.cos(t)) - x,
}


def diagram(rate, solver, *, step_by_step):
    """A guard that never fires makes the run look at every step."""
    plant, mixer, hold = ODE(rate, [1.0, 0.5, -0.2]), Function(lambda a, b: np.cos(0.1 * a * b + 1)), SampleHold(T=0.7)
    scopes = [Scope(), Scope(t_wait=3.21), Scope(sampling_period=1.3)]
    wires = [Connection(plant[:3], scopes[0][:3]), Connection(plant[:2], mixer[:2])]
    wires += [Connection(mixer, hold, scopes[1], scopes[2]), Connection(hold, plant)]
    events = [ZeroCrossing(lambda t: t + 1)] if step_by_step else []
    return Simulation([plant, mixer, hold, *scopes], wires, events, dt=DT, Solver=solver, log=False), scopes


def assert_same_records(first, second):
    for one, other in zip(first, second, strict=True):
        assert_array_equal(np.vstack(one.read()), np.vstack(other.read()))


@pytest.mark.parametrize("solver", [EUF, SSPRK22, RK4])
@pytest.mark.parametrize("rate", RATES)
def test_the_records_equal_those_of_single_steps(rate, solver):
    (fast, scopes), (slow, wanted) = (diagram(RATES[rate], solver, step_by_step=flag) for flag in (False, True))
    for reset in (False, True):
        assert fast.run(25.0003, reset)["total_steps"] == slow.run(25.0003, reset)["total_steps"]
        assert_same_records(scopes, wanted)


def test_another_solver_takes_over():
    (fast, scopes), (slow, wanted) = (diagram(RATES["lorenz"], RK4, step_by_step=flag) for flag in (False, True))
    for sim in (fast, slow):
        sim.run(25)
        sim.Solver = EUF
        sim.run(25)
    assert_same_records(scopes, wanted)


@pytest.mark.parametrize("rate", [lambda x, u, t: x * x / 24, lambda x, u, t: x * np.ones(24)[int(t)] / 24])
def test_a_failure_keeps_every_step_before_it(rate):
    outcomes = []
    for step_by_step in (False, True):
        sim, scopes = diagram(rate, RK4, step_by_step=step_by_step)
        with pytest.raises(SimulationError) as failure, np.errstate(all="ignore"):
            sim.run(30)
        outcomes.append((str(failure.value), sim.time, scopes))
    assert outcomes[0][:2] == outcomes[1][:2] and 23.9 < outcomes[0][1] < 24.1
    assert_same_records(outcomes[0][2], outcomes[1][2])


def test_ctrl_c_is_never_lost():
    clock, scope = ODE(lambda x, u, t: 1.0), Scope(sampling_period=10.0)
    sim = Simulation([clock, scope], [Connection(clock, scope)], dt=DT, Solver=RK4, log=False)
    for after in np.linspace(0.06, 0.16, 8):
        with interrupted(after):
            sim.run(1e12)
        assert clock.state == pytest.approx(sim.time, rel=1e-6)
