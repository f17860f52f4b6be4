"""Small ONNX models written as text, and onnxruntime's answers for them."""

import numpy as np
import onnxruntime
from numpy.testing import assert_allclose

import onnx
from fastsim.blocks import ONNXFunction
from onnx import numpy_helper


def model(text, opset=18, imports='"local" : 1', **initializers):
    """Python floats among the initializers become float32; arrays keep their type."""
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, {imports}]> {text}')
    for name, value in initializers.items():
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = array.astype(np.float32)
        parsed.graph.initializer.append(numpy_helper.from_array(array, name))
    return parsed


def weights(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32) / 2


def perceptron(inputs=3, hidden=5, outputs=2):
    """A tanh network with a symbolic batch, and the same function in float64."""
    w, b, v = weights(inputs, hidden), weights(hidden), weights(hidden, outputs, seed=1)
    text = f"g (float[N, {inputs}] x) => (float[N, {outputs}] y) {{ z = Gemm(x, w, b) h = Tanh(z) y = MatMul(h, v) }}"
    return model(text, w=w, b=b, v=v), lambda x: np.tanh(np.asarray(x, float) @ w + b) @ v


def reference(file, feeds):
    """`file` is a model or a path."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = file.SerializeToString() if isinstance(file, onnx.ModelProto) else str(file)
    session = onnxruntime.InferenceSession(content, options)
    types = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(float16)": "f2", "tensor(int64)": "i8"}
    typed = {each.name: np.asarray(feeds[each.name], types.get(each.type)) for each in session.get_inputs()}
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, typed), strict=True))


def assert_same(got, want, tolerance=2e-5):
    """Compares arrays, and lists or dicts of them, with their shapes."""
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = list(got.values()), list(want.values())
    if isinstance(want, list):
        for part, wanted in zip(got, want, strict=True):
            assert_same(part, wanted, tolerance)
    else:
        assert got.shape == want.shape
        assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def assert_like_onnxruntime(file, *cases, **options):
    """Each case is a dict of feeds. The host must give what the fused program gives."""
    fused, host = (ONNXFunction(file, control_flow=mode, **options) for mode in ("fused", "host"))
    for feeds in cases:
        assert_same(fused.run(feeds), reference(file, feeds))
        assert_same(host.run(feeds), fused.run(feeds), 1e-13)
    return fused


def assert_jacobian(file, x, *others, **options):
    """Compares the Jacobian by the first input with central differences, in both placements."""
    x, step = np.asarray(x, float).ravel(), 1e-6
    for mode in ("fused", "host"):
        net = ONNXFunction(file, control_flow=mode, **options)
        columns = [np.hstack(net(x + d, *others)) - np.hstack(net(x - d, *others)) for d in step * np.eye(x.size)]
        assert_allclose(net.jacobian(x, *others), np.transpose(columns) / (2 * step), rtol=1e-6, atol=1e-7)


def ir(net):
    return str(net._network.lowering.function)
