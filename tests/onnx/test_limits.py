"""Small files that ask for too much, and mutated ones."""

import contextlib
import random
import warnings

import numpy as np
import pytest

from fastsim import ModelError, SimulationError
from fastsim.blocks import ONNXFunction
from onnx import helper
from support.onnx_text import model, perceptron, weights


def field(number, payload):
    """A protocol buffer field, for files that the onnx package would not write."""
    length, prefix = len(payload), bytearray([number << 3 | 2])
    while length > 127:
        prefix.append(length & 127 | 128)
        length >>= 7
    return bytes([*prefix, length]) + payload


def functions(count, calls):
    """Each function calls the next `calls` times."""
    text = "g (float[1] x) => (float[1] y) { y = local.F0(x) }"
    for level in range(count):
        callee = f"local.F{level + 1}" if level + 1 < count else "Neg"
        body = " ".join(f"v{step + 1} = {callee}(v{step})" for step in range(calls))
        text += f'<domain: "local", opset_import: ["" : 18, "local" : 1]> F{level} (v0) => (v{calls}) {{ {body} }}'
    return model(text)


def nested_branches(depth):
    inner = "y0 = Neg(x)"
    for level in range(depth):
        inner = f"""y{level + 1} = If(p) <then_branch = a () => (float[1] y{level}) {{ {inner} }},
            else_branch = b () => (float[1] e) {{ e = Abs(x) }}>"""
    return model(f"g (float[1] x, bool p) => (float[1] y{depth}) {{ {inner} }}")


def test_a_tensor_past_the_limit():
    with pytest.raises(ModelError, match=r'limit of 268435456 elements.*Expand node "wide"'):
        ONNXFunction(model('g (float[1] x) => (float[A] y) { ["wide"] y = Expand(x, s) }', s=[2**29]))
    with pytest.raises(ModelError, match="limit"):
        ONNXFunction(model("g (float[99999999999, 99999999999] x) => (float[A] y) { y = Neg(x) }"))
    file = perceptron()[0]
    file.graph.initializer[0].dims[0] = 2**62
    with pytest.raises(ModelError, match='limit.*initializer "w"'):
        ONNXFunction(file)


def test_padding_is_measured_before_its_indices_are_built():
    file = model('g (float[3, 5] x) => (float[] y) { y = Pad <mode = "reflect"> (x, pads) }', pads=[2**22, 2**22, 0, 0])
    with pytest.raises(ModelError, match=r"\[4194307, 4194309\] passes the limit"):
        ONNXFunction(file)


def test_memory_past_the_limit():
    chain = " ".join(f"v{step + 1} = Sin(v{step})" for step in range(20))
    with pytest.raises(ModelError, match="limit.*bytes of memory"):
        ONNXFunction(model(f"g (float[1] x) => (float[A] v20) {{ v0 = Expand(x, s) {chain} }}", s=[2**27]))


def test_nodes_past_the_limit():
    with pytest.raises(ModelError, match="limit of 250000 nodes"):
        ONNXFunction(b"\x08\x0a" + field(7, field(1, b"") * 250_001))
    with pytest.raises(ModelError, match="limit of 250000 nodes"):
        ONNXFunction(functions(40, 2))


def test_nesting_up_to_the_limits_and_past_them():
    assert ONNXFunction(nested_branches(30)).jacobian(2.0, True) == -1
    assert ONNXFunction(functions(64, 1))(2.0) == -2
    with pytest.raises(ModelError, match="limit of 64 levels"):
        ONNXFunction(functions(5000, 1))
    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    with pytest.raises(ModelError, match="limit of 30 levels"):
        ONNXFunction(b"\x08\x0a" + field(7, graph))


def test_nested_loops_round_an_unknown_operator_are_not_tried_in_every_combination():
    inner = "y0 = local.Unknown(v)"
    for level in range(25):
        body = f"b (int64 i, bool c, float[1] v) => (bool c, float[1] y{level}) {{ {inner} }}"
        inner = f'y{level + 1} = Loop(three, "", x) <body = {body}>'
    with pytest.raises(ModelError, match="Unknown") as error:
        ONNXFunction(model(f"g (float[1] x) => (float[1] y25) {{ {inner} }}", three=3))
    assert "limit" not in str(error.value)


def test_recursive_functions():
    file = functions(3, 1)
    last = file.functions[2].node[0]
    last.domain, last.op_type = "local", "F1"
    with pytest.raises(ModelError, match="F1.*recursive"):
        ONNXFunction(file)


def test_a_long_chain_in_reverse_order_needs_no_stack():
    file = model("g (float[1] v0) => (float[1] v20001) {}")
    file.graph.node.extend(helper.make_node("Neg", [f"v{step}"], [f"v{step + 1}"]) for step in range(20000, -1, -1))
    assert ONNXFunction(file)(2.0) == -2


def subjects():
    loops = """g (float[2] x, int64 n) => (float[] y, float[] z) {
        none = SequenceEmpty()
        v, list, rows = Loop(n, yes, x, none) <body = b (int64 i, bool c, float[2] u, seq(float[2]) old)
            => (bool c, float[2] next, seq(float[2]) new, float[2] next) {
            next = If(c) <then_branch = t () => (float[2] p) { p = local.F <k = 0.5> (u) },
                          else_branch = e () => (float[2] x) {}>
            new = SequenceInsert(old, next)
        }>
        t = ConcatFromSequence <axis = 0> (list)  y = ReduceMean(t, first)  s = Slice(rows, first, last)
        w, z = Scan(v, s) <num_scan_inputs = 1,
            body = b (float[2] a, float[2] r) => (float[2] o, float[2] o) { o = Add(a, r) }>
    }
    <domain: "local", opset_import: ["" : 18]> F <k> (a) => (b) { b = LeakyRelu <alpha: float = @k> (a) }"""
    windows = """g (float[1, 1, 4, 4] x) => (float[] y) {
        c = Conv <pads = [1, 1, 1, 1], strides = [1, 2]> (x, k)  p = MaxPool <kernel_shape = [2, 2]> (c)
        r = Reshape(p, shape)  t = Transpose <perm = [1, 0]> (r)  e = Gather <axis = 1> (t, at)  y = Softmax(e)
    }"""
    return [
        perceptron()[0],
        model(loops, yes=True, first=[0], last=[-1]),
        model(windows, k=weights(2, 1, 2, 2), shape=[2, -1], at=[1, 0]),
    ]


@pytest.mark.parametrize("subject", range(3))
def test_mutated_models_load_or_are_refused(subject):
    whole, rng, loaded = subjects()[subject].SerializeToString(), random.Random(subject), 0
    ONNXFunction(whole)
    for _ in range(700):
        content = bytearray(whole)
        for _ in range(rng.choice([1, 1, 2, 4])):
            content[rng.randrange(len(content))] = rng.choice(
                [0, 1, 2, 3, 127, 255, rng.choice(whole), rng.randrange(256)]
            )
        with contextlib.suppress(ModelError, SimulationError), warnings.catch_warnings(action="ignore"):
            network = ONNXFunction(content, max_length=8)._network
            loaded += 1
            if loaded % 8 == 0 and sum(network.sizes) + sum(output.size for output in network.outputs) < 1000:
                shaped = zip(network.inputs, network.shapes, strict=True)
                network.run({each.name: np.ones(shape) for each, shape in shaped}, lambda _: [])
    assert loaded > 30
