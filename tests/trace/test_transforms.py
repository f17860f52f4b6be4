"""`jit`, `jacobian`, `grad`, `vmap` and `Parameter` as a user calls them."""

import collections
import copy
import math
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastsim import Parameter, TraceError, grad, jacobian, jit, vmap
from support.tracing import assert_same, check, differences

State = collections.namedtuple("State", "position velocity")
X = np.array([0.3, -1.2, 2.0])


def field(x, gain=2.0):
    return [gain * x[0] * x[1], np.sin(x[2]) * x[0]]


def energy(x):
    return (x**2).sum() * x[0]


@jit
def decorated(x):
    """Doubles."""
    return 2 * x


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    @jit
    def force(self, x):
        return -self.stiffness * x


def test_arguments_and_results_nest():
    def function(state, table, *rest, scale=1.0, name="a", nothing=None):
        return State(state.position * scale, table["k"][0]), {name: [rest, nothing, 1]}

    args = State(X, 1.0), {"k": [2.0, 3]}, 4, np.float32(5)
    assert_same(jit(function)(*args, scale=3.0, name="b"), function(*args, scale=3.0, name="b"))
    assert type(jit(function)(*args)[0]) is State


def test_each_shape_and_type_gets_its_own_program():
    arguments = [1.5, 2, np.float32(2), np.ones(3), np.ones((2, 2)), np.arange(3), np.ones(4)[::2], np.zeros(0), 2.5]
    check(lambda x: x * x + 1, *[(x,) for x in arguments])


def test_an_integer_may_be_a_count():
    check(lambda x, n: sum(x**k for k in range(n)) * np.ones(n), (2.0, 3), (2.0, 4), (3.0, 3))


def test_python_integers_do_not_wrap():
    with pytest.raises(RuntimeError, match="64 bits"):
        jit(lambda n: n * n * n)(10**7)


def test_methods_and_decorators():
    soft, hard = Spring(1.0), Spring(5.0)
    assert (soft.force(2.0), hard.force(2.0), grad(hard.force)(2.0)) == (-2, -10, -5)
    soft.stiffness = 2.0
    assert soft.force(2.0) == -4
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Doubles.")


def test_compiled_functions_pickle():
    for function in (jit(energy), grad(energy), jacobian(grad(energy)), vmap(np.sin)):
        want = function(X)
        assert_allclose(pickle.loads(pickle.dumps(function))(X), want)
        assert_allclose(copy.deepcopy(function)(X), want)


def test_a_decorated_function_pickles_by_name(monkeypatch):
    module = type(sys)("springs")
    monkeypatch.setitem(sys.modules, "springs", module)
    exec("import fastsim\n@fastsim.jit\ndef double(x): return 2 * x", vars(module))
    assert pickle.loads(pickle.dumps(module.double)) is module.double


def test_threads_trace_and_call_at_once():
    def work(n):
        return jit(lambda x: sum(x * k for k in range(300)) + n)(1.0) + decorated(np.full(n, 1.0)).sum()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [44850 + 3 * n for n in range(8)]


def test_jacobian_shapes_and_argnums():
    assert_allclose(jacobian(field)(X), differences(field, X), atol=1e-8)
    assert_allclose(jacobian(field)(list(X), gain=3.0), differences(lambda x: field(x, 3.0), X), atol=1e-8)
    by_x, by_gain = jacobian(field, (0, 1))(X, 2)
    assert (by_x.shape, list(by_gain)) == ((2, 3), [X[0] * X[1], 0])
    assert jacobian(lambda a: a @ a.T)(np.ones((2, 3))).shape == (2, 2, 2, 3)
    assert_allclose(jacobian(lambda x: np.ones(2))(X), np.zeros((2, 3)))
    assert_allclose(jacobian(lambda x: x * x)(np.arange(2)), np.diag([0, 2]))


def test_grad_keeps_the_arguments_nesting():
    slopes = grad(lambda p: p["a"] ** 2 * p["b"].position.sum())({"a": 3, "b": State(X, 1.0)})
    assert_same(slopes, {"a": 6 * X.sum(), "b": State(np.full(3, 9.0), 0.0)})


def test_transformations_nest():
    hessian = differences(grad(energy), X)
    assert_allclose(jacobian(grad(energy))(X), hessian, atol=1e-7)
    assert_allclose(jit(jacobian(jit(jacobian(energy))))(X), hessian, atol=1e-7)
    batch = np.outer([1.0, 2.0], X)
    assert_allclose(vmap(grad(energy))(batch), [grad(energy)(x) for x in batch])
    assert_allclose(grad(lambda b: vmap(energy)(b).sum())(batch), [grad(energy)(x) for x in batch])
    assert_allclose(vmap(vmap(math.atan2))(batch, batch[::-1]), np.arctan2(batch, batch[::-1]))
    assert_allclose(vmap(field)(batch, [1.0, 3.0]), [field(batch[0], 1), field(batch[1], 3)])


def test_an_inner_derivative_does_not_confuse_an_outer_value():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(1.0) == 1
    assert grad(lambda x: grad(lambda y: x * y * y)(x))(3.0) == 12


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: jit(3), TypeError, "expected a function"),
        (lambda: grad(np.sin)(X), TraceError, "scalar result.*jacobian"),
        (lambda: jacobian(field, 1)(X), ValueError, "argnums=1"),
        (lambda: vmap(np.add)(X, np.ones(2)), ValueError, r"\(3,\), \(2,\)"),
        (lambda: vmap(np.sin)(1.0), ValueError, "axis 0"),
        (lambda: jit(lambda x: Spring(x))(1.0), TraceError, "Spring"),
        (lambda: jit(lambda x: x * undefined)(1.0), NameError, "undefined"),  # noqa: F821
    ],
)
def test_misuse_is_explained(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_scipy_is_not_imported():
    script = "import sys, fastsim; fastsim.jit(abs)(1.0); assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


USES_OF_PARAMETERS = [
    lambda k, w, x: k * x + x / k - 2**k + (-k) + abs(k) + k * k,
    lambda k, w, x: w @ x + x @ w + np.dot(w, w) + w.sum() + w[1] + len(w) + sum(w),
    lambda k, w, x: np.exp(k) * np.sin(w) + np.array([k, 1.0, w[0]]) + np.where(x > k, w, k) + np.asarray(w),
    lambda k, w, x: math.cos(k) * max(k, x[0]) * float(k) + np.concatenate([w, x]).mean() + w.value[0] * k.value,
    lambda k, w, x: x if k > 1 else np.clip(x, -k, k) * np.interp(k, [0, 1, 2], w),
]


@pytest.mark.parametrize("use", USES_OF_PARAMETERS)
def test_a_parameter_acts_as_its_value_inside_and_outside_a_trace(use):
    k, w = Parameter(0.5), Parameter([1.0, 2.0, 3.0])
    compiled = jit(lambda x: use(k, w, x))
    text = compiled.ir(X)
    for k.value, w.value in [(0.5, X), (1.5, 2 * X)]:
        want = use(k, w, X)
        assert_allclose(compiled(X), want)
        assert compiled.ir(X) == text
    if use is not USES_OF_PARAMETERS[3]:
        assert_allclose(want, use(k.value, w.value, X))
        assert_allclose(jit(use)(k, w, X), want)


def test_a_parameter_owns_one_array():
    source = np.array([1, 2])
    w = Parameter(source, name="w")
    array, w.value = w.value, [3, 4]
    assert w.value is array and array.dtype == np.float64 and list(array) == [3, 4] and list(source) == [1, 2]
    with pytest.raises(ValueError, match=r"'w' has shape \(2,\).*\(3,\)"):
        w.value = [1, 2, 3]
    with pytest.raises(TypeError, match="real number"):
        w.value = "ab"
    assert repr(w) == "Parameter([3., 4.], name='w')" and f"{Parameter(0.5):.2f}" == "0.50"


def test_parameters_pickle_and_copy_as_separate_objects():
    w = Parameter([1.0, 2.0], name="w")
    for first, second in (pickle.loads(pickle.dumps([w, w])), copy.deepcopy([w, w])):
        first.value = [5, 6]
        assert first is second and first.name == "w" and list(w.value) == [1, 2] and len({first, w}) == 2
