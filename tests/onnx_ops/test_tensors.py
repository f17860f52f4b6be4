"""Rearranging, indexing, reducing, multiplying and normalising."""

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastsim import SimulationError
from fastsim.blocks import ONNXFunction
from support.operators import MICROSOFT, Draw, Known, case, check, each

draw = Draw(2)
X, WHOLE, LAST = draw(2, 3, 4), draw.ints(-3, 3, 2, 3, 4), np.iinfo(np.int64).max
REDUCTIONS = "Sum Prod Max Min Mean L1 L2 SumSquare LogSum LogSumExp"


def any_slice():
    ends = [Known([draw.pick(draw.ints(-6, 6), draw.ints(-6, 6), 99, -99) for _ in range(2)]) for _ in range(2)]
    return case("Slice", draw(5, 3, 4), *ends, Known([-1, 0]), Known([draw.pick(1, 2, -1, -3) for _ in range(2)]))


def any_pad(mode):
    return case("Pad", draw(3, 4, 5), Known(draw.ints(-(mode == "constant"), 2, 6)), mode=mode)


@each(
    [
        case("Shape", X, start=-2),
        case("Size", X),
        case("Reshape", X, Known([0, -1, 2])),
        case("Reshape", draw(0, 3), Known([3, 0]), allowzero=1),
        *[case("Flatten", X, axis=axis) for axis in (0, -1, 3)],
        case("Squeeze", draw(1, 3, 1)),
        case("Squeeze", draw(1, 3, 1), opset=11, axes=[-1]),
        case("Unsqueeze", X, Known([-1, 0])),
        case("Unsqueeze", X, opset=9, axes=[3, 1]),
        case("Transpose", X),
        case("Transpose", X, perm=[1, 2, 0]),
        case("Expand", draw(3, 1), Known([2, 1, 4])),
        case("Tile", X, Known([2, 1, 3])),
        *[case("DepthToSpace", draw(2, 8, 2, 3), blocksize=2, mode=mode) for mode in ("DCR", "CRD")],
        case("SpaceToDepth", draw(2, 2, 4, 6), blocksize=2),
        case("Dropout", X, Known(0.5), Known(False), outputs=2),
        case("Dropout", X, opset=7, ratio=0.2),
        case("Concat", X, draw(2, 0, 4), draw(2, 1, 4), axis=-2),
        case("Split", draw(2, 7), outputs=3, num_outputs=3, axis=1),
        case("Split", X, Known([1, 0, 3]), outputs=3, axis=-1),
        case("Split", X, opset=11, outputs=2),
        *[any_slice() for _ in range(15)],
        case("Slice", X, Known([-1]), Known([-LAST]), Known([1]), Known([-1])),
        case("Slice", X, opset=9, starts=[1, 0], ends=[LAST, -1]),
        *[any_pad(mode) for mode in ["constant", "edge", "reflect", "wrap"] for _ in range(3)],
        case("Pad", X, Known([1, 2]), np.float32(7), Known([-2])),
        case("Pad", X, opset=10, pads=[0, 1, 0, 0, 0, 2], value=1.5),
        case("CenterCropPad", draw(5, 4, 3), Known([2, 7]), axes=[0, 1]),
        *[case("Trilu", X, np.int64(k), upper=upper) for k in (-1, 2) for upper in (0, 1)],
        case("ReverseSequence", X, np.array([3, 1]), batch_axis=0, time_axis=1),
        case("ReverseSequence", X, np.array([2, 1, 2])),
        case("Range", Known(9), Known(-2), Known(-3)),
        case("Range", Known(0.0), Known(1.0), Known(0.3)),
        case("EyeLike", draw(3, 5), k=-1),
        case("Compress", X, Known([True, False, True]), axis=2),
        case("NonZero", Known(WHOLE)),
    ]
)
def test_rearranging(subject):
    check(subject)


@each(
    [
        *[case("Gather", X, draw.ints(-2, 1, 2, 2), axis=axis) for axis in (0, 1, -1)],
        *[case("Gather", X, Known(indices), axis=2) for indices in (-1, [3, 1], [[0, 3], [1, 1]])],
        *[case("GatherElements", X, draw.ints(-2, 1, 2, 2, 3), axis=axis) for axis in (0, 1, 2)],
        *[case("GatherND", X, draw.ints(-2, 1, 2, 5, depth), batch_dims=at) for depth, at in [(1, 0), (3, 0), (2, 1)]],
        case("GatherND", X, Known([[1, 0, 2], [1, 0, 3], [0, 1, 0], [0, 1, 1]])),
        case("Scatter", draw(3, 3), np.array([[1, 0, 2], [0, 2, 1]]), draw(2, 3), opset=9),
        case("ScatterND", X, Known([[1, 0], [1, 1], [1, 2]]), draw(3, 4)),
        case("ScatterND", X, np.array([[-1]]), draw(1, 3, 4)),
        *[
            subject
            for how in ("add", "mul", "max", "min")
            for subject in (
                case("ScatterElements", X, draw.ints(-3, 2, 2, 5, 3), draw(2, 5, 3), axis=1, reduction=how),
                case("ScatterND", X, draw.ints(0, 1, 6, 2), draw(6, 4), reduction=how),
            )
        ],
        *[case("OneHot", np.array([[0, -1], [7, 2]]), Known(4), draw(2), axis=axis) for axis in (0, -1)],
    ]
)
def test_indexing(subject):
    check(subject)


@each(
    [
        *[case(f"Reduce{op}", abs(X), Known([0, -1]), keepdims=0) for op in REDUCTIONS.split()],
        *[case(f"Reduce{op}", abs(X), opset=11, axes=draw.pick(None, [1])) for op in REDUCTIONS.split()],
        *[case(f"Reduce{op}", WHOLE, Known([1])) for op in ["Sum", "Prod", "Max", "Min", "L1"]],
        *[case(f"Reduce{op}", draw(2, 0), Known([1])) for op in ["Sum", "Prod", "Max", "Min", "L2", "LogSumExp"]],
        case("ReduceSum", X, noop_with_empty_axes=1),
        case("ReduceMax", WHOLE > 2, Known([1])),
        *[case(op, WHOLE, axis=1, select_last_index=last) for op in ("ArgMax", "ArgMin") for last in (0, 1)],
        *[case("TopK", x, Known([2]), outputs=2, axis=1, largest=top) for x in (X, WHOLE) for top in (0, 1)],
        case("TopK", X, opset=9, outputs=2, k=3),
        *[case("CumSum", X, Known(-2), exclusive=a, reverse=b) for a in (0, 1) for b in (0, 1)],
    ]
)
def test_reducing(subject):
    check(subject)


@each(
    [
        *[case("MatMul", draw(*a), draw(*b)) for a, b in [((4,), (4,)), ((2, 1, 3, 4), (5, 4, 2)), ((4,), (2, 4, 3))]],
        *[case("Gemm", draw(5, 5), draw(5, 5), draw(5), transA=a, transB=b) for a in (0, 1) for b in (0, 1)],
        case("Gemm", draw(2, 3), Known(draw(3, 4)), draw(2, 1), alpha=0.5, beta=-2.0),
        case("Gemm", draw(2, 3), draw(3, 4)),
        *[case("Det", draw(2, order, order)) for order in (1, 2, 3, 6)],
        case("FusedMatMul", draw(2, 3, 4), draw(2, 5, 4), domain=MICROSOFT, transB=1, alpha=0.5),
        case("FusedMatMul", draw(3, 2, 4), draw(2, 4, 5), domain=MICROSOFT, transBatchA=1),
        case("FusedGemm", draw(2, 3), draw(3, 4), draw(4), domain=MICROSOFT, activation="Tanh"),
        *[case("CDist", draw(2, 3), draw(4, 3), domain=MICROSOFT, metric=m) for m in ("sqeuclidean", "euclidean")],
        case("Attention", draw(2, 4, 3, 5), draw(2, 2, 6, 5), draw(2, 2, 6, 4), draw(3, 6), opset=23, softcap=2.0),
        case("Attention", draw(2, 3, 8), draw(2, 3, 8), draw(2, 3, 6), opset=23, q_num_heads=2, kv_num_heads=2),
        case("Attention", draw(1, 2, 3, 4), draw(1, 2, 3, 4), draw(1, 2, 3, 4), opset=23, is_causal=1),
        *[
            case(
                "RotaryEmbedding", draw(2, 2, 3, 4), draw(9, 2), draw(9, 2), WHOLE[..., 0] + 3, opset=23, interleaved=i
            )
            for i in (0, 1)
        ],
    ]
)
def test_products(subject):
    check(subject)


@each(
    [
        *[case("BatchNormalization", X, draw(3), draw(3), draw(3), draw.between(1, 2, 3), opset=v) for v in (7, 15)],
        *[case("LayerNormalization", X, draw(*X.shape[at:]), draw(*X.shape[at:]), axis=at, outputs=3) for at in (1, 2)],
        case("LayerNormalization", X, draw(4), epsilon=0.1),
        case("RMSNormalization", X, draw(4), opset=23),
        case("SimplifiedLayerNormalization", X, draw(4), epsilon=1e-3),
        case("SkipLayerNormalization", X, draw(2, 3, 4), draw(4), draw(4), draw(4), domain=MICROSOFT, epsilon=1e-3),
        case("InstanceNormalization", draw(2, 3, 4, 2), draw(3), draw(3)),
        case("GroupNormalization", draw(2, 6, 3), draw(6), draw(6), num_groups=2),
        case("MeanVarianceNormalization", draw(2, 3, 4, 2)),
        *[case("LpNormalization", X, axis=1, p=p) for p in (1, 2)],
        case("LRN", draw(2, 6, 3, 2), size=3, alpha=0.5, beta=0.6, bias=2.0),
    ]
)
def test_normalising(subject):
    check(subject)


@pytest.mark.parametrize(
    "equation, shapes",
    [
        ("a,ab->b", [(3,), (3, 4)]),
        ("bixr,ioxs->rsbox", [(2, 3, 4, 2), (3, 5, 4, 2)]),
        ("ii", [(3, 3)]),
        ("bA", [(2, 3)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...i->...i", [(3, 2, 3)]),
        ("i,j,ij,k->k", [(3,), (4,), (3, 4), (2,)]),
        ("ij,ij->ij", [(1, 4), (3, 1)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        (",i->i", [(), (3,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [draw(*shape) for shape in shapes]
    check(case("Einsum", *operands, equation=equation), [np.einsum(equation, *operands)])


@pytest.mark.parametrize(
    "subject, want",
    [
        (case("CumProd", X, Known(2), opset=26, reverse=1), np.cumprod(X[..., ::-1], 2)[..., ::-1]),
        (case("LogCumSumExp", 50 * X, opset=29, axis=1), np.logaddexp.accumulate(50 * X, 1)),
        (case("Pad", X[0, 0], Known([9, 7]), mode="reflect"), np.pad(X[0, 0], (9, 7), "reflect")),
        (case("Pad", X[0, 0], Known([-5, 3]), Known(2.0)), [2, 2]),
        (case("Gemm", X[:, None, :1], X[0], Known(0.0), opset=6, transB=1, broadcast=1), X[:, 0] @ X[0].T),
        (case("Gemm", X, X[0], opset=29, transB=1), X @ X[0].T),
        (
            case("ScatterND", np.array([1, 5]), Known([[0], [0]]), np.array([-4, -1]), opset=29, reduction="mean"),
            [-2, 5],
        ),
        (case("ReduceMax", np.zeros((0,), np.int32), keepdims=0), -(2**31)),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_against_numpy(subject, want):
    check(subject, [want])


@pytest.mark.parametrize(
    "subject, slopes",
    [
        (case("ReduceL2", np.zeros(2)), [[0, 0]]),
        (case("ReduceProd", np.array([0.0, 2.0, 3.0])), [[6, 0, 0]]),
        (case("ReduceLogSumExp", np.array([1e5, 1e5, -np.inf])), [[0.5, 0.5, 0]]),
        (case("LogCumSumExp", np.zeros(2), opset=29), [[1, 0], [0.5, 0.5]]),
        (case("CumProd", np.array([2.0, 0.0, 3.0]), Known(0), opset=26), [[1, 0, 0], [0, 2, 0], [0, 6, 0]]),
        (case("Det", np.diag([0.0, 2.0, 3.0])), [[6, 0, 0, 0, 0, 0, 0, 0, 0]]),
        (case("Det", np.zeros((3, 3))), np.zeros((1, 9))),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_slopes_at_zeros_and_ties(subject, slopes):
    assert_allclose(ONNXFunction(subject.model()).jacobian(subject.inputs[0]), slopes, atol=1e-15)


@each(
    [
        case("Gather", X, np.array([2])),
        case("Gather", X, np.array([-3])),
        case("GatherElements", X, np.full((1, 1, 1), LAST)),
        case("GatherND", X, np.array([0, 3])),
        case("ScatterElements", X, np.full((1, 1, 1), 2), draw(1, 1, 1)),
        case("ScatterND", X, np.array([[0, 0, -5]]), draw(1)),
        case("ReverseSequence", X, np.array([1, 3, 1])),
    ]
)
def test_an_index_out_of_range_names_the_node(subject):
    with pytest.raises(SimulationError, match="subject.*(out of range|not between)"):
        subject.run()


def test_a_slice_of_fixed_width_may_move_at_run_time():
    text = """<ir_version: 10, opset_import: ["": 21]> g (double[2, 6] x, int64[1] at) => (double[A, B] y) {
        zero = Constant <value_ints = [0]> ()   size = Constant <value_ints = [2, 3]> ()
        starts = Concat <axis = 0> (zero, at)   ends = Add(starts, size)   y = Slice(x, starts, ends)
    }"""
    net, x = ONNXFunction(onnx.parser.parse_model(text)), np.arange(12.0).reshape(2, 6)
    for at in (0, 3, -4):
        assert_array_equal(net.run({"x": x, "at": [at]})["y"], x[:, at : at + 3])
    for at in (4, -3, -7):
        with pytest.raises(SimulationError, match="Slice.*reaches outside"):
            net(x, at)
