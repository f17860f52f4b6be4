"""One-node ONNX models, and checks of them against onnxruntime and finite differences."""

import zlib
from dataclasses import dataclass, field, replace

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

from fastsim import ModelError
from fastsim.blocks import ONNXFunction
from onnx import helper, numpy_helper

ML, MICROSOFT = "ai.onnx.ml", "com.microsoft"


class Known:
    """An input that is stored in the model. Python floats become float32."""

    def __init__(self, values, dtype=None):
        array = np.asarray(values, dtype)
        narrow = array.dtype == np.float64 and dtype is None and not isinstance(values, np.ndarray)
        self.array = array.astype(np.float32) if narrow else array


class Draw:
    """Seeded float32 tensors: `draw(2, 3)` is normal, and `draw.between(0, 1, 2, 3)` uniform."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def __call__(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def between(self, low, high, *shape):
        return self.rng.uniform(low, high, shape).astype(np.float32)

    def ints(self, low, high, *shape):
        """From `low` to `high`, both included: an array, or one Python int."""
        drawn = self.rng.integers(low, high + 1, shape)
        return drawn if shape else int(drawn)

    def pick(self, *choices):
        return choices[self.ints(0, len(choices) - 1)]


@dataclass
class Case:
    op: str
    inputs: tuple
    attributes: dict = field(default_factory=dict)
    opset: int = 21
    outputs: int = 1
    domain: str = ""

    @property
    def feeds(self):
        fed = {f"x{slot}": x for slot, x in enumerate(self.inputs) if x is not None and not isinstance(x, Known)}
        return {name: np.asarray(x) for name, x in fed.items()}

    def model(self):
        names = ["" if x is None else f"x{slot}" for slot, x in enumerate(self.inputs)]
        results = [f"y{slot}" for slot in range(self.outputs)]
        node = helper.make_node(self.op, names, results, "subject", domain=self.domain, **self.attributes)
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        stored = [numpy_helper.from_array(x.array, f"x{at}") for at, x in enumerate(self.inputs) if type(x) is Known]
        graph = helper.make_graph([node], "g", inputs, list(map(helper.make_empty_tensor_value_info, results)), stored)
        opsets = [helper.make_opsetid(*entry) for entry in {"": 21, self.domain: self.opset}.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def run(self, **options):
        return list(ONNXFunction(self.model(), **options).run(self.feeds).values())

    def with_inputs(self, *inputs):
        return replace(self, inputs=inputs)


def case(op, *inputs, opset=None, outputs=1, domain="", **attributes):
    """Attributes that are None are left out."""
    given = {name: value for name, value in attributes.items() if value is not None}
    return Case(op, inputs, given, opset or (1 if domain else 21), outputs, domain)


def each(cases):
    """Runs a test once for each case."""
    return pytest.mark.parametrize("subject", cases, ids=[f"{subject.op}-{at}" for at, subject in enumerate(cases)])


def onnxruntime_results(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_results(got, want, tolerance):
    for ours, theirs in zip(got, want, strict=True):
        assert np.shape(ours) == np.shape(theirs)
        theirs = np.asarray(theirs, float)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        assert_allclose(np.asarray(ours, float), theirs, rtol=tolerance, atol=tolerance * scale)


def check_slopes(subject):
    """The Jacobian by each float input against central differences, which float32 inside would spoil."""
    net, args = ONNXFunction(subject.model()), [x.ravel() for x in subject.feeds.values()]
    for wrt, x in enumerate(args):
        if x.dtype.kind == "f" and x.size:
            direction, step = np.random.default_rng(wrt).normal(size=x.size), 1e-7
            ends = [net(*args[:wrt], x + sign * step * direction, *args[wrt + 1 :]) for sign in (1, -1)]
            ahead, behind = (np.hstack(end, dtype=float) if isinstance(end, tuple) else end * 1.0 for end in ends)
            assert_results([net.jacobian(*args, wrt=wrt) @ direction], [(ahead - behind) / (2 * step)], 2e-6)


HOSTILE = {
    int: [0, 1, 2, 3, -1, -2, 7, 2**30 - 1, 2**31, 2**40, 2**63 - 1, -(2**63)],
    float: [0.0, -1.0, 1e-30, 1e30, np.inf, np.nan],
    str: ["", "...", ",->", "é"],
}


def damaged(value, draw):
    """An attribute or an input with a hostile number, another shape or another type."""
    if isinstance(value, list):
        at, kept = draw.ints(0, len(value)), draw.pick(0, 1, 1, 1, 2)
        return value[:at] + [damaged(entry, draw) for entry in value[-1:] * kept] + value[at + 1 :] or value
    if isinstance(value, Known) and value.array.size and draw.ints(0, 2):
        flat = value.array.ravel().tolist()
        at = draw.ints(0, len(flat) - 1)
        flat[at] = damaged(flat[at], draw)
        return Known(np.reshape(flat, value.array.shape).astype(value.array.dtype))
    if isinstance(value, Known):
        return Known(damaged(value.array, draw))
    if isinstance(value, np.ndarray | np.generic):
        shape = [draw.pick(length, length, length, 0, 1, length + 1) for length in value.shape]
        shape = draw.pick(shape, shape, shape, shape[1:], [1, *shape], [])
        return np.ones(shape, draw.pick(*[value.dtype] * 4, np.float32, np.int64, bool))
    return draw.pick(*HOSTILE.get(type(value), [value]))


def damaged_cases(subject, count):
    draw = Draw(zlib.crc32(subject.model().SerializeToString()))
    for _ in range(count):
        parts = dict(enumerate(subject.inputs)) | subject.attributes
        for key in [draw.pick(*parts) for _ in range(draw.ints(1, 2))]:
            parts[key] = damaged(parts[key], draw)
        yield replace(subject, inputs=[parts.pop(slot) for slot in range(len(subject.inputs))], attributes=parts)


def check_damage(subject):
    """Whatever is wrong with a node, it loads or is refused with a reason."""
    for broken in damaged_cases(subject, 6):
        try:
            ONNXFunction(broken.model())
        except ModelError as refusal:
            assert "internal" not in str(refusal), broken


def check(subject, want=None):
    """Values in both precisions against onnxruntime's or those given; then slopes, and damaged copies."""
    want = onnxruntime_results(subject.model(), subject.feeds) if want is None else want
    for precision in ("float64", "model"):
        assert_results(subject.run(precision=precision), want, 2e-5)
    if all(np.isfinite(np.asarray(x, float)).all() for x in [*subject.feeds.values(), *want]):
        check_slopes(subject)
    check_damage(subject)
