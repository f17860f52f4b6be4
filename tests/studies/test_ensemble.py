"""Ensembles on threads: groups against single runs, failures, and bad input."""

import math
import multiprocessing

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastsim import Connection, Parameter, Simulation, TraceError, callback, cond, scan, while_loop
from fastsim.blocks import ODE, Adder, Amplifier, Constant, Delay, Function, ONNXFunction, Scope, StepSource, WhiteNoise
from fastsim.events import Schedule, ZeroCrossingUp
from fastsim.solvers import BDF2, DIRK3, EUF, RK4, RKDP54, SSPRK22, Stiff
from support.studies import TIMES, advances_in_groups, interrupted, one_by_one, perceptron, watched

RATES = np.linspace(0.2, 2, 37)
MATRIX = np.random.default_rng(0).normal(size=(3, 3))


def assert_like_single_runs(sim, scope, sweep, *, grouped):
    result = sim.ensemble(scope, TIMES, sweep, threads=1)
    assert result.ok.all() and result.errors == {}
    assert_allclose(result.values, one_by_one(sim, scope, TIMES, sweep), rtol=1e-9, atol=1e-11)
    assert np.ptp(result.values, axis=0).max() > 1e-3
    assert_array_equal(sim.ensemble(scope, TIMES, sweep, threads=3).values, result.values)
    assert advances_in_groups(sim, scope, sweep) == grouped


@pytest.mark.parametrize(
    ("solver", "within"),
    [(EUF, 3e-2), (SSPRK22, 1e-3), (RK4, 1e-7), (RKDP54, 1e-7), (DIRK3, 1e-4), (BDF2, 1e-3), (Stiff, 1e-7)],
)
def test_members_follow_the_exact_solution(solver, within):
    rate, start = Parameter(1.0), Parameter([1.0, 1.0])
    starts = np.column_stack([RATES[::-1], -RATES])
    sim, scope = watched(lambda x, u, t: -rate * x, start, solver)
    result = sim.ensemble(scope, TIMES, {start: starts, rate: RATES})
    assert_allclose(result.values, starts[:, :, None] * np.exp(-np.outer(RATES, TIMES))[:, None], atol=within)
    assert advances_in_groups(sim, scope, [start, rate]) == (solver in (EUF, SSPRK22, RK4))


@pytest.mark.parametrize("count", [0, 1, 3, 4, 9, 32, 33])
def test_any_number_of_members(count):
    rate = Parameter(1.0)
    sim, scope = watched(lambda x, u, t: -rate * x, [1.0])
    result = sim.ensemble(scope, [0.0, 0.505, 0.505], {rate: RATES[:count]})
    assert result.ok.shape == (count,)
    assert_allclose(result.values[:, 0], np.exp(-np.outer(RATES[:count], [0, 0.505, 0.505])), rtol=1e-7)


def short_branch(x, k, t):
    return -k * x if x[0] > 0.5 else np.sin(t) - x


def written(x, k, t):
    rate = np.zeros(3)
    rate[int(k > 1)] = -k
    rate[2] += x[int(k > 0.5)]
    return rate - x


RATE_FUNCTIONS = {
    "scalars": lambda x, k, t: [x[1], -k * math.sin(x[0]), abs(x[0]) ** 1.5 - t],
    "short branch": short_branch,
    "long branch": lambda x, k, t: cond(k > 1, lambda x: -np.cumsum(x), lambda x: np.tanh(MATRIX @ x), x),
    "shared branch": lambda x, k, t: cond(t > 1, lambda x: -k * x, lambda x: np.ones(3), x),
    "products": lambda x, k, t: np.tanh(MATRIX @ x - k * x @ MATRIX + np.outer(x, x) @ x),
    "matrices": lambda x, k, t: np.tanh((np.outer(x, x[:2]).T @ MATRIX).sum(0) + (MATRIX @ np.outer(x, [k, 1]))[:, 0]),
    "solve": lambda x, k, t: -np.linalg.solve(np.eye(3) * (3 + k) + MATRIX, x),
    "reductions": lambda x, k, t: np.sort(x) - k * x.max() - x[::-1] * np.prod(np.cos(x)),
    "table": lambda x, k, t: -k * np.interp(x, [-1, 0, 0.4, 2], [-2, 0, 1, 1.5]),
    "indices": written,
    "scan": lambda x, k, t: -scan(lambda c, y: (0.5 * c + k * y, c), 0.0, x)[1] - x,
    "while": lambda x, k, t: -x * while_loop(lambda y: y > 0.3, lambda y: y / 2, k * 1.0),
    "callback": lambda x, k, t: -x * callback(math.gamma, k),
}


@pytest.mark.parametrize("name", RATE_FUNCTIONS)
def test_groups_compute_what_single_runs_do(name):
    k, function = Parameter(1.0), RATE_FUNCTIONS[name]
    sim, scope = watched(lambda x, u, t: function(x, k.value, t), [1.0, 0.3, -0.5], dt=0.1)
    assert_like_single_runs(sim, scope, {k: RATES}, grouped=True)


def closed_loop(policy, gain, solver=RK4):
    plant, scope = ODE(lambda x, u, t: [x[1], gain * u[0] - x[0]], initial_value=[1.0, 0.0]), Scope()
    wires = [Connection(plant[:2], policy[:2], scope[:2]), Connection(policy[0], plant[0], scope[2])]
    return Simulation([plant, policy, scope], wires, Solver=solver, log=False), scope


@pytest.mark.parametrize("options", [{}, {"sample_time": 0.07}, {"sample_time": 0.07, "tunable": True}])
@pytest.mark.parametrize("solver", [RK4, RKDP54])
def test_policies(options, solver):
    gain = Parameter(1.0)
    sim, scope = closed_loop(ONNXFunction(perceptron(2, 20, 1), **options), gain, solver)
    assert_like_single_runs(sim, scope, {gain: RATES}, grouped=solver is RK4)


def test_each_member_has_its_own_weights():
    policy = ONNXFunction(perceptron(2, 20, 1), tunable=True)
    weights = np.random.default_rng(0).normal(size=(9, 20, 2))
    assert_like_single_runs(*closed_loop(policy, 1.0), {policy.weights["w0"]: weights}, grouped=True)


def test_each_member_has_its_own_recurrent_state():
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 17]>
        memory (float[2] x, float[2] h) => (float[2] next) { sum = Sub(h, x) next = Tanh(sum) }""")
    gain = Parameter(1.0)
    sim, scope = closed_loop(ONNXFunction(model, sample_time=0.1, state={"h": "next"}), gain)
    assert_like_single_runs(sim, scope, {gain: RATES}, grouped=True)


def test_a_swept_period_runs_member_by_member():
    period, kick = Parameter(0.3), Parameter(1.0)
    plant, scope = ODE(lambda x, u, t: -x, initial_value=[1.0]), Scope()
    event = Schedule(0.05, None, period, lambda t: plant.engine.set(plant.engine.get() + kick))
    sim = Simulation([plant, scope], [Connection(plant, scope)], [event], log=False)
    assert_like_single_runs(sim, scope, {kick: RATES}, grouped=True)
    assert_like_single_runs(sim, scope, {period: RATES}, grouped=False)


def test_each_member_locates_its_own_events():
    level, scope = Parameter(0.7), Scope()
    ramp = ODE(lambda x, u, t: 0 * x + 1, initial_value=[0.0])
    drop = ZeroCrossingUp(lambda t: ramp.engine.get()[0] - level, lambda t: ramp.engine.set([0.0]))
    sim, levels = Simulation([ramp, scope], [Connection(ramp, scope)], [drop], log=False), RATES * np.pi / 3
    assert_allclose(sim.ensemble(scope, TIMES, {level: levels}).values[:, 0], TIMES % levels[:, None], atol=1e-6)


def test_loops_delays_and_steps_without_a_continuous_state():
    gain = Parameter(1.0)
    blocks = step, total, back, late, scope = StepSource(tau=0.33), Adder("+-"), Amplifier(gain), Delay(0.2), Scope()
    wires = [
        Connection(step, total),
        Connection(total, back, late),
        Connection(back, total[1]),
        Connection(late, scope),
    ]
    result = Simulation(blocks, wires, log=False).ensemble(scope, [0.4, 1.0], {gain: RATES})
    assert_allclose(result.values[:, 0], np.outer(1 / (1 + RATES), [0, 1]), atol=1e-9)


@pytest.mark.parametrize("solver", [RK4, RKDP54])
def test_noise_follows_each_members_seed(solver):
    seed = Parameter(0)
    noise, plant, scope = WhiteNoise(seed=seed, sampling_period=0.05), ODE(lambda x, u, t: u - x, [0.0]), Scope()
    sim = Simulation([noise, plant, scope], [Connection(noise, plant), Connection(plant, scope)], Solver=solver)
    assert_like_single_runs(sim, scope, {seed: np.arange(70)}, grouped=solver is RK4)


@pytest.mark.parametrize(("solver", "words"), [(RK4, "not finite"), (RKDP54, "step size"), (DIRK3, "Newton")])
def test_failed_members_are_reported_and_the_others_finish(solver, words):
    gain, gains = Parameter(0.0), np.tile([9.0, -1.0, 0.25, 5.0, 0.0, 1.0, 5.0], 6)
    sim, scope = watched(lambda x, u, t: [0.0, gain * x[1] ** 2], [0.0, 1.0], solver)
    result = sim.ensemble(scope, TIMES, {gain: gains})
    assert_array_equal(result.ok, gains < 0.5)
    assert list(result.errors) == list(np.flatnonzero(gains > 0.5)) and np.isnan(result.values[~result.ok]).all()
    assert_allclose(result.values[result.ok, 1], 1 / (1 - np.outer(gains[result.ok], TIMES)), rtol=1e-5)
    for run in (0, 3, 40):
        assert result.errors[run] == sim.ensemble(scope, TIMES, {gain: gains[run : run + 1]}).errors[0]
        assert words in result.errors[run] and "state 1" in result.errors[run]
    assert not sim.ensemble(scope, TIMES, {gain: np.linspace(2, 3, 8)}).ok.any()


def test_a_raise_fails_only_the_member_that_reaches_it():
    rate = Parameter(1.0)

    def decay(x, u, t):
        if x[0] < 0.1:
            raise ValueError("the tank is empty")
        return -rate * x

    sim, scope = watched(decay, [1.0])
    result = sim.ensemble(scope, TIMES, {rate: RATES})
    assert_array_equal(result.ok, np.exp(-2 * RATES) > 0.1001)
    assert all("the tank is empty" in message for message in result.errors.values())


def test_an_exception_in_python_fails_only_its_member():
    level, scope = Parameter(1.0), Scope()
    source, root = Constant(level), Function(lambda u: math.sqrt(float(str(u))))
    sim = Simulation([source, root, scope], [Connection(source, root), Connection(root, scope)])
    with pytest.warns(RuntimeWarning, match="in Python"):
        result = sim.ensemble(scope, [0.1], {level: [4.0, -1.0, 9.0, 1.0]}, threads=2)
    assert_array_equal(result.values.ravel(), [2, np.nan, 3, 1])
    assert list(result.errors) == [1] and result.errors[1].startswith("ValueError")


def test_the_simulation_is_left_as_it_was_and_changes_are_seen():
    rate, start = Parameter(1.0), Parameter([1.0])
    sim, scope = watched(lambda x, u, t: -rate * x, start)
    sim.run(1)
    before, first = scope.read()[1], sim.ensemble(scope, TIMES, {rate: RATES}).values
    assert sim.time == 1 and rate.value == 1
    assert_array_equal(scope.read()[1], before)
    start.value = [2.0]
    assert_array_equal(sim.ensemble(scope, TIMES, {rate: RATES}).values, 2 * first)
    assert sim.report().compilations == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_it_works_after_a_fork():
    rate, context = Parameter(1.0), multiprocessing.get_context("fork")
    sim, scope = watched(lambda x, u, t: -rate * x, [1.0])
    expected, queue = sim.ensemble(scope, TIMES, {rate: RATES}, threads=2).values, context.Queue()
    child = context.Process(target=lambda: queue.put(sim.ensemble(scope, TIMES, {rate: RATES}, threads=2).values))
    child.start()
    assert_array_equal(queue.get(timeout=60), expected)
    child.join()


@pytest.mark.parametrize("endless", ["steps", "loop"])
def test_ctrl_c_stops_it(endless):
    rate = Parameter(0.0)

    def count():
        return (
            rate if endless == "steps" else while_loop(lambda y: y < rate, lambda y: y + 1, 0.0, max_iterations=2**62)
        )

    sim, scope = watched(lambda x, u, t: np.sin(x + count()), [1.0])
    sim.ensemble(scope, [0.1], {rate: np.zeros(64)})
    with interrupted(after=0.2):
        sim.ensemble(scope, [1e12], {rate: np.full(64, 1e15)})
    assert sim.ensemble(scope, [0.1], {rate: np.zeros(64)}).ok.all()


def test_bad_input_names_the_argument():
    rate, start, unused = Parameter(1.0, "rate"), Parameter([1.0, 2.0]), Parameter(1.0, "unused")
    sim, scope = watched(lambda x, u, t: -rate * x, start)
    for changed, error, words in [
        (
            {"sweep": {rate: [1, 2], start: np.ones((3, 2))}},
            ValueError,
            "sweep must have the same length.*2 for.*3 for",
        ),
        ({"sweep": {start: [1, 2]}}, ValueError, r"sweep.*\(runs, 2\).*\(2,\)"),
        ({"sweep": {rate: 1.0}}, ValueError, "sweep.*rate.*one value per run"),
        ({"sweep": {rate: ["a"]}}, TypeError, "sweep.*real numbers"),
        ({"sweep": {unused: [1]}}, ValueError, "sweep.*unused.*not used"),
        ({"sweep": {"rate": [1]}}, TypeError, "key of sweep"),
        ({"sweep": [rate]}, TypeError, "sweep must be a dict"),
        ({"sweep": {}}, ValueError, "sweep is empty"),
        ({"times": [1, 0.5]}, ValueError, "times must not decrease"),
        ({"times": [-1]}, ValueError, "times must not be negative"),
        ({"scope": Scope()}, ValueError, "scope"),
        ({"threads": 0}, ValueError, "threads"),
        ({"executor": 4}, TypeError, "executor"),
    ]:
        with pytest.raises(error, match=words):
            sim.ensemble(**{"scope": scope, "times": TIMES, "sweep": {rate: [1.0]}} | changed)


def test_side_effects_are_refused():
    rate, seen = Parameter(1.0), []
    sim, scope = watched(lambda x, u, t: seen.append(t) or -rate * x, [1.0])
    with pytest.warns(RuntimeWarning), pytest.raises(TraceError, match="side effects"):
        sim.ensemble(scope, TIMES, {rate: RATES})
