"""Derivatives by the weights of networks in the loop."""

import numpy as np
import pytest

from fastsim import Connection, Parameter, Simulation, solvers
from fastsim.blocks import ODE, ONNXFunction, SampleHold, Scope
from support.derivatives import TIMES, assert_consistent
from support.odes import tolerances, watched
from support.onnx_text import model, weights

SOLVERS = pytest.mark.parametrize("solver", [solvers.RK4, solvers.RKDP54, solvers.Stiff])


def dense(hidden):
    text = """net (float[1, 2] x) => (float[1, 2] y) {
        p = Gemm(x, a, b) q = Tanh(p) r = MatMul(q, c) s = Tanh(r) y = MatMul(s, d) }"""
    shapes = {"a": (2, hidden), "b": (hidden,), "c": (hidden, hidden), "d": (hidden, 2)}
    values = {name: weights(*shape, seed=k) / np.float32(hidden**0.5) for k, (name, shape) in enumerate(shapes.items())}
    return ONNXFunction(model(text, **values), tunable=True)


@SOLVERS
def test_a_residual_in_the_rate(solver):
    net = dense(3)
    sim, _, scope = watched(lambda x, u, t: net(x) - x, [1.0, -0.5], solver, **tolerances(1e-10))
    assert_consistent(sim, scope, list(net.weights.values()))


@SOLVERS
def test_weights_that_are_large_enough_to_be_summed_in_batches(solver):
    net, gain = dense(60), Parameter(0.8)
    plant = ODE(lambda x, u, t: np.cos(t) * net(x) - gain * u[0] * x, initial_value=[1.0, -0.5])
    hold, scope = SampleHold(T=0.13), Scope()
    wires = [Connection(plant[:2], scope[:2]), Connection(plant, hold), Connection(hold, plant)]
    sim = Simulation([plant, hold, scope], wires, Solver=solver, log=False, **tolerances(1e-10))
    wrt = [gain, *net.weights.values()]
    starts = [np.array(parameter.value) for parameter in wrt]
    gradients = sim.gradient(lambda y: np.sum(y**2), scope, TIMES, wrt)[1]

    def loss(parameter, value):
        parameter.value = value
        return np.sum(sim.sensitivity(scope, TIMES, [])[0] ** 2)

    for parameter, start, gradient in zip(wrt, starts, gradients, strict=True):
        change = 1e-5 * np.random.default_rng(1).normal(size=start.shape)
        expected = (loss(parameter, start + change) - loss(parameter, start - change)) / 2
        parameter.value = start
        assert np.sum(gradient * change) == pytest.approx(expected, rel=1e-5)


@SOLVERS
def test_a_recurrent_policy_with_a_branch(solver):
    text = """net (float[1, 1] x, float[1, 3] h) => (float[1, 1] y, float[1, 3] next) {
        p = MatMul(x, a) q = MatMul(h, b) r = Add(p, q) next = Tanh(r) z = MatMul(next, c)
        positive = Greater(x, level)
        y = If(positive) <then_branch = t () => (float[1, 1] v) { v = Sin(z) },
                          else_branch = e () => (float[1, 1] w) { w = Neg(z) }> }"""
    file = model(text, a=weights(1, 3), b=weights(3, 3, seed=1), c=weights(3, 1, seed=2), level=np.float32([0.6]))
    policy = ONNXFunction(file, sample_time=0.17, state={"h": "next"}, tunable=["a", "b", "c"])
    plant, scope = ODE(lambda x, u, t: 0.2 * u - x, initial_value=[1.0]), Scope()
    wires = [Connection(plant, policy, scope), Connection(policy, plant)]
    sim = Simulation([plant, policy, scope], wires, Solver=solver, log=False, **tolerances(1e-10))
    assert_consistent(sim, scope, list(policy.weights.values()))
