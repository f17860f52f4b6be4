"""Arithmetic, logic, casts and activations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import erfc, expit, log_softmax

import fastsim
from fastsim import SimulationError
from fastsim.blocks import ONNXFunction
from onnx import TensorProto
from support.operators import MICROSOFT, Draw, Known, case, check, each

draw = Draw(1)
ANYWHERE = "Abs Neg Exp Sin Cos Atan Sinh Cosh Tanh Asinh Erf Sign Floor Ceil Round Relu Sigmoid Softplus Softsign Mish"
SPECIAL = np.array([0.0, np.inf, -np.inf, np.nan, 1.0], np.float32)
WHOLE, DIVISORS = draw.ints(-50, 50, 3, 7), draw.ints(1, 9, 7) * [1, -1, 1, -1, 1, 1, -1]


@each(
    [
        *[case(op, 2 * draw(3, 7)) for op in ANYWHERE.split() + ["HardSwish", "Selu", "Gelu"]],
        *[case(op, draw.between(-0.9, 0.9, 19)) for op in ["Tan", "Asin", "Acos", "Atanh"]],
        *[case(op, draw.between(1.1, 5, 19)) for op in ["Sqrt", "Log", "Acosh", "Reciprocal"]],
        *[case(op, draw(20), alpha=a) for op in ["LeakyRelu", "Elu", "Celu", "ThresholdedRelu"] for a in (None, 1.7)],
        case("Selu", draw(20), alpha=2.0, gamma=3.0),
        case("Gelu", 3 * draw(20), approximate="tanh"),
        case("HardSigmoid", 3 * draw(20), alpha=0.4, beta=0.3),
        case("Shrink", draw(20), lambd=0.4, bias=0.2),
        case("PRelu", draw(2, 3, 4), draw(3, 1)),
        case("Relu", WHOLE.astype(np.int32)),
        *[case(op, draw(2, 1, 5), draw(3, 1)) for op in ["Add", "Sub", "Mul", "Div", "Less", "Greater", "LessOrEqual"]],
        *[case(op, WHOLE, DIVISORS) for op in ["Add", "Mul", "Div", "Mod", "Equal", "GreaterOrEqual"]],
        *[case(f"Bitwise{op}", WHOLE, DIVISORS) for op in ["And", "Or", "Xor"]],
        *[case(op, WHOLE > 0, DIVISORS > 0) for op in ["And", "Or", "Xor", "Equal"]],
        *[case(op, draw(2, 1), draw(3), draw()) for op in ["Sum", "Mean", "Min", "Max"]],
        case("Mul", WHOLE.astype(np.int8), WHOLE.astype(np.int8)),
        case("Mod", WHOLE, DIVISORS, fmod=1),
        case("Mod", 5 * draw(9), draw(9), fmod=1),
        case("Pow", draw.between(0.5, 2, 2, 3), draw(3)),
        case("Pow", draw(5), Known(3)),
        case("Pow", DIVISORS, np.arange(7)),
        case("Not", WHOLE > 0),
        case("Where", WHOLE > 0, draw(7), draw(3, 1)),
        case("Clip", draw(20), np.float32(-0.5), np.float32(0.7)),
        case("Clip", draw(20), None, Known(0.2)),
        case("Clip", draw(20), Known(1.0), Known(-1.0)),
        case("Clip", draw(20), opset=9, min=-0.3),
        case("IsNaN", SPECIAL),
        *[case("IsInf", SPECIAL, detect_negative=a, detect_positive=b) for a in (0, 1) for b in (0, 1)],
        *[case("Cast", 9 * draw(9), to=to) for to in (TensorProto.INT32, TensorProto.BOOL, TensorProto.DOUBLE)],
        case("Cast", 9 * WHOLE, to=TensorProto.UINT8),
        case("CastLike", 9 * draw(9), WHOLE),
        *[
            case(op, 3 * draw(2, 3, 4), opset=opset, axis=axis)
            for op in ["Softmax", "LogSoftmax", "Hardmax"]
            for opset in (11, 13)
            for axis in (None, 0, -2)
        ],
        case("Gelu", draw(9), domain=MICROSOFT),
        case("QuickGelu", draw(9), domain=MICROSOFT),
        *[case(op, draw(2, 3, 4), draw(4), domain=MICROSOFT) for op in ["BiasGelu", "FastGelu"]],
        case("QuantizeLinear", 9 * draw(3, 7), Known(0.07), Known(3, np.int8)),
        case("QuantizeLinear", draw(3, 7), Known([0.1, 0.01, 0.03]), axis=0),
        case("DequantizeLinear", WHOLE.astype(np.int8), draw(7), Known(DIVISORS, np.int8)),
        case("DequantizeLinear", WHOLE.astype(np.int8), draw(3, 2), block_size=4),
    ]
)
def test_against_onnxruntime(subject):
    check(subject)


X = np.array([-30.0, -2.5, -1e-9, 0.0, 0.3, 4.0, 30.0])
GELU = X * erfc(-X / np.sqrt(2)) / 2


@pytest.mark.parametrize(
    "subject, want",
    [
        (case("Softplus", X), np.logaddexp(0, X)),
        (case("Elu", X, alpha=2.0), np.where(X > 0, X, 2 * np.expm1(X))),
        (case("Gelu", X), GELU),
        (case("Gelu", X, approximate="tanh"), X / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (X + 0.044715 * X**3)))),
        (case("Mish", X), X * np.tanh(np.logaddexp(0, X))),
        (case("Swish", X, opset=24, alpha=2.0), X * expit(2 * X)),
        (case("SwiGLU", X, X + 1, opset=28), X * expit(X) * (X + 1)),
        (case("GeGLU", X, X + 1, opset=29), GELU * (X + 1)),
        (case("Expm1", X, opset=29), np.expm1(X)),
        (case("Log1p", X**2, opset=29), np.log1p(X**2)),
        (case("LogSoftmax", 100 * X), log_softmax(100 * X)),
        (case("Round", np.array([0.5, 1.5, 2.5, -2.5])), [0, 2, 2, -2]),
        (case("Add", np.zeros((2, 3)), X[:2], opset=6, broadcast=1, axis=0), X[:2, None] + np.zeros(3)),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_float64_is_exact_to_rounding(subject, want):
    assert_allclose(subject.run()[0], want, rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize(
    "op, attributes, slopes",
    [
        ("Softplus", {}, [0, 0.5, 1]),
        ("Sigmoid", {}, [0, 0.25, 0]),
        ("Tanh", {}, [0, 1, 0]),
        ("Softsign", {}, [0, 1, 0]),
        ("Elu", {}, [0, 1, 1]),
        ("Celu", {"alpha": 2.0}, [0, 1, 1]),
        ("Gelu", {}, [0, 0.5, 1]),
        ("Gelu", {"approximate": "tanh"}, [0, 0.5, 1]),
        ("Mish", {}, [0, 0.6, 1]),
        ("Swish", {}, [0, 0.5, 1]),
        ("HardSwish", {}, [0, 0.5, 1]),
        ("Relu", {}, [0, 0, 1]),
        ("LeakyRelu", {"alpha": 0.25}, [0.25, 0.25, 1]),
    ],
)
def test_slopes_at_zero_and_far_in_the_tails(op, attributes, slopes):
    x = np.array([-1e6, 0.0, 1e6])
    net = ONNXFunction(case(op, x, opset=24, **attributes).model())
    assert_allclose(net.jacobian(x), np.diag(slopes), atol=1e-11)
    assert np.isfinite(fastsim.jacobian(net.jacobian)(x)).all()


def test_softmax_of_masked_and_huge_logits_has_finite_slopes():
    x = np.array([-np.inf, 1e5, 1e5])
    net = ONNXFunction(case("Softmax", x).model())
    assert_array_equal(net(x), [0, 0.5, 0.5])
    assert_allclose(net.jacobian(x), [[0, 0, 0], [0, 0.25, -0.25], [0, -0.25, 0.25]], atol=1e-15)


@pytest.mark.parametrize(
    "subject, want",
    [
        (case("Floor", np.float32(0)), 1),
        (case("Cast", np.float32(0), to=TensorProto.INT64), 1),
        (case("Less", np.float32(0), Known(1.0)), 0),
        (case("Equal", np.float32(0), Known(1.0)), 1),
        (case("ThresholdedRelu", np.float32(0), alpha=1 - 2**-24), 1 - 1e-12),
    ],
)
def test_decisions_see_the_declared_type(subject, want):
    assert ONNXFunction(subject.model())(1 - 1e-12) == want


def test_dividing_an_integer_by_zero_names_the_node():
    with pytest.raises(SimulationError, match="subject.*divided by zero"):
        case("Div", WHOLE, 0 * DIVISORS).run()
