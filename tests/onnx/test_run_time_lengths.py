"""Sequences, and tensors with an axis whose length is known only at run time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastsim import ModelError, SimulationError
from fastsim.blocks import ONNXFunction
from support.onnx_text import assert_jacobian, assert_like_onnxruntime, assert_same, model, reference, weights

X = np.array([0.5, 1.25])
NUMBERS = {"yes": True, "zero": 0, "one": 1, "minus": -1, "a0": [0], "a1": [1], "a2": [2], "back": [-1], "far": [99]}
ROWS = """
    v, rows = Loop(n, yes, x) <body = b (int64 i, bool c, float[2] u) => (bool more, float[2] next, float[2] row) {
        more = Identity(c)  s = Sin(u)  next = Add(s, x)  row = Identity(next)
    }>
"""
FILLED = """
    none = SequenceEmpty()
    ["fill"] v, list = Loop(n, yes, x, none) <body = b (int64 i, bool c, float[2] u, seq(float[2]) old)
        => (bool more, float[2] next, seq(float[2]) new) {
        more = Identity(c)  s = Sin(u)  next = Add(s, x)  ["append"] new = SequenceInsert(old, next)
    }>
"""


def graph(*nodes, result="float[] y", inputs="float[2] x, int64 n", **initializers):
    return model(f"g ({inputs}) => ({result}) {{ {' '.join(nodes)} }}", **NUMBERS, **initializers)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Log(rows)",
        "t = Tanh(rows)  u2 = Mul(t, x)  y = Sub(u2, rows)",
        "p = Greater(rows, x)  y = Where(p, rows, x)",
        "y = MatMul(rows, w)",
        "y = Gemm(rows, w, bias)",
        "y = Transpose(rows)",
        "y = Softmax <axis = 0> (rows)",
        "y = LogSoftmax(rows)",
        "y = LayerNormalization(rows, x)",
        "y = CumSum(rows, zero)",
        "y = Gather(rows, minus)",
        "y = Gather <axis = 1> (rows, one)",
        "t = Transpose(rows)  y = Gather(t, zero)",
        "y = Slice(rows, a1, far)",
        "y = Slice(rows, a0, back)",
        "y = Slice(rows, a0, far, a0, a2)",
        "m = Neg(far)  y = Slice(rows, back, m, a0, back)",
        "y = Slice(rows, a1, far, a1)",
        "t = Slice(rows, back, far)  y = Squeeze(t, a0)",
        "t = Unsqueeze(rows, a0)  y = Flatten <axis = 2> (t)",
        "t = Unsqueeze(rows, a1)  y = Squeeze(t, a1)",
        "y = Reshape(rows, back)",
        "s2 = Shape <end = 1> (rows)  k = Concat <axis = 0> (s2, back, a1)  y = Reshape(rows, k)",
        "s2 = Shape(rows)  y = Cast <to = 1> (s2)",
        "s2 = Size(rows)  y = Cast <to = 1> (s2)",
        "t = Unsqueeze(x, a0)  y = Concat <axis = 0> (t, rows, t, rows)",
        "t = Neg(rows)  y = Concat <axis = 1> (rows, t)",
        "t, y = Split <axis = 1, num_outputs = 2> (rows)",
        "t = Neg(rows)  k = ArgMax(t)  y = Cast <to = 1> (k)",
        "l = SplitToSequence <keepdims = 0> (rows)  y = ConcatFromSequence <axis = 1, new_axis = 1> (l)",
        """t, y = Scan(x, rows) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
            scan_output_directions = [1],
            body = b (float[2] a, float[2] r) => (float[2] z, float[2] o) { z = Add(a, r) o = Cos(z) }>""",
        *(f"t = Neg(rows)  y = Reduce{kind}(t, a0)" for kind in ["Sum", "Mean", "Max", "Prod", "L2", "LogSumExp"]),
        "y = ReduceMin(rows)",
        "y = ReduceMean <keepdims = 0> (rows, a1)",
    ],
)
def test_operators_on_a_scan_output_of_run_time_length(nodes):
    file = graph(ROWS, nodes, w=weights(2, 3), bias=weights(3))
    net = ONNXFunction(file, max_length=6)
    for n in [1, 3, 6]:
        assert_same(net.run({"x": X, "n": n}), reference(file, {"x": X, "n": n}))


def test_unused_places_do_not_reach_a_derivative():
    assert_jacobian(graph(ROWS, "l = Log(rows)  p = MatMul(l, x)  r = Sqrt(p)  y = ReduceMean(r)"), X + 1, 3)
    assert_jacobian(graph(FILLED, "t = ConcatFromSequence <axis = 0> (list)  y = ReduceLogSumExp(t)"), X, 3)


def test_another_operator_is_refused_by_name():
    with pytest.raises(ModelError, match=r'Tile node "twice".*"rows".*only at run time'):
        ONNXFunction(graph(ROWS, '["twice"] y = Tile(rows, counts)', counts=[2, 1]))


def test_such_an_output_has_no_ports():
    net = ONNXFunction(graph(ROWS, result="float[T, 2] rows, float[2] v"))
    assert net.output_port_labels == {"v": range(2)}
    assert_allclose(net(X, 2), net.run({"x": X, "n": 2})["rows"][-1])
    with pytest.raises(ValueError, match="`run`"):
        ONNXFunction(graph(ROWS, result="float[T, 2] rows"))(X, 2)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Identity(list)",
        "y = SequenceInsert(list, x)",
        "y = SequenceInsert(list, x, one)",
        "y = SequenceInsert(list, x, minus)",
        "y = SequenceErase(list)",
        "y = SequenceErase(list, zero)",
        "e = SequenceAt(list, minus)  f = SequenceAt(list, zero)  y = SequenceConstruct(e, f)",
        "k = SequenceLength(list)  e = Cast <to = 1> (k)  y = SequenceConstruct(e)",
        "e = ConcatFromSequence <axis = 0> (list)  y = SequenceConstruct(x)",
        "y = SequenceMap(list, x) <body = m (float[2] e, float[2] k) => (float[2] o) { o = Mul(e, k) }>",
    ],
)
def test_sequences_that_a_loop_fills(nodes):
    file = graph(FILLED, nodes, result="seq(float[]) y")
    assert_like_onnxruntime(file, {"x": X, "n": 1}, {"x": X, "n": 4}, max_length=5)
    for n in [2, 90]:
        assert_like_onnxruntime(graph(FILLED, nodes, result="seq(float[]) y", inputs="float[2] x", n=n), {"x": X})


def test_a_sequence_of_known_length_has_ports_and_no_bound():
    file = graph(FILLED, "y = ConcatFromSequence <axis = 0> (list)", inputs="float[2] x", n=1500)
    assert assert_like_onnxruntime(file, {"x": X}).output_port_labels == {"y": range(3000)}


def test_elements_may_differ_in_shape_where_positions_are_known():
    nodes = """parts = SplitToSequence(x, sizes)  more = SequenceInsert(parts, x, zero)  less = SequenceErase(more, one)
        y = SequenceMap(less) <body = m (float[] e) => (float[] o) { o = Neg(e) }>
        z = ConcatFromSequence <axis = 0> (y)"""
    for sizes in [[1, 4], 2]:
        file = graph(nodes, result="seq(float[]) y, float[] z", inputs="float[5] x", sizes=sizes)
        assert_like_onnxruntime(file, {"x": weights(5)})
    with pytest.raises(ModelError, match=r'"pick".*differ in shape'):
        ONNXFunction(graph('l = SequenceConstruct(x, w)  ["pick"] y = SequenceAt(l, n)', w=weights(3)))


def test_a_branch_may_lengthen_a_sequence():
    nodes = """none = SequenceEmpty()
        y = Loop(n, yes, none) <body = b (int64 i, bool c, seq(float[]) old) => (bool more, seq(float[]) new) {
            more = Identity(c)  e = Gather(x, i)  s = Sign(e)  r = Relu(s)  keep = Cast <to = 9> (r)
            new = If(keep) <then_branch = t () => (seq(float[]) p) { p = SequenceInsert(old, e) },
                            else_branch = f () => (seq(float[]) q) { q = Identity(old) }>
        }>"""
    file = graph(nodes, result="seq(float[]) y", inputs="float[4] x, int64 n")
    assert_like_onnxruntime(file, *({"x": [-1, 2, -3, 4], "n": n} for n in [0, 1, 2, 4]))


@pytest.mark.parametrize(
    "nodes, n, cause",
    [
        (FILLED + '["read"] y = SequenceAt(list, n)', 2, '"read".*out of range'),
        (FILLED + '["read"] y = SequenceAt(list, minus)', 0, '"read".*out of range'),
        (FILLED + '["drop"] l = SequenceErase(list)  y = SequenceLength(l)', 0, '"drop".*out of range'),
        (FILLED + "y = SequenceAt(list, zero)", 5, '"append".*max_length=4'),
        (ROWS + '["read"] y = Gather(rows, n)', 3, '"read".*out of range'),
        (ROWS + '["flat"] y = Squeeze(rows, a0)', 2, '"flat".*length 1'),
        (ROWS + 't = Slice(rows, a1, far)  ["sum"] y = Add(rows, t)', 4, '"sum".*different lengths'),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("mode", ["fused", "host"])
def test_faults_name_the_node(nodes, n, cause, mode):
    with pytest.raises(SimulationError, match=cause):
        ONNXFunction(graph(nodes), max_length=4, control_flow=mode).run({"x": X, "n": n})


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("start", ["Identity(row)", "Slice(row, a0, a0, along)"])
def test_a_carried_tensor_grows_by_concatenation(axis, start):
    nodes = f"""row = Unsqueeze(x, along)  first = {start}
        ["grow"] v, y = Loop(n, yes, row, first) <body = b (int64 i, bool c, float[?, ?] u, float[?, ?] old)
            => (bool more, float[?, ?] next, float[?, ?] new) {{
            more = Identity(c)  next = Sin(u)  new = Concat <axis = {axis}> (old, next)
        }}>"""
    assert_like_onnxruntime(graph(nodes, along=[axis]), *({"x": X, "n": n} for n in [0, 1, 7]))
    assert_jacobian(graph(nodes, "z = ReduceSum(y)", result="float[] z", along=[axis]), X, 5)
    with pytest.raises(SimulationError, match='"grow".*max_length=4'):
        ONNXFunction(graph(nodes, along=[axis]), max_length=4).run({"x": X, "n": 5})


def test_optional_values_are_decided_at_import():
    nodes = "o = Optional(x)  has = OptionalHasElement(o)  e = OptionalGetElement(o)  m = Neg(e)  y = Where(has, m, x)"
    assert_like_onnxruntime(graph(nodes), {"x": X, "n": 0})
