"""ONNXFunction in a diagram: ports, sampling, recurrent state and random draws."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsim
from fastsim import Connection, ModelError, Simulation, SimulationError
from fastsim.blocks import ODE, Constant, ONNXFunction, Scope, Source
from fastsim.solvers import RK4, RKDP54
from support.onnx_text import model, perceptron

# The names "x" and "y" are also those of a block's own states.
SUMMING = "g (float[T] x, float[1] u) => (float[1] twice, float[T] y) { y = Add(x, u) twice = Add(y, y) }"
NOISY = "g (float[1] x) => (float[1] y, float[1] mean) { e = RandomUniformLike(x) y = Add(x, e) mean = Neg(x) }"


def driven(net, source=None, **options):
    """Port 0 of the network, recorded between ticks of 0.1 s."""
    source, scope = source or Source(lambda t: 10 * t), Scope(sampling_period=0.1, t_wait=0.05)
    return Simulation(
        [source, net, scope], [Connection(source, net), Connection(net, scope)], log=False, **options
    ), scope


def recorded(sim, scope, duration=0.5):
    sim.run(duration, reset=True)
    return scope.read()[1][0]


def test_ports_by_name_with_integers_and_booleans():
    text = """g (int64 i, float[1, 2] x, bool b, float spare) => (float[1] e, bool flipped) {
        e = Gather <axis = 1> (x, i)  flipped = Not(b)
    }"""
    net, scope = ONNXFunction(model(text)), Scope()
    index, first, second, flag = sources = [Constant(value) for value in [0.7, 5.0, 6.0, -0.2]]
    wires = [
        Connection(index, net["i"]),
        Connection(first, net[1]),
        Connection(second, net[2]),
        Connection(flag, net["b"]),
    ]
    wires += [Connection(net["flipped"], scope[0]), Connection(net["e"], scope[1])]
    sim = Simulation([*sources, net, scope], wires, log=False)
    sim.run(0.02)
    assert_array_equal(scope.read()[1][:, -1], [0, 6])
    assert_array_equal(net()[1], [6, 0])
    index.value = 2.0
    with pytest.raises(SimulationError, match="Gather"):
        sim.run(0.02)


def test_wiring_must_cover_what_the_outputs_need():
    with pytest.raises(ValueError, match=r"'x'.*ports 0:3.*not wired"):
        driven(ONNXFunction(perceptron()[0]))[0].run(0.1)
    source, net = Constant(1.0), ONNXFunction(perceptron(1)[0])
    with pytest.raises(ValueError, match="port 1 is wired"):
        Simulation([source, net], [Connection(source, net[0], net[1])], log=False).run(0.1)


@pytest.mark.parametrize("sample_time, want", [(None, np.exp(-1)), (0.25, 0.75**4)])
def test_feedthrough_and_sampled_control(sample_time, want):
    net = ONNXFunction(model("g (float[1] x) => (float[1] y) { y = Neg(x) }"), sample_time=sample_time)
    plant, scope = ODE(lambda x, u, t: u, initial_value=[1.0]), Scope()
    wires = [Connection(plant, net, scope), Connection(net, plant)]
    Simulation([plant, net, scope], wires, Solver=RK4, dt=0.01, log=False).run(1)
    assert scope.read()[1][0, -1] == pytest.approx(want, rel=1e-8)


@pytest.mark.parametrize("solver", [RK4, RKDP54])
@pytest.mark.parametrize("start", [None, {"x": [3.0]}, {"x": fastsim.Parameter(3.0)}])
def test_state_advances_once_per_tick_and_resets(solver, start):
    net = ONNXFunction(model(SUMMING), outputs=["twice"], sample_time=0.1, state={"x": "y"}, initial_state=start)
    sim, scope = driven(net, Solver=solver)
    for _ in range(2):
        assert_allclose(recorded(sim, scope), 2 * (np.cumsum(range(5)) + (3 if start else 0)))
    assert net(1.0, 2.0) == net(1.0, 2.0) == 6


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"state": {"x": "y"}}, "needs `sample_time`"),
        ({"state": {"x": "z"}, "sample_time": 1}, "'z'.*'twice', 'y'"),
        ({"state": {"u": "y"}, "sample_time": 1, "shapes": {"x": [2]}}, "'u', of 1 elements, from 'y', which has 2"),
        ({"state": {"x": "y"}, "sample_time": 1, "initial_state": {"x": [1, 2]}}, "'x' 2 elements"),
    ],
)
def test_bad_state_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        ONNXFunction(model(SUMMING), **options)


def test_a_copied_diagram_carries_its_state_along():
    sim, scope = driven(ONNXFunction(model(SUMMING), sample_time=0.1, state={"x": "y"}), Constant(1.0))
    sim.run(0.22)
    for twin, its_scope in [copy.deepcopy((sim, scope)), pickle.loads(pickle.dumps((sim, scope))), (sim, scope)]:
        twin.run(0.26)
        assert_allclose(its_scope.read()[1][0], [2, 4, 6, 8, 10])


def test_random_operators_draw_once_per_tick_or_call():
    def draws(seed, **options):
        return driven(ONNXFunction(model(NOISY), sample_time=0.1, seed=seed), Constant(0.0), **options)

    sim, scope = draws(7)
    first, direct = recorded(sim, scope), ONNXFunction(model(NOISY), seed=7)
    assert len(set(first)) == 5
    for again in [recorded(sim, scope), recorded(*draws(7, Solver=RKDP54)), [direct(0.0)[0][0] for _ in first]]:
        assert_array_equal(again, first)
    unseeded = draws(None)
    assert len({*first, *recorded(*draws(8)), *recorded(*unseeded), *recorded(*unseeded)}) == 20


def test_each_trip_of_a_loop_draws_its_own_numbers():
    text = """g (int64 n) => (float[T, 1] y) {
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool c, float[1] e) { e = RandomUniform <shape = [1]> () }>
    }"""
    assert len(np.unique(ONNXFunction(model(text)).run({"n": 50})["y"])) == 50


def test_a_large_draw_repeats_no_number():
    drawn = ONNXFunction(model("g () => (float[A] y) { y = RandomUniform <shape = [40000]> () }"), seed=0).run({})["y"]
    assert (len(np.unique(drawn)), round(drawn.mean(), 2)) == (40000, 0.5)


def test_random_operators_are_refused_in_a_feedthrough_block_and_in_a_trace():
    with pytest.raises(ModelError, match="random.*sample_time"):
        driven(ONNXFunction(model(NOISY)))[0].run(0.1)
    assert_allclose(recorded(*driven(ONNXFunction(model(NOISY), outputs=["mean"]), Constant(1.0))), -1)
    net = ONNXFunction(model(NOISY))
    with pytest.raises(fastsim.TraceError, match="random"):
        fastsim.jit(lambda x: x + net(0.0)[0])(1.0)
