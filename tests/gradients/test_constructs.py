"""Forward against reverse against finite differences, for each thing that a diagram can hold."""

import numpy as np
import pytest

from fastsim import Connection, Parameter, Simulation, callback, cond, scan, solvers, while_loop
from fastsim.blocks import (
    ODE,
    Adder,
    Amplifier,
    Delay,
    Function,
    Integrator,
    PulseSource,
    Relay,
    SampleHold,
    Scope,
    StepSource,
    WhiteNoise,
)
from fastsim.events import Condition, Schedule, ZeroCrossingDown
from support.derivatives import TIMES, assert_consistent
from support.odes import METHODS, tolerances, watched

SOLVERS = pytest.mark.parametrize("solver", [solvers.RKDP54, solvers.Stiff, solvers.RK4])


def settings(solver):
    return tolerances(1e-10) if solver.is_adaptive else {"dt": 0.01}


def simulate(blocks, wires, solver):
    return Simulation(blocks, wires, Solver=solver, log=False, **settings(solver))


def pendulum(solver, **options):
    damping, start = Parameter(0.3), Parameter([1.0, -0.5])
    sim, _, scope = watched(lambda x, u, t: [x[1], np.cos(t) - np.sin(x[0]) - damping * x[1]], start, solver, **options)
    return sim, scope, [damping, start]


@pytest.mark.parametrize("solver", METHODS)
def test_every_solver(solver):
    if solver.is_adaptive:
        assert_consistent(*pendulum(solver, **tolerances(1e-7)), within=1e-3 if solver.n < 4 else 3e-5)
    else:
        # Multistep methods are differentiated by a stand-in, which agrees with them only to their own accuracy.
        within = 3 * 0.01**solver.n + 1e-7 if solver.__name__.startswith("BDF") else 1e-7
        assert_consistent(*pendulum(solver, dt=0.01, tolerance_fpi=1e-13), within=within)


@SOLVERS
def test_a_sampled_controller_and_its_period(solver):
    gain, period = Parameter(-1.5), Parameter(0.2137)
    plant, hold = ODE(lambda x, u, t: u - 0.2 * x**3, initial_value=[1.0]), SampleHold(T=period)
    control, scope = Amplifier(gain), Scope()
    wires = [Connection(plant, hold, scope[0]), Connection(hold, control), Connection(control, plant, scope[1])]
    assert_consistent(simulate([plant, hold, control, scope], wires, solver), scope, [gain, period])


@SOLVERS
def test_an_algebraic_loop(solver):
    gain = Parameter(0.6)
    plant, add, scope = ODE(lambda x, u, t: -u, initial_value=[1.0]), Adder("+-"), Scope()
    feedback = Function(lambda z: gain * np.tanh(z))
    wires = [Connection(plant, add[0]), Connection(add, feedback, plant, scope), Connection(feedback, add[1])]
    assert_consistent(simulate([plant, add, feedback, scope], wires, solver), scope, [gain])


@SOLVERS
def test_control_flow(solver):
    a, b = Parameter(0.8), Parameter([0.3, -0.2, 0.5])

    def rate(x, u, t):
        root = while_loop(lambda z: abs(z * z - a) > 1e-14, lambda z: (z + a / z) / 2, 1.0 + 0 * x[0])
        series, _ = scan(lambda total, term: (np.sin(total) + term * x[0], total), 0 * x[0], b)
        return [cond(x[0] > 0.5, lambda v: -root * (v - 0.5) ** 3, lambda v: 0 * v, x[0]) + series - 1]

    sim, _, scope = watched(rate, [1.5], solver, **settings(solver))
    assert_consistent(sim, scope, [a, b])


@SOLVERS
def test_a_bouncing_ball(solver):
    gravity, restitution, floor, start = Parameter(9.0), Parameter(0.8), Parameter(0.1), Parameter([1.0, 0.2])

    def bounces(ball):
        def bounce(t):
            ball.engine.set(np.array([ball.engine.get()[0], -restitution * ball.engine.get()[1] + 0.1 * t]))

        return [ZeroCrossingDown(lambda t: ball.engine.get()[0] - floor * np.cos(t), bounce)]

    sim, _, scope = watched(lambda x, u, t: [x[1], -gravity], start, solver, events=bounces, **settings(solver))
    assert_consistent(sim, scope, [gravity, restitution, floor, start])


@SOLVERS
def test_a_relay(solver):
    upper, loss = Parameter(0.62), Parameter(1.1)
    room, scope = ODE(lambda x, u, t: 2 * u + 2 - loss * x, initial_value=[0.4]), Scope()
    relay = Relay(threshold_up=upper, threshold_down=0.3, value_up=-1.0, value_down=0.0)
    wires = [Connection(room, relay, scope), Connection(relay, room)]
    assert_consistent(simulate([room, relay, scope], wires, solver), scope, [upper, loss])


@SOLVERS
def test_a_condition_and_a_schedule(solver):
    level, first, kick = Parameter(0.55), Parameter(0.333), Parameter(0.2)

    def events(plant):
        return [
            Condition(lambda t: plant.engine.get()[0] < level, lambda t: plant.engine.set(2 * plant.engine.get())),
            Schedule(t_start=first, t_period=0.7, func_act=lambda t: plant.engine.set(plant.engine.get() + kick * t)),
        ]

    sim, _, scope = watched(lambda x, u, t: -x * x, [1.0], solver, events=events, **settings(solver))
    assert_consistent(sim, scope, [level, first, kick])


@SOLVERS
def test_the_edges_of_sources(solver):
    delay, period, duty = Parameter(0.437), Parameter(0.713), Parameter(0.41)
    step, pulse, scope = StepSource(amplitude=2.0, tau=delay), PulseSource(T=period, duty=duty, tau=0.05), Scope()
    plant = ODE(lambda x, u, t: u[0] - u[1] - x, initial_value=[0.0])
    wires = [Connection(step, plant[0]), Connection(pulse, plant[1]), Connection(plant, scope)]
    assert_consistent(simulate([step, pulse, plant, scope], wires, solver), scope, [delay, period, duty])


def test_noise_and_a_delay():
    strength, gain = Parameter(0.5), Parameter(0.9)
    noise, delay, scope = WhiteNoise(sampling_period=0.05, seed=3), Delay(tau=0.255), Scope()
    plant = ODE(lambda x, u, t: strength * u[0] - gain * u[1] + 0 * x, initial_value=[1.0])
    wires = [Connection(noise, plant[0]), Connection(plant, delay, scope), Connection(delay, plant[1])]
    assert_consistent(simulate([noise, delay, plant, scope], wires, solvers.RK4), scope, [strength, gain])


@SOLVERS
@pytest.mark.parametrize("start", [0.3137, 0.32001, 0.32999, 0.3341])
def test_a_jump_that_moves_through_a_delay(solver, start):
    edge, lag, scope = Parameter(start), Parameter(0.4111), Scope()
    blocks = [StepSource(2.0, edge), Delay(lag), Integrator(), scope]
    sim = simulate(blocks, [Connection(*pair) for pair in zip(blocks, blocks[1:], strict=False)], solver)
    np.testing.assert_allclose(np.ravel(sim.sensitivity(scope, [1.5], [edge, lag])[1]), [-2, -2], rtol=1e-9)
    np.testing.assert_allclose(sim.gradient(np.sum, scope, [1.5], [edge, lag])[1], [-2, -2], rtol=1e-9)


def test_a_pure_python_callback():
    scale = Parameter(0.7)

    def rate(x, u, t):
        return -callback(lambda v: np.i0(v), scale * x, shape=(1,))

    sim, _, scope = watched(rate, [1.0], solvers.RK4)
    assert_consistent(sim, scope, [scale])


def test_a_diagram_without_states():
    gain, scope, step = Parameter(3.0), Scope(), StepSource(tau=1.05)
    amplifier = Amplifier(gain)
    sim = simulate([step, amplifier, scope], [Connection(step, amplifier), Connection(amplifier, scope)], solvers.Stiff)
    np.testing.assert_array_equal(sim.sensitivity(scope, TIMES, [gain])[1][0][0], TIMES > 1.05)
    assert_consistent(sim, scope, [gain])


@pytest.mark.parametrize("solver", [solvers.Stiff, solvers.ESDIRK4])
def test_many_parameters_of_a_sparse_system(solver):
    sources = Parameter(np.linspace(0.5, 1.5, 20).reshape(4, 5))

    def heat(x, u, t):
        padded = np.concatenate([[0.0], x, [0.0]])
        return 300 * padded[:-2] - 500 * x + 200 * padded[2:] - x**3 + np.tile(sources.ravel(), 2)

    sim, _, scope = watched(heat, np.zeros(40), solver, **(tolerances(1e-8) if solver.is_adaptive else {"dt": 0.05}))
    assert_consistent(sim, scope, [sources], times=[0.1, 0.5])


def test_an_integrator_driven_by_its_initial_value():
    start, scope = Parameter(0.4), Scope()
    integrator, square = Integrator(start), Function(lambda v: -v * v)
    wires = [Connection(integrator, square, scope), Connection(square, integrator)]
    sim = simulate([integrator, square, scope], wires, solvers.RKDP54)
    np.testing.assert_allclose(sim.sensitivity(scope, TIMES, [start])[1][0][0], (1 + 0.4 * TIMES) ** -2, rtol=1e-8)
