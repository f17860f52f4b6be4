"""Steady states, periodic steady states and linear models."""

import importlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from fastsim import Connection, Interface, Parameter, Simulation, SimulationError, Subsystem, blocks
from fastsim.blocks import ODE, Adder, Amplifier, Constant, Function, Integrator, ONNXFunction, Scope
from fastsim.events import Schedule
from fastsim.exceptions import LinearizationError
from onnx import numpy_helper, parser
from support.benches import TIGHT, bench

W, V = np.array([[0.5, -1.0, 2.0]], np.float32), np.array([[1.0], [0.25], [-0.5]], np.float32)


def network(**options):
    text = "g (float[1,1] x) => (float[1,1] y) { z = MatMul(x, w) h = Tanh(z) y = MatMul(h, v) }"
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {text}')
    model.graph.initializer.extend([numpy_helper.from_array(W, "w"), numpy_helper.from_array(V, "v")])
    return ONNXFunction(model, **options)


def value(x):
    return (np.tanh(np.float64(x) * W) @ V).item()


def slope(x):
    return (W / np.cosh(np.float64(x) * W) ** 2 @ V).item()


def loop(controller, start=0.4):
    """x' = -x + controller(x) + 2 push."""
    push, plant, scope = Constant(0.3), ODE(lambda x, u, t: -x + u[0] + 2 * u[1], start), Scope()
    wires = [Connection(plant, controller, scope), Connection(controller, plant[0]), Connection(push, plant[1])]
    return Simulation([push, controller, plant, scope], wires, log=False, **TIGHT), push, plant, scope


def test_a_steady_state_through_a_network_is_recorded_once():
    sim, _, plant, scope = loop(network())
    sim.steadystate()
    rest = brentq(lambda x: -x + value(x) + 0.6, -5, 5, xtol=1e-15)
    assert_allclose([plant.state, *scope.read()[1]], [[rest], [rest]], atol=1e-12)
    sim.run(1)
    assert_allclose(scope.read()[1], rest, atol=1e-10)


@pytest.mark.parametrize(
    "rate, start, rest",
    [
        (lambda x, u, t: -np.arctan(x - 1), [30.0], [1.0]),
        (lambda x, u, t: x - 2, [0.0], [2.0]),
        (lambda x, u, t: 1 - x**2, [0.0], [1.0]),
        (lambda x, u, t: np.clip(100 * (3 - x), -1, 1), [0.0], [3.0]),
        (lambda x, u, t: 1e-14 * (5 - x), [0.0], [5.0]),
        (lambda x, u, t: 1e12 * (2 - x**2), [1.0], [np.sqrt(2)]),
        (lambda x, u, t: [x[1] - 2 * x[0], 2 * x[0] - x[1]], [3.0, 0.0], [1.0, 2.0]),
        (lambda x, u, t: 0.1 - np.sqrt(x), [4.0], [0.01]),
    ],
    ids=["far", "unstable", "flat", "saturated", "slow", "fast", "conserved", "bounded"],
)
def test_awkward_steady_states_are_found(rate, start, rest):
    plant = ODE(rate, start)
    Simulation([plant], log=False).steadystate()
    assert_allclose(plant.state, rest, atol=1e-9)


def test_no_steady_state_is_an_error_that_changes_nothing():
    ramp = Integrator(1.0)
    sim, _ = bench(ramp, Constant(2.0))
    with pytest.raises(SimulationError, match="steady state.*Integrator"):
        sim.steadystate()
    assert list(ramp.state) == [1.0]


def test_a_steady_state_ignores_events_and_spectra():
    source, lag, spectrum, fired = Constant(2.0), blocks.PT1(3.0), blocks.Spectrum([0.0, 1.0]), []
    wires = [Connection(source, lag), Connection(lag, spectrum)]
    Simulation([source, lag, spectrum], wires, [Schedule(func_act=fired.append)], log=False).steadystate()
    assert lag.outputs[0] == pytest.approx(6) and not fired


def test_a_linear_model_through_a_network_is_exact():
    sim, _, plant, _ = loop(net := network())
    closed, cut = sim.to_statespace([plant[1]], [plant[0], net]), sim.to_statespace([plant[:2]], [net[0]])
    assert_allclose(
        np.block([[closed.A, closed.B], [closed.C, closed.D]]), [[slope(0.4) - 1, 2], [1, 0], [slope(0.4), 0]]
    )
    assert_allclose(np.block([[cut.A, cut.B], [cut.C, cut.D]]), [[-1, 1, 2], [slope(0.4), 0, 0]], atol=1e-15)
    assert sim.time == 0 and list(plant.state) == [0.4]


def test_a_linear_model_matches_pathsim_with_its_labels():
    def model(package):
        top, library = importlib.import_module(package), importlib.import_module(package + ".blocks")
        source, error, gain = library.SinusoidalSource(phase=0.3), library.Adder("+-"), library.Tanh()
        pid, plant = (
            library.PID(2, 1, 0.01),
            library.ODE(lambda x, u, t: np.array([x[1], u[0] * t - x[0] ** 2]), [0.1, 0.2]),
        )
        chain = [source, error, pid, gain, plant]
        wires = [top.Connection(a, b) for a, b in zip(chain, chain[1:], strict=False)]
        sim = top.Simulation(chain, [*wires, top.Connection(plant, error[1])], log=False)
        sim.run(0.01)
        return sim.to_statespace([error[0]], [plant[:2], gain[0]], t=0.5)

    ours, theirs = model("fastsim"), model("pathsim")
    for name in "ABCD":
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-5, atol=1e-9)
    for name in ["state_labels", "input_labels", "output_labels"]:
        assert getattr(ours, name) == getattr(theirs, name)


def test_a_linear_model_sees_through_subsystems_and_algebraic_loops():
    edge, error, gain = Interface(), Adder("+-"), Amplifier(3.0)
    inner = [Connection(edge, error[0]), Connection(error, gain), Connection(gain, error[1], edge)]
    box, source = Subsystem([edge, error, gain], inner), Constant(1.0)
    model = Simulation([source, box], [Connection(source, box)], log=False).to_statespace([box[0]], [box[0]])
    assert model.A.shape == (0, 0) and model.D.item() == pytest.approx(0.75)


@pytest.mark.parametrize(
    "controller, name",
    [
        (lambda: network(sample_time=0.1), "ONNXFunction"),
        (lambda: blocks.Wrapper(lambda x: -x, T=0.1), "Wrapper"),
        (blocks.SampleHold, "SampleHold"),
        (blocks.Delay, "Delay"),
        (blocks.Relay, "Relay"),
        (blocks.LogicNot, "LogicNot"),
        (lambda: blocks.KalmanFilter(*np.ones((4, 1, 1))), "KalmanFilter"),
    ],
)
def test_a_sampled_or_switching_block_is_refused_not_read_as_zero(controller, name):
    sim, _, plant, _ = loop(controller())
    with pytest.raises(LinearizationError, match=name):
        sim.to_statespace([plant[1]], [plant[0]])
    with pytest.raises(LinearizationError, match=name):
        sim.linearize()
    assert sim.to_statespace([plant[0]], [plant[0]]).A.item() == -1


def test_a_linearised_diagram_runs_until_it_is_restored():
    sim, push, plant, scope = loop(network())
    sim.linearize()
    push.value = 2.0
    sim.run(1)
    a, drift = slope(0.4) - 1, -0.4 + value(0.4) + 4
    assert plant.state[0] == pytest.approx(0.4 + drift * np.expm1(a) / a, abs=1e-8)
    sim.delinearize()
    sim.steadystate()
    assert plant.state[0] == pytest.approx(4 + value(plant.state[0]))


def test_a_reset_ends_a_linearisation_and_sources_keep_running_in_it():
    level = Parameter(1.0)
    sim, scope = bench(Function(lambda u: u**2), lambda t: level + t, period=0.5)
    sim.linearize()
    sim.run(1)
    assert_allclose(scope.read()[1], [[1, 2, 3]])
    sim.run(1, reset=True)
    assert_allclose(scope.read()[1], [[1, 2.25, 4]])


def test_a_periodic_steady_state_of_a_slow_resonator():
    plant = ODE(lambda x, u, t: [x[1], u[0] - 0.01 * x[1] - 30 * x[0]], [0.0, 0.0])
    sim, scope = bench(plant, blocks.SinusoidalSource(), dt=1e-3)
    success, iterations, residual = sim.pss(1.0)
    response = 1 / (30 - 4 * np.pi**2 + 0.02j * np.pi)
    assert success and iterations < 8 and residual < 1e-8
    assert_allclose(plant.state, [response.imag, 2 * np.pi * response.real], atol=1e-7)
    assert sim.time == 0 and scope.read() == (None, None)


def test_a_periodic_steady_state_includes_sampled_state():
    source, integral, lag = (
        blocks.PulseSource(duty=0.3),
        blocks.DiscreteTransferFunction([1], [1, -0.99], 0.25),
        blocks.PT1(),
    )
    scope = Scope(0.125)
    wires = [Connection(source, integral), Connection(integral, lag, scope[0]), Connection(lag, scope[1])]
    sim = Simulation([source, integral, lag, scope], wires, log=False)
    assert sim.pss(1.0, transient=0.5)[0]
    sim.run(2)
    data = scope.read()[1]
    assert data[0, -1] > 40
    assert_allclose(data[:, -8:], data[:, -16:-8], atol=1e-7)


def test_a_drift_has_no_periodic_steady_state():
    ramp = Integrator(1.0)
    sim, _ = bench(ramp, Constant(2.0))
    with pytest.raises(SimulationError, match="periodic.*Integrator"):
        sim.pss(1.0, iterations_max=5)
    assert list(ramp.state) == [1.0] and sim.time == 0
