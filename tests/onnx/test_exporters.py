"""Meanings that importers have got wrong, and habits of exporters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import onnx
from fastsim import ModelError
from fastsim.blocks import ONNXFunction
from support.onnx_text import assert_like_onnxruntime, assert_same, model, weights

X = np.array([0.5, -0.25])
SOFTMAX = "g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax(x) }"


@pytest.mark.parametrize("opset, groups", [(7, 2), (11, 2), (13, 6)])
def test_an_operator_follows_the_declared_opset(opset, groups):
    assert ONNXFunction(model(SOFTMAX, opset))(np.arange(24.0)).sum() == pytest.approx(groups)


def test_a_newer_opset_warns_and_one_before_the_operator_is_refused():
    with pytest.warns(UserWarning, match="opset 99"):
        assert ONNXFunction(model(SOFTMAX, 99))(np.arange(24.0)).sum() == pytest.approx(6)
    with pytest.raises(ModelError, match="from opset 11.*declares 9"):
        ONNXFunction(model("g (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x) }", 9))


def test_imports_that_are_unused_repeated_spelled_out_or_missing():
    for imports in ['"ai.onnx.ml" : 3', '"" : 13', '"ai.onnx" : 13']:
        groups = 2 if "ml" in imports else 6
        assert ONNXFunction(model(SOFTMAX, 11, imports))(np.arange(24.0)).sum() == pytest.approx(groups)
    file = model("g (float[2] x) => (float[2] y) { y = Neg(x) }", imports='"ai.onnx.ml" : 3')
    del file.opset_import[0]
    assert_array_equal(ONNXFunction(file)(X), -X)


def test_a_negative_index_at_run_time_and_ties_in_round():
    net = ONNXFunction(model("g (float[3] x, int64 i) => (float y) { e = Gather(x, i) y = Round(e) }"))
    assert [net([0.5, 1.5, 2.5], i)[0] for i in [-3, -2, -1]] == [0, 2, 2]


def test_float64_files_keep_their_digits():
    text = "g (double[2] x) => (double[2] y) { r = Relu(x) y = Clip(r, low, high) }"
    file = model(text, low=np.array(1e-300), high=np.array(1 / 3))
    for precision in ["float64", "model"]:
        assert_array_equal(ONNXFunction(file, precision=precision)(X), [1 / 3, 1e-300])


def test_a_body_reads_outer_names_with_colons_and_weights_in_a_side_file(tmp_path):
    text = """g (float[2] "in:0", int64 n) => (float[2] y) {
        y = Loop(n, "", "in:0") <body = b (int64 i, bool c, float[2] v) => (bool c, float[2] next) {
            p = MatMul(v, "dense/kernel:0")  next = Add(p, "in:0")
        }>
    }"""
    w, path = weights(2, 2), tmp_path / "net.onnx"
    onnx.save(model(text, **{"dense/kernel:0": w}), path, save_as_external_data=True, size_threshold=0)
    assert_allclose(ONNXFunction(path)(X, 2), (X @ w + X) @ w + X)


def test_initializers_listed_as_inputs_are_defaults():
    file = model("g (float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", w=[2.0, 4.0])
    assert_array_equal(ONNXFunction(file)(X), [1, -1])
    assert_array_equal(ONNXFunction(file, constants={"w": [0, 8]})(X), [0, -2])


def test_outputs_may_be_initializers_inputs_or_repeated():
    net = ONNXFunction(model("g (float[2] x) => (float[2] y, float[2] w, float[2] x, float[2] y) { y = Neg(x) }", w=X))
    assert_array_equal(net(X), [-X, X, X, -X])
    assert net.output_port_labels == {"y": range(2), "w": range(2, 4), "x": range(4, 6)}


def test_one_symbol_may_name_two_sizes_and_declared_outputs_may_lie():
    net = ONNXFunction(model("g (float[N, 1] a, float[N, 1] b) => (float[7] y) { y = Concat <axis = 0> (a, b) }"))
    assert net.run({"a": np.ones((2, 1)), "b": np.ones((3, 1))})["y"].shape == (5, 1)


def test_a_dense_layer_as_matlab_writes_it():
    w, b = weights(3, 2), weights(3)
    conv = model("g (float[N, 1, 1, 2] x) => (float[N, 3, 1, 1] y) { y = Conv(x, w, b) }", 9, w=w[:, None, None], b=b)
    gemm = model(
        "g (float[N, 1, 1, 2] x) => (float[N, 3] y) { y = Gemm <broadcast = 1, transB = 1> (x, w, b) }", 6, w=w, b=b
    )
    for file in [conv, gemm]:
        assert_allclose(ONNXFunction(file)(X), w @ X + b)


def test_local_functions_with_references_defaults_overloads_and_domains():
    text = """g (float[2] x) => (float[2] a, float[2] b, float[2] c, float[2] d, float[2] e) {
        a = local.F <slope = 0.5> (x)  b = local.F(x)  c = other.F(x)
        d = local.F:twice <k = 0.25> (x)  e = local.Cap(x)
    }
    <domain: "local", opset_import: ["" : 18]> F <slope: float = 2.0> (x) => (y) {
        y = LeakyRelu <alpha: float = @slope> (x)
    }
    <domain: "other", opset_import: ["" : 18]> F (x) => (y) { y = Neg(x) }
    <domain: "local", overload: "twice", opset_import: ["" : 18, "local" : 1]> F <k> (x) => (y) {
        a = local.F <slope: float = @k> (x)  c = Constant <value_float: float = @k> ()  y = Add(a, c)
    }
    <domain: "local", opset_import: ["" : 18]> Cap (x, low) => (y) {
        zero = Constant <value_float = 0.0> ()  y = Clip(x, low, zero)
    }"""
    got = ONNXFunction(model(text, imports='"local" : 1, "other" : 1'))(X)
    assert_array_equal(got, [[0.5, -0.125], [0.5, -0.5], -X, [0.75, 0.1875], [0, -0.25]])


def test_a_function_sees_none_of_its_callers_names():
    text = """g (float[2] x) => (float[2] y) { y = local.F(x) }
        <domain: "local", opset_import: ["" : 18]> F (a) => (b) { b = Add(a, x) }"""
    with pytest.raises(ModelError, match='in function "F": nothing defines "x"'):
        ONNXFunction(model(text))


def test_a_while_loop_as_jax_writes_it():
    text = """g (float[2] x) => (float[2] y, int64 steps) {
        m, y, steps = Loop(endless, yes, w, x, zero) <body = b (int64 i, bool c, float[2, 2] k, float[2] v, int64 j)
            => (bool more, float[2, 2] same, float[2] next, int64 j1) {
            p = Einsum <equation = "i,ij->j"> (v, k)  next = Tanh(p)  same = Identity(k)  j1 = Add(j, one)
            size = ReduceL1 <keepdims = 0> (next)  more = Greater(size, small)
        }>
    }"""
    file = model(text, endless=2**63 - 1, yes=True, zero=0, one=1, small=1e-3, w=weights(2, 2) / 2)
    assert assert_like_onnxruntime(file, {"x": X})(X)[1] > 1


def test_single_steps_of_an_lstm_equal_one_sequence():
    text = """g (float[T, 1, 2] x, float[1, 1, 3] h, float[1, 1, 3] c) => (float[1, 1, 3] h1, float[1, 1, 3] c1) {
        all, h1, c1 = LSTM <hidden_size = 3> (x, w, r, "", "", h, c)
    }"""
    net, xs = ONNXFunction(model(text, w=weights(1, 12, 2), r=weights(1, 12, 3))), weights(5, 1, 2)
    state = np.zeros((2, 1, 1, 3))
    whole = net.run({"x": xs, "h": state[0], "c": state[1]})
    for x in xs:
        state = net(x, *state)
    assert_same([part.ravel() for part in whole.values()], list(state), 1e-13)
