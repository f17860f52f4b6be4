"""Each tool's way of doing each job. A method sets the job up, and gives the callable that is timed."""

from collections.abc import Callable
from typing import Any

import casadi
import diffrax
import jax
import jax.numpy as jnp
import numba
import numpy as np
from scipy.integrate import solve_ivp

from fastsim import Connection, Parameter, Simulation
from fastsim.blocks import ODE, ONNXFunction, Scope
from fastsim.solvers import RK4, Stiff

from .harness import Job
from .problems import KINETICS_END, KINETICS_START, STEP, STEPS, Perceptron, kinetics, plant, rk4, runtime

jax.config.update("jax_enable_x64", True)

ABSOLUTE_PER_RELATIVE = 1e-4


def closed_loop(policy: ONNXFunction, net: Perceptron, start: Any) -> tuple[Simulation, Scope]:
    n, m = len(net.start), net.outputs
    states, scope = ODE(lambda x, u, t: plant(x, u), initial_value=start), Scope()
    wires = [Connection(states[:n], policy[:n], scope[:n]), Connection(policy[:m], states[:m])]
    return Simulation([states, policy, scope], wires, dt=STEP, Solver=RK4, log=False), scope


class Fastsim:
    def call(self, net: Perceptron) -> Job:
        block, x = ONNXFunction(net.model()), net.start
        return lambda: block(x)

    def jacobian(self, net: Perceptron) -> Job:
        block, x = ONNXFunction(net.model()), net.start
        return lambda: block.jacobian(x)

    def loop(self, net: Perceptron) -> Job:
        sim, scope = closed_loop(ONNXFunction(net.model()), net, net.start)
        return lambda: (sim.run(STEP * STEPS, reset=True), scope.read()[1][:, -1])[1]

    def ensemble(self, net: Perceptron) -> Job:
        start, starts = Parameter(net.start), net.starts
        sim, scope = closed_loop(ONNXFunction(net.model()), net, start)
        return lambda: sim.ensemble(scope, [STEP * STEPS], {start: starts}, threads=1).values

    def gradient(self, net: Perceptron) -> Job:
        policy = ONNXFunction(net.model(), tunable=True)
        (sim, scope), weights = closed_loop(policy, net, net.start), [policy.weights[name] for name in net.weights("y")]
        return lambda: sim.gradient(np.sum, scope, [STEP * STEPS], weights)[1][-1]

    def stiff(self, net: Perceptron, tolerance: float) -> Job:
        block = ONNXFunction(net.model())
        system = ODE(lambda x, u, t: kinetics(x, block(x)), initial_value=KINETICS_START)
        tolerances = {"tolerance_lte_rel": tolerance, "tolerance_lte_abs": tolerance * ABSOLUTE_PER_RELATIVE}
        sim = Simulation([system], [], Solver=Stiff, log=False, **tolerances)
        return lambda: (sim.run(KINETICS_END, reset=True), system.state)[1]


class OnnxRuntime:
    """Float32, called from Python as simulations do today: in an RK4 loop, or by SciPy's LSODA."""

    def _function(self, net: Perceptron) -> Callable[[Any], Any]:
        run = runtime(net.model()).run
        return lambda x: run(None, {"x": np.float32(x)[None]})[0][0]

    def call(self, net: Perceptron) -> Job:
        run, feeds = runtime(net.model()).run, {"x": np.float32(net.start)[None]}
        return lambda: run(None, feeds)

    def loop(self, net: Perceptron) -> Job:
        f = self._function(net)

        def simulate() -> Any:
            record = [net.start]
            for _ in range(STEPS):
                record.append(rk4(lambda x: plant(x, f(x)), record[-1]))
            return record[-1]

        return simulate

    def stiff(self, net: Perceptron, tolerance: float) -> Job:
        f, options = self._function(net), {"rtol": tolerance, "atol": tolerance * ABSOLUTE_PER_RELATIVE}
        span = (0, KINETICS_END)
        return lambda: solve_ivp(lambda t, x: kinetics(x, f(x)), span, KINETICS_START, "LSODA", **options).y[:, -1]


class Jax:
    """Float64 under `jit`; Diffrax's Kvaerno5 for the stiff problem."""

    def _timed(self, f: Callable[[Any], Any], argument: Any) -> Job:
        compiled, argument = jax.jit(f), jax.device_put(argument)
        return lambda: compiled(argument).block_until_ready()

    def _simulate(self, net: Perceptron, start: Any) -> tuple[Any, Any]:
        return jax.lax.scan(lambda x, _: (rk4(lambda x: plant(x, net(x, jnp), jnp), x),) * 2, start, length=STEPS)

    def call(self, net: Perceptron) -> Job:
        return self._timed(lambda x: net(x, jnp), net.start)

    def jacobian(self, net: Perceptron) -> Job:
        return self._timed(jax.jacrev(lambda x: net(x, jnp)), net.start)

    def loop(self, net: Perceptron) -> Job:
        record = self._timed(lambda x: self._simulate(net, x)[1], net.start)
        return lambda: np.asarray(record())[-1]

    def ensemble(self, net: Perceptron) -> Job:
        return self._timed(jax.vmap(lambda x: self._simulate(net, x)[0]), net.starts)

    def gradient(self, net: Perceptron) -> Job:
        slopes = jax.jit(jax.grad(lambda layers: self._simulate(Perceptron(layers), net.start)[0].sum()))
        layers = jax.device_put(net.layers)
        return lambda: jax.block_until_ready(slopes(layers))[-1][1]

    def stiff(self, net: Perceptron, tolerance: float) -> Job:
        term = diffrax.ODETerm(lambda t, x, _: jnp.stack(kinetics(x, net(x, jnp))))
        options = {"stepsize_controller": diffrax.PIDController(tolerance, tolerance * ABSOLUTE_PER_RELATIVE)}
        method = diffrax.Kvaerno5()
        return self._timed(
            lambda x: diffrax.diffeqsolve(term, method, 0, KINETICS_END, None, x, **options).ys, KINETICS_START
        )


@numba.njit(fastmath=True)
def _forward(weights: Any, biases: Any, x: Any) -> Any:
    x = x @ weights[0] + biases[0]
    for depth in range(1, len(weights)):
        x = np.tanh(x) @ weights[depth] + biases[depth]
    return x


@numba.njit(fastmath=True)
def _simulate(weights: Any, biases: Any, start: Any) -> Any:
    record, slope = np.empty((STEPS + 1, len(start))), np.zeros_like(start)
    record[0] = start
    for step in range(STEPS):
        record[step + 1] = record[step]
        for reach, share in ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)):
            x = record[step] + reach * STEP * slope
            u = _forward(weights, biases, x)
            for i in range(len(x)):
                slope[i] = 0.3 * np.sin(x[i]) - 0.6 * x[i] + u[i % len(u)]
                record[step + 1, i] += share * STEP * slope[i]
    return record[-1]


class Numba:
    """Float64, rewritten by hand over BLAS."""

    def call(self, net: Perceptron) -> Job:
        (weights, biases), x = zip(*net.layers, strict=True), net.start
        return lambda: _forward(weights, biases, x)

    def loop(self, net: Perceptron) -> Job:
        (weights, biases), x = zip(*net.layers, strict=True), net.start
        return lambda: _simulate(weights, biases, x)


class Casadi:
    """Float64, as C built by the system's compiler for this processor, called through bound buffers; CVODES."""

    COMPILED = {"jit": True, "compiler": "shell", "jit_options": {"flags": ["-O3", "-march=native"]}}

    def _symbols(self, net: Perceptron) -> tuple[Any, Callable[[Any], Any]]:
        rows = Perceptron([(casadi.DM(weight), casadi.DM(bias).T) for weight, bias in net.layers])
        return casadi.MX.sym("x", len(net.start)), lambda x: rows(x.T, casadi).T

    def _timed(self, x: Any, result: Any, start: Any, repeats: int = 0) -> Job:
        function = casadi.Function("f", [x], [casadi.densify(result)], self.COMPILED)
        function = function.mapaccum(repeats) if repeats else function
        (buffer, evaluate), out = function.buffer(), np.empty(function.size_out(0), order="F")
        buffer.set_arg(0, memoryview(start))
        buffer.set_res(0, memoryview(out.T.reshape(-1)))
        answer = out[:, -1] if repeats else out
        return lambda _alive=(function, buffer, start): evaluate() or answer

    def call(self, net: Perceptron) -> Job:
        x, f = self._symbols(net)
        return self._timed(x, f(x), net.start)

    def jacobian(self, net: Perceptron) -> Job:
        x, f = self._symbols(net)
        return self._timed(x, casadi.jacobian(f(x), x), net.start)

    def loop(self, net: Perceptron) -> Job:
        (x, f), turns = self._symbols(net), len(net.start) // net.outputs
        step = rk4(lambda x: 0.3 * casadi.sin(x) - 0.6 * x + casadi.repmat(f(x), turns), x)
        return self._timed(x, step, net.start, STEPS)

    def stiff(self, net: Perceptron, tolerance: float) -> Job:
        x, f = self._symbols(net)
        options = {"reltol": tolerance, "abstol": tolerance * ABSOLUTE_PER_RELATIVE, **self.COMPILED}
        system = {"x": x, "ode": casadi.vertcat(*kinetics(x, f(x)))}
        solve = casadi.integrator("solve", "cvodes", system, 0, KINETICS_END, options)
        return lambda: solve(x0=KINETICS_START)["xf"].full()


TOOLS = {"fastsim": Fastsim(), "onnxruntime": OnnxRuntime(), "JAX": Jax(), "Numba": Numba(), "CasADi": Casadi()}
