"""Right-hand sides as engineers write them compile, and agree with plain Python."""

import abc
import bisect
import copy
import dataclasses
import enum
import functools
import itertools
import math
import operator
import typing
from math import cos, pi, sin
from types import SimpleNamespace

import numpy as np
import numpy.linalg as la
import pytest
import scipy.constants
import scipy.linalg
import scipy.sparse
from numpy import array, exp, zeros
from numpy.testing import assert_allclose
from scipy import interpolate
from scipy.spatial.transform import Rotation

import fastsim
from support.tracing import differences, plainly

MODELS = {}


def model(size):
    def register(function):
        MODELS[getattr(function, "__name__", type(function).__name__)] = function, size
        return function

    return register


@dataclasses.dataclass(frozen=True)
class Link:
    mass: float
    length: float

    @property
    def inertia(self):
        return self.mass * self.length**2 / 3

    def transform(self, angle):
        c, s = cos(angle), sin(angle)
        return array([[c, -s, self.length * c], [s, c, self.length * s], [0, 0, 1]])


class Mechanism(abc.ABC):
    gravity = scipy.constants.g

    def __call__(self, x, t):
        q, rate = np.split(x, 2)
        return np.r_[rate, la.solve(self.mass_matrix(q), self.forces(q, rate, t))]

    @abc.abstractmethod
    def mass_matrix(self, q): ...

    def forces(self, q, rate, t):
        return -self.friction(rate)

    @staticmethod
    def friction(rate):
        return 0.1 * np.tanh(rate / 0.01) + 0.05 * rate


class Arm(Mechanism):
    def __init__(self, *links):
        self.links = list(links)

    @functools.cached_property
    def inertias(self):
        return np.diag([link.inertia for link in self.links])

    def tips(self, q):
        frames = itertools.accumulate(
            (link.transform(angle) for link, angle in zip(self.links, q, strict=True)), operator.matmul
        )
        return np.array([frame[:2, 2] for frame in frames])

    def mass_matrix(self, q):
        moves = fastsim.jacobian(self.tips)(q)
        return self.inertias + sum(link.mass * J.T @ J for link, J in zip(self.links, moves, strict=True))

    def forces(self, q, rate, t):
        def height(q):
            return self.tips(q)[:, 1] @ [link.mass for link in self.links]

        return super().forces(q, rate, t) - self.gravity * fastsim.grad(height)(q)


model(6)(Arm(Link(1.0, 0.5), Link(0.7, 0.4), Link(0.2, 0.1)))


class Quaternion:
    __slots__ = ("v", "w")

    def __init__(self, w, v):
        self.w, self.v = w, np.asarray(v, dtype=float)

    @classmethod
    def pure(cls, v):
        return cls(0.0, v)

    def __mul__(self, other):
        if not isinstance(other, Quaternion):
            return Quaternion(self.w * other, self.v * other)
        v = self.w * other.v + other.w * self.v + np.cross(self.v, other.v)
        return type(self)(self.w * other.w - self.v.dot(other.v), v)

    __rmul__ = __mul__

    def __abs__(self):
        return math.sqrt(self.w**2 + float(np.sum(self.v**2)))

    def __iter__(self):
        yield self.w
        yield from self.v


INERTIA = np.diag([0.01, 0.02, 0.03])


@model(7)
def attitude(x, t):
    q, w = Quaternion(x[0], x[1:4]), x[4:]
    spin = x[0] * (q * Quaternion.pure(w)) * (1 / abs(q))
    return [*spin, *(la.inv(INERTIA) @ -np.cross(w, INERTIA @ w))]


class Vector(typing.NamedTuple):
    x: float
    y: float

    def length(self):
        return math.hypot(self.x, self.y)

    def __sub__(self, other):
        return Vector(self.x - other.x, self.y - other.y)


@dataclasses.dataclass
class Body:
    position: Vector
    mass: float = 1.0
    pulls: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.weight = self.mass * 2


@model(6)
def gravitation(x, t):
    bodies = [Body(Vector(*x[2 * k : 2 * k + 2]), mass=k + 1.0) for k in range(3)]
    for a, b in itertools.permutations(bodies, 2):
        gap = b.position - a.position
        a.pulls.append(b.weight * np.array(gap) / gap.length() ** 3)
    return np.concatenate([np.sum(body.pulls, axis=0) for body in bodies])


@model(12)
def particles(x, t):
    r = x.reshape(-1, 3)
    gaps = r[:, None, :] - r[np.newaxis]
    distance = la.norm(gaps + np.eye(4)[..., None], axis=2)
    np.fill_diagonal(distance, np.inf)
    return (gaps / distance[..., None] ** 3).sum(axis=1).flatten()


SPECIES = ("A", "B", "C")
REACTIONS = [
    {"uses": {"A": 1, "B": 2}, "gives": {"C": 1}, "factor": 3e2, "energy": 1.2e4},
    {"uses": {"C": 1}, "gives": {"A": 2}, "factor": 5e1, "energy": 9e3},
]


@functools.lru_cache
def gas_constant():
    return scipy.constants.R


@model(4)
def reactor(x, t):
    *amounts, heat = x
    c, rates = dict(zip(SPECIES, np.maximum(amounts, 0), strict=True)), dict.fromkeys(SPECIES, 0.0)
    for reaction in REACTIONS:
        k = reaction["factor"] * exp(-reaction["energy"] / (gas_constant() * (300 + heat)))
        speed = k * np.prod([c[name] ** order for name, order in reaction["uses"].items()])
        for name in SPECIES:
            rates[name] += (reaction["gives"].get(name, 0) - reaction["uses"].get(name, 0)) * speed
    return list(rates.values()) + [-heat]


def gate(v, half, scale=10):
    if abs(v - half) < 1e-7:
        return scale
    return (v - half) / (1 - math.exp(-(v - half) / scale))


@model(4)
def neuron(x, t):
    v, m, h, n = x
    current = 10 * (t > 0.5) - 10 * (t > 1.5) + 35 * (t % 1 < 0.2)
    rates = [0.1 * gate(v, -40) * (1 - m), 0.07 * np.exp(-v / 20) * (1 - h), 0.01 * gate(v, half=-55) * (1 - n)]
    return current - 120 * m**3 * h * (v - 50) - 36 * n**4 * (v + 77), *rates


class Wiring(enum.Enum):
    HALF = 1
    FULL = 2


def diode(v, *, saturation=1e-12, thermal=0.026):
    return saturation * math.expm1(min(v / thermal, 40))


CIRCUIT = SimpleNamespace(wiring=Wiring.FULL, resistors=[(0, 1, 10.0), (1, 2, 4.7), (2, 0, 22.0)], law=diode)


@model(3)
def rectifier(x, t):
    source = 5 * sin(2 * pi * 50 * t)
    match CIRCUIT.wiring:
        case Wiring.FULL:
            source = abs(source)
    conductance = np.eye(3)
    for a, b, ohms in CIRCUIT.resistors:
        conductance[np.ix_([a, b], [a, b])] += np.array([[1, -1], [-1, 1]]) / (ohms * (1 + x[a] ** 2))
    currents = zeros((3, 1))
    currents[0] = CIRCUIT.law(source - x[0])
    return scipy.linalg.solve(conductance, currents - x[:, None]).squeeze()


@model(3)
def induction_motor(x, t):
    turn = np.exp(2j * np.pi / 3)
    current = 2 / 3 * (x[0] + turn * x[1] + turn**2 * x[2]) * np.exp(-1j * t)
    flux = complex(x[0], 0.3) / (1 + 1j * x[1])
    phases = current * turn ** np.arange(3)
    return [(flux.conjugate() * current).imag, abs(current) + np.angle(flux), np.real(phases @ x)]


@model(2 * 36)
def gray_scott(x, t):
    u, v = x.reshape(2, 6, 6)

    def laplacian(z):
        return sum(np.roll(z, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * z

    return np.stack([0.2 * laplacian(u) - u * v**2 + 0.04 * (1 - u), 0.1 * laplacian(v) + u * v**2]).ravel()


@model(50)
def burgers(x, t):
    u = np.concatenate(([np.sin(t)], x, x[-1:]))
    rate = np.empty(len(x))
    for i in range(1, len(u) - 1):
        rate[i - 1] = (u[i + 1] - 2 * u[i] + u[i - 1]) / 0.1 - u[i] * upwind(u, i)
    return rate


def upwind(u, i):
    return u[i] - u[i - 1] if u[i] > 0 else u[i + 1] - u[i]


STENCIL = scipy.sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(30, 30)).tocsr()


@model(30)
def sparse_heat(x, t):
    return STENCIL @ x + STENCIL.dot(x**2) + x @ STENCIL + STENCIL * x + (0.5 * STENCIL.T) @ x + t * STENCIL @ x


SPEEDS = np.linspace(-4, 4, 9)
CURVES = [
    *[
        interpolate.interp1d(SPEEDS, np.sin(SPEEDS), kind)
        for kind in ("linear", "cubic", "previous", "next", "nearest")
    ],
    interpolate.interp1d(SPEEDS / 9, SPEEDS**2, fill_value="extrapolate"),
    interpolate.interp1d(SPEEDS / 9, SPEEDS**2, bounds_error=False, fill_value=(1, 2)),
    interpolate.CubicSpline(SPEEDS / 9, np.cos(SPEEDS), bc_type="periodic"),
    interpolate.PchipInterpolator(SPEEDS, np.tanh(SPEEDS)),
    interpolate.make_interp_spline(SPEEDS, np.cos(SPEEDS), 5),
    interpolate.UnivariateSpline(SPEEDS / 9, np.cos(SPEEDS), s=0.1, ext=3),
    np.poly1d([1, 0, -2]),
    np.polynomial.Polynomial.fit(SPEEDS, np.cos(SPEEDS), 3),
    np.vectorize(lambda v: v if v > 0 else 0.5 * v),
]
EFFICIENCY = interpolate.RegularGridInterpolator((SPEEDS, SPEEDS), np.outer(np.sin(SPEEDS), SPEEDS**2))
PATH = interpolate.CubicSpline(SPEEDS, np.c_[np.sin(SPEEDS), SPEEDS**2])


@model(2)
def tabulated(x, t):
    made_here = interpolate.interp1d([-9, 0, 9], [1, 0, 4])
    rows = [curve(x) + curve(x[0]) for curve in [*CURVES, made_here]]
    return np.hstack(
        [*rows, EFFICIENCY((x[0], x[1])), EFFICIENCY(x), PATH(t), PATH(x, 1).ravel(), PATH.derivative()(t)]
    )


GEARS, SHIFTS = [3.5, 2.1, 1.4, 1.0], [-0.5, 0.0, 0.5]
SCHEDULE = np.arange(12.0).reshape(6, 2)


@model(2)
def gearbox(x, t):
    k = min(int(t // 0.4), len(SCHEDULE) - 2)
    ahead = SCHEDULE[k : k + 2].mean(axis=0)
    return [GEARS[bisect.bisect(SHIFTS, x[0])] * x[1], GEARS[np.searchsorted(SHIFTS, x[1])] * (SCHEDULE[k] + ahead) @ x]


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return wrapper


TILT = Rotation.from_euler("x", 0.3)
DEFAULTS = {"gains": [1.0, 2.0], "limit": 1.5}


@model(2)
@logged
def controller(x: np.ndarray, t: float, options=None):
    from math import atan

    import numpy

    assert x.shape == (2,), "two states"
    options = copy.deepcopy(options or DEFAULTS)
    options["gains"][0] *= 2
    link = dataclasses.replace(Link(1.0, 2.0), mass=x[0])
    command = functools.reduce(operator.add, map(operator.mul, options["gains"], x))
    if (size := numpy.linalg.norm(x)) > options["limit"]:
        x = x / size
    gain = scipy.linalg.expm(np.array([[0.0, 1.0], [-1.0, 0.0]]))
    gain[0, 0] = atan(command)
    x = TILT.apply([*x, 1.0])[:2]
    return gain @ x + link.inertia + max(range(2), key=lambda j: x[j])


@pytest.mark.parametrize("name", MODELS)
def test_a_model_and_its_jacobian(name):
    function, size = MODELS[name]
    compiled, rng = fastsim.jit(function), np.random.default_rng(3)
    for t in (0.1, 0.77, 1.9):
        x = rng.normal(size=size)
        assert_allclose(compiled(x, t), plainly(function, x, t), rtol=1e-9, atol=1e-12)
    want = differences(lambda z: compiled(z, t), x)
    assert_allclose(np.asarray(fastsim.jacobian(function)(x, t)), want, rtol=1e-4, atol=1e-7 * max(1, abs(want).max()))
