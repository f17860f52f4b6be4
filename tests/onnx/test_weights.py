"""Tunable weights, and saving them."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsim
import onnx
from fastsim import ModelError
from fastsim.blocks import ONNXFunction
from onnx import helper
from support.onnx_text import assert_same, model, perceptron, reference, weights

X = np.array([0.3, -0.2, 0.9])
EVERYWHERE = """g (float[3] x, bool p) => (float[3] y) {
    ["gain"] k = Constant <value = float[3] {1, 2, 3}> ()  one = Constant <value_float = 1.0> ()
    a = Mul(x, k)  s = Add(a, one)  f = local.F(s)
    y = If(p) <then_branch = t () => (float[3] u) <float[3] w = {4, 5, 6}> { u = Mul(f, w) },
               else_branch = e () => (float[3] v) <float[3] w = {7, 8, 9}> { v = Add(f, w) }>
}
<domain: "local", opset_import: ["" : 18]> F (a) => (b) {
    shift = Constant <value_floats = [1.0, 1.0, 1.0]> ()  b = Sub(a, shift)
}"""


def nudge(net):
    for weight in net.weights.values():
        weight.value = weight.value + 0.25


def test_true_selects_the_layers_and_nothing_else():
    text = """g (float[1, 3] x) => (float[1, 3] y) {
        centred = Sub(x, mean)  t = Transpose(w)  p = MatMul(centred, t)  h = Add(b, p)  shifted = Add(h, offset)
        m, last = Loop(two, "", r, start) <body = body (int64 i, bool c, float[3, 3] k, float[1, 3] v)
            => (bool c, float[3, 3] same, float[1, 3] next) {
            same = Identity(k)  q = MatMul(v, k)  next = Add(q, shifted)
        }>
        y = Gemm(last, v2, b2)  unused = MatMul(x, spare)
    }"""
    stored = {name: weights(3, 3) for name in ["w", "r", "v2", "spare"]} | {"start": weights(1, 3), "two": 2}
    file = model(text, **stored, **{name: np.zeros(3, np.float32) for name in ["mean", "b", "offset", "b2"]})
    assert sorted(ONNXFunction(file, tunable=True).weights) == ["b", "b2", "r", "v2", "w"]
    assert sorted(ONNXFunction(file, tunable=["b*", "mean"]).weights) == ["b", "b2", "mean"]
    assert ONNXFunction(file).weights == {}


@pytest.mark.parametrize("tunable", [True, [], "absent", ["k", "absent*"]])
def test_selecting_nothing_is_an_error(tunable):
    with pytest.raises(ModelError, match="tunable.*'k', 'one'"):
        ONNXFunction(model(EVERYWHERE), tunable=tunable)


def test_new_values_take_effect_in_direct_and_traced_calls():
    net = ONNXFunction(perceptron()[0], tunable=True)
    traced, fixed = fastsim.jit(lambda x: net(x)), fastsim.jit(lambda x: x * net(X))
    for _ in range(2):
        w, b, v = (weight.value for weight in net.weights.values())
        for got in [net(X), traced(X), fixed(1.0), net.run({"x": [X]})["y"][0]]:
            assert_allclose(got, np.tanh(X @ w + b) @ v)
        nudge(net)
    with pytest.raises(TypeError, match=r"\.value"):
        net.weights["w"] = fastsim.Parameter(w)


def test_saving_changes_the_weights_at_any_depth_and_nothing_else(tmp_path):
    file, path = model(EVERYWHERE), tmp_path / "new.onnx"
    file.doc_string, file.graph.node[0].doc_string = "kept", "kept too"
    helper.set_model_props(file, {"licence": "MIT"})
    net = ONNXFunction(file, tunable=["gain", "one", "w", "shift"])
    assert list(net.weights) == ["k", "one", "w", "w#2", "shift"]
    net.save(path)
    assert path.read_bytes() == file.SerializeToString()
    nudge(net)
    net.save(path)
    onnx.checker.check_model(path, full_check=True)
    for feeds in [{"x": X, "p": True}, {"x": X, "p": False}]:
        assert_same(reference(path, feeds), net.run(feeds))
    assert_array_equal(ONNXFunction(path, tunable="w").weights["w#2"].value, [7.25, 8.25, 9.25])
    assert os.listdir(tmp_path) == ["new.onnx"]


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("kind, dtype", [("float16", np.float16), ("float", np.float32), ("double", np.float64)])
def test_weights_are_saved_in_the_files_type_and_encoding(tmp_path, kind, dtype, raw):
    def with_values(values):
        file, values = model(f"g ({kind}[3] x) => ({kind}[3] y) {{ y = Mul(x, w) }}"), values.astype(dtype)
        code = helper.np_dtype_to_tensor_dtype(values.dtype)
        file.graph.initializer.append(helper.make_tensor("w", code, [3], values.tobytes() if raw else values, raw))
        return file

    net = ONNXFunction(with_values(np.zeros(3)), tunable="w")
    net.weights["w"].value = X
    net.save(tmp_path / "new.onnx")
    assert (tmp_path / "new.onnx").read_bytes() == with_values(X).SerializeToString()


@pytest.mark.parametrize("target", ["old.onnx", "new.onnx", "shared.onnx", "elsewhere/old.onnx"])
def test_saving_side_files_spares_the_originals(tmp_path, target):
    (file, exact), old = perceptron(), tmp_path / "old.onnx"
    onnx.save(file, old, save_as_external_data=True, location="shared.onnx.data", size_threshold=0)
    (tmp_path / "elsewhere").mkdir()
    net = ONNXFunction(old, tunable="b")
    nudge(net)
    net.save(tmp_path / target)
    onnx.checker.check_model(tmp_path / target)
    assert_same(reference(tmp_path / target, {"x": [X]}), net.run({"x": [X]}))
    assert_allclose(ONNXFunction(old)(X), net(X) if target == "old.onnx" else exact(X), rtol=1e-6)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("no space left")

    net, path = ONNXFunction(perceptron()[0], tunable=True), tmp_path / "net.onnx"
    path.write_bytes(b"old")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr(os, "fsync", full)
        net.save(path)
    net.weights["b"].value = np.full(5, 1e300)
    with pytest.raises(ModelError, match='"b" is too large'):
        net.save(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["net.onnx"], b"old")
