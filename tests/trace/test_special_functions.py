"""Elementwise functions against NumPy and SciPy, at ordinary and at awkward points."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastsim
from support.tracing import plainly

AWKWARD = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.5, -2.0, 1e-300, 1e-9, 750.0, -750.0, 1e300, np.inf, -np.inf, np.nan]
POINTS = np.array([*AWKWARD, *np.random.default_rng(0).normal(size=64) * np.logspace(-2, 1.4, 64)])

UNARY = [
    getattr(np, name)
    for name in "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh exp exp2 expm1 log log2 log10 "
    "log1p sqrt cbrt square reciprocal abs fabs sign floor ceil rint trunc deg2rad rad2deg negative".split()
] + [
    getattr(special, name)
    for name in "erf erfc gamma gammaln digamma expit logit log_expit ndtr exprel exp10 cosm1 entr rgamma".split()
]
BINARY = [
    getattr(np, name)
    for name in "add subtract multiply divide floor_divide mod fmod power maximum minimum fmax fmin arctan2 hypot "
    "copysign heaviside logaddexp logaddexp2".split()
] + [special.xlogy, special.xlog1py]


def name(function):
    return function.__name__


@pytest.mark.parametrize("function", UNARY, ids=name)
def test_unary(function):
    compiled, want = fastsim.jit(function), plainly(function, POINTS)
    if function is special.gammaln:
        want[np.isneginf(POINTS)] = math.lgamma(-math.inf)  # SciPy alone gives -inf here
    assert_allclose(compiled(POINTS), want, rtol=2e-13, atol=1e-300)
    assert_allclose([compiled(x) for x in POINTS], want, rtol=2e-13, atol=1e-300)


@pytest.mark.parametrize("function", BINARY, ids=name)
def test_binary(function):
    a, b = np.array(list(itertools.product(POINTS[::2].tolist() + AWKWARD[1::2], repeat=2))).T
    compiled, want = fastsim.jit(function), plainly(function, a, b)
    assert_allclose(compiled(a, b), want, rtol=1e-12, atol=1e-300)
    assert_allclose([compiled(*pair) for pair in zip(a, b, strict=True)], want, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("function", UNARY, ids=name)
def test_first_and_second_derivatives(function):
    x, step = 1.3 if function is np.arccosh else 0.37, 1e-4
    left, middle, right = function(x + step * np.arange(-1, 2))
    assert fastsim.grad(function)(x) == pytest.approx((right - left) / (2 * step), rel=1e-6, abs=1e-7)
    assert fastsim.grad(fastsim.grad(function))(x) == pytest.approx((right - 2 * middle + left) / step**2, 1e-5, 1e-6)


@pytest.mark.parametrize("function", [np.isnan, np.isinf, np.isfinite, np.isposinf, np.isneginf], ids=name)
def test_classification(function):
    assert_array_equal(fastsim.jit(function)(POINTS), function(POINTS))


@pytest.mark.parametrize("function", [special.beta, special.betaln, special.huber], ids=name)
def test_functions_of_two_ordinary_numbers(function):
    a, b = np.array([0.3, 2.0, 7.5, -0.4]), np.array([1.2, 3.0, -2.2, 5.0])
    assert_allclose(fastsim.jit(function)(a, b), function(a, b), rtol=1e-12)


def test_builtins_treat_nan_as_python_does():
    def extremes(a, b):
        return max(a, b), min(a, b)

    for pair in [(np.nan, 1.0), (1.0, np.nan)]:
        assert_array_equal(fastsim.jit(extremes)(*pair), extremes(*pair))


def test_tables_at_their_knots_and_at_nan():
    x = np.array([-1.0, 0.0, 1.0, 2.0, 3.0, np.nan, np.inf, -np.inf])

    def lookups(x):
        return np.interp(x, [0, 1, 1, 2], [5, 6, 8, 9], -1, -2), np.searchsorted([0, 1, 1, 2], x), np.sort(x)

    for got, want in zip(fastsim.jit(lookups)(x), lookups(x), strict=True):
        assert_array_equal(got, want)


def test_smooth_functions_have_their_slope_where_their_formula_changes():
    assert fastsim.grad(lambda x: np.logaddexp(x, 0.0))(0.0) == 0.5
    assert fastsim.grad(fastsim.grad(np.sinc))(0.0) == pytest.approx(-(np.pi**2) / 3)
    assert fastsim.grad(lambda x: special.xlogy(x, 2.0))(0.0) == pytest.approx(np.log(2))
