"""The simulator without networks: against PathSim and Numba, and as diagrams grow."""

import itertools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numba
import numpy as np
import pathsim
import pathsim.blocks
import pathsim.events
import pathsim.solvers
import psutil

import fastsim
import fastsim.blocks
import fastsim.events
import fastsim.solvers
from fastsim import Connection, Parameter, Simulation
from fastsim.blocks import ODE, ONNXFunction, Scope

from .harness import Job, Report, best_times, check, duration, once, use_cores
from .problems import STEP, STEPS, Perceptron
from .tools import closed_loop

LORENZ_STEPS = 1_000_000
LORENZ_STEP = 1e-5


def rerun(sim: Any, scope: Any, seconds: float) -> Job:
    """Runs from the start, and gives the last sample."""
    return lambda: (sim.run(seconds, reset=True), scope.read()[1][:, -1])[1]


def lags(tool: ModuleType, blocks: int) -> Job:
    """A sine through a chain of first-order lags, each an adder, a gain and an integrator."""
    parts, wires = [tool.blocks.SinusoidalSource(frequency=0.3)], []
    for _ in range((blocks - 2) // 3):
        error, gain, state = tool.blocks.Adder("+-"), tool.blocks.Amplifier(20.0), tool.blocks.Integrator(0.5)
        pairs = [(parts[-1], error[0]), (error, gain), (gain, state), (state, error[1])]
        wires += itertools.starmap(tool.Connection, pairs)
        parts += [error, gain, state]
    scope = tool.blocks.Scope()
    wires.append(tool.Connection(parts[-1], scope))
    return rerun(tool.Simulation([*parts, scope], wires, dt=2**-7, Solver=tool.solvers.RK4, log=False), scope, 16)


def ball(tool: ModuleType) -> Job:
    body, scope = tool.blocks.ODE(lambda x, u, t: np.array([x[1], -9.81]), np.array([1.0, 0.0])), tool.blocks.Scope()

    def bounce(t: float) -> None:
        body.engine.set(np.array([0.0, 0.98 * abs(body.engine.get()[1])]))

    impact = tool.events.ZeroCrossingDown(lambda t: body.engine.get()[0], bounce, tolerance=1e-9)
    options = {"Solver": tool.solvers.RKBS32, "dt_max": 0.02, "log": False}
    return rerun(tool.Simulation([body, scope], [tool.Connection(body, scope)], [impact], **options), scope, 20)


def lead_over_pathsim(build: Callable[[ModuleType], Job]) -> float:
    jobs = {tool: build(tool) for tool in (fastsim, pathsim)}
    check("the diagram", jobs[fastsim](), jobs[pathsim](), 1e-5)
    times = best_times(jobs)
    return times[pathsim] / times[fastsim]


def rod(cells: int) -> Job:
    """Heat flow with a sine profile, which only decays."""
    profile = np.sin(np.pi * np.arange(1, cells + 1) / (cells + 1))

    def diffusion(x: Any, u: Any, t: float) -> Any:
        return np.diff(np.concatenate([[0.0], x, [0.0]]), 2) * (cells + 1) ** 2

    heat, scope = ODE(diffusion, initial_value=profile), Scope()
    sim = Simulation(
        [heat, scope], [Connection(heat, scope)], Solver=fastsim.solvers.Stiff, tolerance_lte_rel=1e-7, log=False
    )
    run = rerun(sim, scope, 0.2)
    return lambda: check("the rod", run(), profile[0] * np.exp(-0.2 * np.pi**2), 1e-4)


def compile_time(build: Callable[[], Job]) -> float:
    """The first run less the second, at best of three."""
    return min(once(job) - once(job) for job in (build() for _ in range(3)))


def growth(report: Report, name: str, build: Callable[[int], Job]) -> None:
    small, large = compile_time(lambda: build(500)), compile_time(lambda: build(5000))
    report.at_most(f"Compile time, 5,000 {name} ({duration(large)}) over 500", large / small, 15)
    times = best_times({size: build(size) for size in (500, 5000)})
    report.at_most(f"Run time, 5,000 {name} over 500", times[5000] / times[500], 15)


def lorenz(x: Any, y: Any, z: Any) -> tuple[Any, Any, Any]:
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def lorenz_lead(recorded: bool) -> float:
    rate = numba.njit(lorenz, fastmath=True, inline="always")

    @numba.njit(fastmath=True)
    def by_hand() -> Any:
        record, x, y, z, h = np.empty((LORENZ_STEPS * recorded, 4)), 1.0, 1.0, 1.0, LORENZ_STEP
        for step in range(LORENZ_STEPS):
            a = rate(x, y, z)
            b = rate(x + h / 2 * a[0], y + h / 2 * a[1], z + h / 2 * a[2])
            c = rate(x + h / 2 * b[0], y + h / 2 * b[1], z + h / 2 * b[2])
            d = rate(x + h * c[0], y + h * c[1], z + h * c[2])
            x += h / 6 * (a[0] + 2 * b[0] + 2 * c[0] + d[0])
            y += h / 6 * (a[1] + 2 * b[1] + 2 * c[1] + d[1])
            z += h / 6 * (a[2] + 2 * b[2] + 2 * c[2] + d[2])
            if recorded:
                record[step, 0], record[step, 1], record[step, 2], record[step, 3] = (step + 1) * h, x, y, z
        return record[-1, 1:] if recorded else np.array([x, y, z])

    system, scope = ODE(lambda x, u, t: lorenz(*x), initial_value=np.ones(3)), Scope()
    parts = ([system, scope], [Connection(system[:3], scope[:3])]) if recorded else ([system], [])
    sim, seconds = Simulation(*parts, dt=LORENZ_STEP, Solver=fastsim.solvers.RK4, log=False), LORENZ_STEPS * LORENZ_STEP
    ours = rerun(sim, scope, seconds) if recorded else lambda: (sim.run(seconds, reset=True), system.state)[1]
    check("Lorenz", ours(), by_hand(), 1e-7)
    times = best_times({"ours": ours, "numba": by_hand})
    return times["numba"] / times["ours"]


def bytes_per_recorded_value() -> float:
    """Time counts as a channel."""
    decay, scope = ODE(lambda x, u, t: -x, initial_value=np.ones(9)), Scope()
    sim = Simulation([decay, scope], [Connection(decay[:9], scope[:9])], dt=1e-6, log=False)
    sim.run(1e-3)
    before = psutil.Process().memory_info().rss
    sim.run(3)
    return (psutil.Process().memory_info().rss - before) / (10 * len(scope.read()[0]))


def first_answer() -> float:
    """Seconds from a policy's file to the end of the first closed-loop run."""
    net = Perceptron.random((8, 64, 64, 4))
    file = net.model().SerializeToString()
    return min(once(lambda: closed_loop(ONNXFunction(file), net, net.start)[0].run(STEP * STEPS)) for _ in range(3))


def two_threads_over_one() -> float:
    net = Perceptron.random((8, 64, 64, 4))
    start, starts = Parameter(net.start), np.tile(net.starts, (8, 1))
    sim, scope = closed_loop(ONNXFunction(net.model()), net, start)
    jobs = {n: lambda n=n: sim.ensemble(scope, [STEP * STEPS / 4], {start: starts}, threads=n).values for n in (1, 2)}
    use_cores(2)
    check("the threads", jobs[2](), jobs[1](), 0)
    times = best_times(jobs)
    use_cores(1)
    return times[1] / times[2]


def run(report: Report) -> None:
    report.table("Diagrams")
    report.at_least("20 built-in blocks, lead over PathSim", lead_over_pathsim(lambda tool: lags(tool, 20)), 300)
    report.at_least("Bouncing ball, lead over PathSim", lead_over_pathsim(ball), 50)
    report.at_least("Lorenz with RK4, lead over scalar code in Numba", lorenz_lead(recorded=False), 1)
    report.row("The same, with every step recorded and read", f"{lorenz_lead(recorded=True):.3g}×", "")
    report.at_most("Compile time of the 20 blocks", 1e3 * compile_time(lambda: lags(fastsim, 20)), 50, " ms")
    report.at_most("From an 8-64-64-4 file to the end of its first loop", 1e3 * first_answer(), 100, " ms")
    growth(report, "blocks", lambda size: lags(fastsim, size))
    growth(report, "banded stiff states", rod)
    report.at_most("Memory per recorded value", bytes_per_recorded_value(), 9, " bytes")
    report.at_least("Ensemble on two threads over one", two_threads_over_one(), 1.8)
