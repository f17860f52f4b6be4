"""`cond`, `while_loop`, `scan`, `callback` and `TensorArray`."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import fastsim
from fastsim import TensorArray, callback, cond, scan, while_loop
from support.tracing import check, differences


def branches(x):
    return cond(x[0] > 0, lambda a, b: (np.log(a[0]) * a, b), lambda a, b: (a * b, 0.0), x, x[1])[0]


def nested_branches(x):
    return cond(x[0] > 0, lambda: cond(x[1] > 0, lambda: x**2, lambda: np.sqrt(-x[1]) * x), lambda: -x)


def newton(x):
    def improve(state):
        return {"n": state["n"] + 1, "z": (state["z"] + (x * x + 1) / state["z"]) / 2}

    return while_loop(lambda state: abs(state["z"] ** 2 - x * x - 1).max() > 1e-13, improve, {"z": x * 0 + 1, "n": 0})[
        "z"
    ]


def widening_carry(x):
    return while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] + x[c[0]] ** 2), (0, 0))[1]


def carried_array_written_in_place(x):
    def body(carry):
        i, y = carry
        y[i] = y[i - 1] * x[i]
        return i + 1, y

    return while_loop(lambda carry: carry[0] < 3, body, (1, x))[1] + x


def filtered(x):
    last, (a, b) = scan(lambda c, row: (0.5 * c + row[0] * row[1], (c, np.array([c, row[0]]))), 0.0, (x, x[::-1]))
    return last + a + b.sum(1)


def backwards(x):
    return scan(lambda c, v: (c * v + 1, c), x[0], x, reverse=True)[1]


def nested_loops(x):
    def outer(carry, _):
        return scan(lambda c, v: (np.sin(c) + v, None), carry, x)[0], carry

    return scan(outer, 0.0, None, length=4)[1]


def array_in_a_loop(x):
    def step(array, i):
        return cond(x[i] > 0, lambda: array.write(i, x * x[i]), lambda: array), None

    return scan(step, TensorArray(4), np.arange(3))[0].stack()


def array_operations(x):
    array = TensorArray(5).unstack(np.outer(x, x)).write(-1, x)
    order = np.argsort(x)
    moved = array.scatter(order + 1, array.gather(order[::-1])).write(order[0], array.read(order[2]) * 2)
    return np.concatenate([moved.concat(), array.read(3), array.stack()[0]])


def ragged_array(x):
    array = TensorArray(2).write(1, x[:2] ** 2).write(0, x)
    return np.concatenate([array.concat(), cond(x[0] > 0, lambda a: a, lambda a: a.write(0, -x), array).read(0)])


def with_callback(x):
    return callback(scipy.special.j0, x, shape=3) * callback(lambda a, name, b: a + len(name) * b[1], x[0], "ab", x)


FUNCTIONS = [
    *(branches, nested_branches, newton, widening_carry, carried_array_written_in_place, filtered, backwards),
    *(nested_loops, array_operations, ragged_array, array_in_a_loop, with_callback),
]
POINTS = np.array([[0.5, -1.2, 2.0], [-0.7, 0.4, 1.1], [1.5, 0.3, -0.2]])


@pytest.mark.parametrize("function", FUNCTIONS)
def test_compiled_equals_plain_python(function):
    check(function, *[(x,) for x in POINTS])


@pytest.mark.parametrize("function", FUNCTIONS)
def test_derivatives_match_differences(function):
    forward, reverse = fastsim.jacobian(function), fastsim.grad(lambda x: np.sum(function(x)))
    for x in POINTS:
        want = differences(function, x)
        assert_allclose(forward(x), want, rtol=1e-5, atol=1e-6)
        assert_allclose(reverse(x), want.reshape(-1, 3).sum(0), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_vmap_equals_a_loop(function):
    assert_allclose(fastsim.vmap(function)(POINTS), [function(x) for x in POINTS], rtol=1e-12)


def test_known_results():
    assert_allclose(fastsim.jit(newton)(POINTS[0]), np.hypot(POINTS[0], 1))
    for version in (scan, fastsim.jit(scan)):
        last, sums = version(lambda c, v: (c + v, c + v), 0.0, np.array([1.0, 2.0, 3.0]), reverse=True)
        assert (last, list(sums)) == (6, [6, 5, 3])
        last, rows = version(lambda c, v: (c + 1, v), 2.0, np.zeros((0, 3)))
        assert (last, rows.shape) == (2, (0, 3))
    assert TensorArray(3).write(1, [1.0, 2.0]).stack().tolist() == [[0, 0], [1, 2], [0, 0]]


def test_a_tensor_array_crosses_into_and_out_of_compiled_code():
    array = fastsim.jit(lambda a, i: a.write(i, a.read(0) * 2))(TensorArray(3).write(0, 1.5), 2)
    assert list(array.stack()) == [1.5, 0, 3]


def test_a_constant_condition_traces_one_branch():
    assert fastsim.jit(lambda x: cond(len(x) > 1, lambda: x[1], lambda: np.fft.fft(x)))(np.arange(2.0)) == 1


def test_a_branch_may_raise():
    def fail(x):
        raise ValueError("negative mass")

    compiled = fastsim.jit(lambda x: cond(x > 0, np.sqrt, fail, x))
    assert compiled(4.0) == 2
    with pytest.raises(fastsim.SimulationError, match="negative mass"):
        compiled(-4.0)


def test_an_exception_in_a_callback_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        fastsim.jit(lambda x: callback(lambda v: 1 / v, x))(0.0)
    with pytest.raises(ValueError, match=r"returned shape \(2,\)"):
        fastsim.jit(lambda x: callback(lambda v: [v, v], x))(0.0)


def endless(x):
    return while_loop(lambda z: z > 0, lambda z: z + 1, x, max_iterations=1000)


def past_the_end(x):
    return TensorArray(2).write(int(x) + 1, x).stack()


def unequal_branches(x):
    return cond(x > 0, lambda: np.ones(2) * x, lambda: x)


def growing_carry(x):
    return while_loop(lambda z: z[0] < 5, lambda z: np.append(z, 1.0), np.array([x]))


def vector_condition(x):
    return cond(np.ones(2) > x, lambda: x, lambda: x)


@pytest.mark.parametrize(
    "function, error, words",
    [
        (endless, fastsim.SimulationError, "while_loop.*max_iterations"),
        (past_the_end, fastsim.SimulationError, "TensorArray.write.*out of range"),
        (unequal_branches, fastsim.TraceError, r"cond.*different shapes.*\(2,\)"),
        (growing_carry, fastsim.TraceError, r"while_loop.*\(1,\).*\(2,\)"),
        (vector_condition, fastsim.TraceError, "cond.*one truth value"),
    ],
)
def test_errors_name_the_construct_and_the_line(function, error, words):
    with pytest.raises(error, match=rf"{words}.*test_control.py:{function.__code__.co_firstlineno + 1}\b"):
        fastsim.jit(function)(1.0)


def test_errors_outside_a_trace():
    with pytest.raises(fastsim.SimulationError, match="max_iterations"):
        endless(1.0)
    with pytest.raises(IndexError, match="TensorArray.write"):
        past_the_end(1.0)
    with pytest.raises(ValueError, match="one length"):
        scan(lambda c, v: (c, v), 0.0, (np.ones(2), np.ones(3)))


def writes_outer_array(x):
    y = np.zeros(1)
    cond(x > 0, lambda: y.fill(x), lambda: None)
    return y


def counts_trips(x):
    trips = 0

    def body(z):
        nonlocal trips
        trips += 1
        return z - 1

    return while_loop(lambda z: z > 0, body, x) + trips


def collects_rows(x):
    rows = []
    scan(lambda c, _: (rows.append(1.0) or c, None), x, None, length=3)
    return sum(rows)


@pytest.mark.parametrize("function", [writes_outer_array, counts_trips, collects_rows])
def test_a_body_that_changes_its_surroundings_is_refused(function):
    with pytest.raises(fastsim.TraceError, match="loop body"):
        fastsim.jit(function)(2.0)
