"""Bad arguments, and derivatives that cannot be right."""

import numpy as np
import pytest

from fastsim import Connection, Parameter, Simulation, SimulationError, TraceError, solvers
from fastsim.blocks import ODE, SampleHold, Scope, StepSource
from fastsim.events import Schedule
from support.odes import watched

MODES = pytest.mark.parametrize(
    "differentiate",
    [Simulation.sensitivity, lambda sim, *args: sim.gradient(np.sum, *args)],
    ids=["forward", "reverse"],
)


def decay(**options):
    rate = Parameter(0.7)
    sim, plant, scope = watched(lambda x, u, t: -rate * x, [1.0], solvers.RKDP54, **options)
    return sim, plant, scope, rate


@MODES
@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1.0, 0.5], "times must not decrease"),
        ([-1.0, 0.5], "times must not be negative"),
        ([0.5, np.nan], "times must be finite"),
        ([np.inf], "times must be finite"),
        ([[1.0, 2.0]], "times must be a list"),
        ([], "times must be a list"),
        ("soon", "times must be a list"),
    ],
)
def test_bad_times(differentiate, times, message):
    sim, _, scope, rate = decay()
    with pytest.raises(ValueError, match=message):
        differentiate(sim, scope, times, [rate])


@MODES
def test_bad_parameters_and_scopes(differentiate):
    sim, plant, scope, rate = decay()
    with pytest.raises(ValueError, match=r"wrt\[1\].*'spare'.*not used"):
        differentiate(sim, scope, [1.0], [rate, Parameter(1.0, name="spare")])
    with pytest.raises(ValueError, match=r"wrt\[1\].*twice"):
        differentiate(sim, scope, [1.0], [rate, rate])
    with pytest.raises(TypeError, match=r"wrt\[0\] must be a Parameter"):
        differentiate(sim, scope, [1.0], [0.7])
    with pytest.raises(TypeError, match="wrt must be a list"):
        differentiate(sim, scope, [1.0], rate)
    with pytest.raises(ValueError, match="scope is not"):
        differentiate(sim, Scope(), [1.0], [rate])
    with pytest.raises(TypeError, match="scope must be a Scope"):
        differentiate(sim, plant, [1.0], [rate])


def test_bad_losses():
    sim, _, scope, rate = decay()
    with pytest.raises(ValueError, match="loss must give one number"):
        sim.gradient(lambda y: y, scope, [1.0, 2.0], [rate])
    with pytest.raises(TypeError, match="loss must be a function"):
        sim.gradient(1.0, scope, [1.0], [rate])
    with pytest.raises(TraceError, match="the loss"):
        sim.gradient(lambda y: np.random.rand() * y.sum(), scope, [1.0], [rate])
    with pytest.raises(SimulationError, match="loss .* not finite"):
        sim.gradient(lambda y: np.log(-y.sum()), scope, [1.0], [rate])


@MODES
@pytest.mark.filterwarnings("ignore:.*Python")
def test_a_python_action_is_refused_and_not_run(differentiate):
    log = []

    def note_the_time(t):
        log.append(t)

    sim, _, scope, rate = decay(events=lambda plant: [Schedule(t_start=0.5, func_act=note_the_time)])
    with pytest.raises(TraceError, match="note_the_time"):
        differentiate(sim, scope, [1.0], [rate])
    assert log == []


@MODES
@pytest.mark.filterwarnings("ignore:.*Python")
def test_an_impure_callback_is_refused(differentiate):
    rate, calls = Parameter(0.7), []

    def counted(x, u, t):
        calls.append(t)
        return -rate * x

    sim, _, scope = watched(counted, [1.0], solvers.RK4)
    with pytest.raises(TraceError, match="counted"):
        differentiate(sim, scope, [1.0], [rate])


@MODES
def test_events_that_would_move_apart(differentiate):
    delay, gain = Parameter(1.0), Parameter(2.0)
    step, hold, scope = StepSource(tau=delay), SampleHold(T=0.5), Scope(sampling_period=0.1)
    plant = ODE(lambda x, u, t: gain * u - x, initial_value=[0.0])
    wires = [Connection(step, hold), Connection(hold, plant), Connection(plant, scope)]
    sim = Simulation([step, hold, plant, scope], wires, log=False)
    with pytest.raises(SimulationError, match="(StepSource.*SampleHold|SampleHold.*StepSource).*t = 1"):
        differentiate(sim, scope, [2.0], [delay])
    differentiate(sim, scope, [2.0], [gain])
    delay.value = 1.1  # On a sample of the scope alone, which changes nothing.
    differentiate(sim, scope, [2.0], [delay])


@MODES
def test_sticking_on_a_jump(differentiate):
    friction = Parameter(1.0)
    sim, _, scope = watched(lambda x, u, t: 0.3 - friction * np.sign(x), [0.503], solvers.RK4)
    with pytest.raises(SimulationError, match="ODE.*sticks"):
        differentiate(sim, scope, [2.0], [friction])


@MODES
def test_a_failing_run_names_its_block(differentiate):
    gain = Parameter(5.0)
    sim, _, scope = watched(lambda x, u, t: gain * x**2, [1.0], solvers.RK4)
    with pytest.raises(SimulationError, match="ODE"):
        differentiate(sim, scope, [2.0], [gain])


@MODES
@pytest.mark.parametrize("solver", [solvers.RK4, solvers.RKDP54])
def test_an_infinite_derivative(differentiate, solver):
    area = Parameter(0.0)
    sim, _, scope = watched(lambda x, u, t: np.sqrt(area) - x, [1.0], solver)
    with pytest.raises(SimulationError, match="not finite"):
        differentiate(sim, scope, [1.0], [area])


@MODES
def test_the_simulation_is_left_as_it_was(differentiate):
    def record(meddle):
        sim, _, scope, rate = decay(events=lambda plant: [Schedule(0.3, None, 0.6, lambda t: plant.engine.set([2.0]))])
        sim.run(1)
        if meddle:
            differentiate(sim, scope, [0.5, 3.0], [rate])
        sim.run(1)
        return np.vstack(scope.read()), list(sim.events[0]), sim.time

    np.testing.assert_equal(record(True), record(False))


def test_they_start_from_the_initial_state_with_the_current_values():
    sim, plant, scope, rate = decay(tolerance_lte_rel=1e-9)
    sim.run(1)
    rate.value, plant.initial_value = 2.0, [3.0]
    np.testing.assert_allclose(sim.sensitivity(scope, [0.0, 1.0], [])[0], [[3, 3 * np.exp(-2)]], rtol=1e-7)
