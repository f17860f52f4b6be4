"""Files that are no models, damaged models, and side files."""

import gzip
import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import onnx
from fastsim import ModelError
from fastsim.blocks import ONNXFunction
from onnx import TensorProto, helper, numpy_helper
from support.onnx_text import model, perceptron

X = np.array([0.3, -0.2, 0.9])
WHOLE = perceptron()[0].SerializeToString()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n" + bytes(100)


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"\xef\xbb\xbf\n <!doctype HTML><title>net</title>", "HTML"),
        (b"PK\x03\x04" + bytes(40), "zip"),
        (gzip.compress(WHOLE), "gzip"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (pickle.dumps({}), "pickle"),
        (b'{"layers": []}', "not an ONNX model"),
        (bytes(64), "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named_with_the_path(tmp_path, content, cause):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=rf"net\.onnx: .*{cause}"):
        ONNXFunction(tmp_path / "net.onnx")


def test_a_file_cut_anywhere_is_called_truncated():
    file = perceptron()[0]
    del file.opset_import[1:]
    whole = file.SerializeToString()
    for length in range(1, len(whole)):
        with pytest.raises(ModelError, match="truncated"):
            ONNXFunction(whole[:length])


def test_a_missing_file_a_folder_and_a_wrong_type(tmp_path):
    with pytest.raises(ModelError, match=r"absent\.onnx: no such file") as error:
        ONNXFunction(tmp_path / "absent.onnx")
    assert isinstance(error.value, FileNotFoundError)
    with pytest.raises(ModelError, match="not a regular file"):
        ONNXFunction(tmp_path)
    with pytest.raises(TypeError, match="path, bytes or"):
        ONNXFunction(3)


@pytest.mark.parametrize(
    "nodes, cause",
    [
        ('["p"] a = Add(x, y)  y = Neg(a)', "cycle"),
        ("y = Add(x, ghost)", 'nothing defines "ghost"'),
        ("a = Neg(x)", 'nothing defines "y"'),
        ("y = Neg(x)  y = Abs(x)", '"y", which is already defined'),
        ('["p"] y = Relu <slope = 2.0> (x)', '"p": attribute `slope`'),
        ('["p"] y = Softmax <axis = 0.5> (x)', '"p": attribute `axis` must be an integer'),
        ('["p"] y = Neg(x, x)', '"p": input 1'),
        ('["p"] a, y = Neg(x)', '"p": output 1'),
        ("y = If(x) <then_branch = a () => (float p) { p = Neg(y) }, else_branch = b () => (float x) {}>", "cycle"),
    ],
)
def test_a_malformed_graph_is_refused(nodes, cause):
    with pytest.raises(ModelError, match=cause):
        ONNXFunction(model(f"g (float[2] x) => (float[2] y) {{ {nodes} }}"))


def test_all_unsupported_nodes_are_reported_together_at_any_depth():
    text = """g (float[2] x, bool p) => (float[2] y) {
        ["first"] a = local.Warp(x)  ["second"] b = Relu <odd = 1> (x)  c = Add(a, b)  d = local.Wrapper(c)
        y = If(p) <then_branch = t () => (float[2] q) { ["fourth"] q = local.Weft(d) },
                   else_branch = e () => (float[2] r) { ["fifth"] r = StringNormalizer(d) }>
    }
    <domain: "local", opset_import: ["" : 18]> Wrapper (u) => (v) { ["third"] v = local.Woof(u) }"""
    with pytest.raises(ModelError, match="5 obstacles") as error:
        ONNXFunction(model(text))
    for words in [
        'Warp node "first"',
        '"second": attribute `odd`',
        'Woof node "third"',
        '"fourth"',
        '"fifth"',
        "outputs=",
    ]:
        assert words in str(error.value)


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda w: w.dims.append(2), "60 bytes.*needs 120"),
        (lambda w: w.ClearField("raw_data"), "0 elements.*needs 15"),
        (lambda w: w.dims.append(-1), "negative"),
        (lambda w: setattr(w, "data_type", TensorProto.STRING), "string"),
    ],
)
def test_weights_that_disagree_with_their_shape_or_type(change, cause):
    file = perceptron()[0]
    change(file.graph.initializer[0])
    with pytest.raises(ModelError, match=f'initializer "w".*{cause}'):
        ONNXFunction(file)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "kind", "FLOAT DOUBLE FLOAT16 BFLOAT16 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BOOL".split()
)
def test_every_element_type_in_both_encodings(kind, raw):
    code, file = getattr(TensorProto, kind), model("g () => (float[3] y) { y = Identity(w) }")
    values = np.array([0, 1, 100 if kind[0] == "U" else -3]).astype(helper.tensor_dtype_to_np_dtype(code))
    file.graph.initializer.append(helper.make_tensor("w", code, [3], values.tobytes() if raw else values, raw))
    assert_array_equal(ONNXFunction(file).run({})["y"], values.astype(float))


@pytest.mark.parametrize("indices", [[1, 4], [[0, 1], [1, 1]]])
def test_sparse_initializers(indices):
    file = model("g () => (float[2, 3] y) { y = Identity(w) }")
    values, places = numpy_helper.from_array(np.float32([5, 7]), "w"), numpy_helper.from_array(np.array(indices))
    file.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    assert_array_equal(ONNXFunction(file).run({})["y"], [[0, 5, 0], [0, 7, 0]])


def with_side_file(folder, location="net.data", **entries):
    """Writes a model whose first weight lies at `location`, and gives its path and that weight's bytes."""
    file = perceptron()[0]
    weight = file.graph.initializer[0]
    content, weight.data_location = weight.raw_data, TensorProto.EXTERNAL
    weight.ClearField("raw_data")
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "net.onnx").write_bytes(file.SerializeToString())
    return folder / "net.onnx", content


def test_side_files_are_found_from_any_folder_and_travel_in_a_pickle(tmp_path, monkeypatch):
    file, exact = perceptron()
    (tmp_path / "a").mkdir()
    onnx.save(file, tmp_path / "a" / "net.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(ONNXFunction("a/net.onnx"))
    with pytest.raises(ModelError, match=r"w\.bin.*path"):
        ONNXFunction((tmp_path / "a" / "net.onnx").read_bytes())
    (tmp_path / "a" / "w.bin").unlink()
    assert_allclose(pickle.loads(pickled)(X), exact(X))
    with pytest.raises(ModelError, match=r'"w\.bin" is missing') as error:
        ONNXFunction("a/net.onnx")
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "entries, content, cause",
    [
        ({}, bytes(59), "too short"),
        ({"offset": 2**64 - 1}, bytes(60), "too short"),
        ({"offset": -1}, bytes(60), "no size"),
        ({"length": 8}, bytes(60), "needs 60"),
        ({}, LFS_POINTER, "LFS"),
    ],
    ids=range(5),
)
def test_a_side_file_that_does_not_hold_the_weight(tmp_path, entries, content, cause):
    path, _ = with_side_file(tmp_path, **entries)
    (tmp_path / "net.data").write_bytes(content)
    with pytest.raises(ModelError, match=cause):
        ONNXFunction(path)


@pytest.mark.parametrize("location", ["../outside.bin", "{root}/outside.bin", "link.bin", "up/outside.bin"])
def test_a_side_file_outside_the_folder_is_refused(tmp_path, location):
    path, content = with_side_file(tmp_path / "models", location.format(root=tmp_path))
    (tmp_path / "outside.bin").write_bytes(content)
    (path.parent / "link.bin").symlink_to(tmp_path / "outside.bin")
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(ModelError, match=r"\.bin.*outside the model's folder"):
        ONNXFunction(path)


def test_a_pipe_is_not_read(tmp_path):
    path, _ = with_side_file(tmp_path)
    os.mkfifo(tmp_path / "net.data")
    with pytest.raises(ModelError, match=r"net\.data.*not a regular file"):
        ONNXFunction(path)
