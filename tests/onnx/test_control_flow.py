"""If, Loop and Scan, against onnxruntime, the specification and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastsim import ModelError, SimulationError
from fastsim.blocks import ONNXFunction
from support.onnx_text import assert_jacobian, assert_like_onnxruntime, assert_same, ir, model, weights

X = np.array([0.5, -0.25])


def halving(trips, go, **initializers):
    """Halves `x` while its sum is above 0.1. `trips` and `go` name the Loop's first inputs."""
    text = f"""g (float[2] x, int64 n, bool start) => (float[2] last, float[T, 2] rows) {{
        ["halve"] last, rows = Loop({trips}, {go}, x) <body = b (int64 i, bool c, float[2] v)
            => (bool more, float[2] next, float[2] row) {{
            next = Mul(v, half)  total = ReduceSum <keepdims = 0> (next)  more = Greater(total, small)
            k = Cast <to = 1> (i)  row = Add(next, k)
        }}>
    }}"""
    return model(text, half=0.5, small=0.1, **initializers)


def test_a_constant_condition_imports_only_its_branch():
    text = """g (float[N, 1] x) => (float[N] y) {
        outer = local.Unknown(x)  s = Shape <start = 1> (x)  narrow = Equal(s, one)
        y = If(narrow) <then_branch = a () => (float[N] p) { p = Squeeze(x, one) },
                        else_branch = b () => (float[N, 1] q) { q = local.Unknown(outer) }>
    }"""
    assert ONNXFunction(model(text, one=[1])).run({"x": [[2.0]]})["y"].shape == (1,)


def test_nested_branches_see_outer_names_and_their_own_initializers():
    text = """g (float[2] x, bool p, bool q) => (float[2] y) {
        s = Sin(x)
        y = If(p) <then_branch = a () => (float[2] t) <float[2] w = {2, 3}> {
            u = Mul(s, w)
            t = If(q) <then_branch = c () => (float[2] r) { r = Mul(u, x) },
                       else_branch = d () => (float[2] r) { r = Add(w, s) }>
        }, else_branch = b () => (float[2] e) <float[2] w = {5, 7}> { e = Div(x, w) }>
    }"""
    cases = [{"x": X, "p": p, "q": q} for p in (True, False) for q in (True, False)]
    assert_like_onnxruntime(model(text), *cases)
    assert_jacobian(model(text), X, True, True)


def test_branches_of_different_shapes_name_the_node_unless_that_output_is_unused():
    text = """g (float[2] x, bool p) => (float[A] y, float[2] z) {
        ["choose"] y, z = If(p) <
            then_branch = a () => (float[4] t, float[2] u) { t = Concat <axis = 0> (x, x) u = Neg(x) },
            else_branch = b () => (float[2] e, float[2] f) { e = Neg(x) f = Abs(x) }>
    }"""
    with pytest.raises(ModelError, match=r'If node "choose".*different shapes.*\[4\].*\[2\]'):
        ONNXFunction(model(text))
    assert_allclose(ONNXFunction(model(text), outputs=["z"])(X, False), abs(X))


def test_a_run_time_branch_that_cannot_load_suggests_fixing_the_condition():
    text = """g (float[2] x, bool p) => (float[2] y) {
        ["choose"] y = If(p) <then_branch = a () => (float[2] t) { t = Neg(x) },
                              else_branch = b () => (float[2] e) { e = local.Unknown(x) }>
    }"""
    with pytest.raises(ModelError, match=r'(?s)Unknown.*"choose".*constants='):
        ONNXFunction(model(text))
    assert_allclose(ONNXFunction(model(text), constants={"p": True})(X), -X)


@pytest.mark.parametrize("trips", ['""', "n", "three", "many", "endless"])
@pytest.mark.parametrize("go", ["start", "yes"])
def test_while_loops_in_every_form(trips, go):
    file = halving(trips, go, three=3, many=5000, endless=2**63 - 1, yes=True)
    starts = [(X, 9, True), (40 * X, 2, True), (40 * X, 50, True), (X, 0, True), (X, -1, True), (X, 4, False)]
    assert_like_onnxruntime(file, *({"x": x, "n": n, "start": start} for x, n, start in starts))
    assert_jacobian(file, 40 * X, 4, True, outputs=["last"])


@pytest.mark.parametrize("count", [0, 3, 2000])
def test_without_a_condition_input_the_bodys_condition_is_ignored(count):
    got = ONNXFunction(halving("count", '""', count=count)).run({"x": X, "n": 0, "start": True})
    steps = np.arange(count)[:, None]
    assert_same(got, {"last": X * 0.5**count, "rows": X * 0.5 ** (steps + 1) + steps}, 1e-14)


def test_run_time_bounds_name_the_node_and_the_option():
    feeds = {"x": [1e6, 0], "n": 100, "start": True}
    for option in ["max_length", "max_iterations"]:
        for mode in ["fused", "host"]:
            with pytest.raises(SimulationError, match=f'Loop node "halve".*{option}=23'):
                ONNXFunction(halving("n", "start"), control_flow=mode, **{option: 23}).run(feeds)
        assert len(ONNXFunction(halving("n", "start"), **{option: 24}).run(feeds)["rows"]) == 24


def test_a_loop_with_neither_count_nor_condition_is_stopped():
    with pytest.raises(SimulationError, match="max_iterations"):
        ONNXFunction(halving('""', '""'), outputs=["last"], max_iterations=1000)(X, 0, True)


def counted(bound):
    """A recurrent layer as Keras writes it: weights, a counter and its bound are all carried."""
    text = """g (float[2] x) => (float[T, 2] rows) {
        k, h, w2, b2, rows = Loop("", yes, zero, x, w, bound) <body = b
            (int64 i, bool c, int64 j, float[2] v, float[2, 2] m, int64 end)
            => (bool more, int64 j1, float[2] next, float[2, 2] m1, int64 end1, float[2] row) {
            j1 = Add(j, one)  a = Cast <to = 1> (j1)  z = Cast <to = 1> (end)  more = Less(a, z)
            p = MatMul(v, m)  next = Sin(p)  row = Identity(next)  m1 = Identity(m)  end1 = Identity(end)
        }>
    }"""
    return model(text, yes=True, zero=0, one=1, bound=bound, w=3 * weights(2, 2))


@pytest.mark.parametrize("bound, is_unrolled", [(4, True), (100, False), (3000, False)])
def test_a_carried_counter_is_a_constant_trip_count(bound, is_unrolled):
    net = ONNXFunction(counted(bound))
    assert net.output_port_labels == {"rows": range(2 * bound)}
    assert ("loop" not in ir(net)) == is_unrolled
    rows = np.vstack([X, net(X).reshape(-1, 2)])
    assert_allclose(rows[1:], np.sin(rows[:-1] @ (3 * weights(2, 2))), atol=1e-14)


def growing(trips, **initializers):
    text = f"""g (float[2] x, int64 n) => (float[K] y) {{
        ["grow"] y = Loop({trips}, yes, x) <body = b (int64 i, bool c, float[K] v) => (bool more, float[K] next) {{
            more = Identity(c)  end = Unsqueeze(i, first)  head = Slice(x, first, end)
            next = Concat <axis = 0> (v, head)
        }}>
    }}"""
    return model(text, yes=True, first=[0], **initializers)


def test_shapes_that_depend_on_the_trip_are_unrolled_up_to_the_limit():
    assert_like_onnxruntime(growing("count", count=5), {"x": X, "n": 0})
    assert ONNXFunction(growing("count", count=1024))(X, 0).size == 2 * 1024 - 1
    with pytest.raises(ModelError, match=r'"grow".*unrolled.*limit of 1024.*Slice'):
        ONNXFunction(growing("count", count=1025))
    with pytest.raises(ModelError, match="constants="):
        ONNXFunction(growing("n"))


def test_an_unrolled_loop_can_still_end_early():
    text = """g (float[4] x) => (float last, float[T] sums) {
        last, sums = Loop(four, yes, zero) <body = b (int64 i, bool c, float v) => (bool more, float next, float row) {
            end = Unsqueeze(i, first)  head = Slice(x, first, end)  row = ReduceSum <keepdims = 0> (head)
            next = Add(v, row)  more = Less(next, bound)
        }>
    }"""
    file = model(text, four=4, yes=True, zero=0.0, first=[0], bound=2.0)
    assert_like_onnxruntime(file, *({"x": np.full(4, x)} for x in [0.1, 1, 5]))


def test_loops_and_branches_nest():
    text = """g (float[2] x, int64 n) => (float[2] y) {
        y = Loop(n, yes, x) <body = outer (int64 i, bool c, float[2] v) => (bool more, float[2] next) {
            more = Identity(c)
            next = Loop(i, yes, v) <body = inner (int64 j, bool d, float[2] u) => (bool again, float[2] w) {
                again = Identity(d)  rest = Mod(j, two)  odd = Cast <to = 9> (rest)
                w = If(odd) <then_branch = a () => (float[2] p) { p = Cos(u) },
                             else_branch = b () => (float[2] q) { q = Add(u, x) }>
            }>
        }>
    }"""
    assert_like_onnxruntime(model(text, yes=True, two=2), *({"x": X, "n": n} for n in [0, 1, 5]))
    assert_jacobian(model(text, yes=True, two=2), X, 5)


def test_a_body_may_repeat_an_output_and_return_its_input():
    text = """g (float[2] x, int64 n) => (float[2] a, float[2] b, float[T, 2] rows) {
        a, b, rows = Loop(n, "", x, x) <body = b (int64 i, bool c, float[2] v, float[2] u)
            => (bool c, float[2] next, float[2] u, float[2] next) { next = Add(v, u) }>
    }"""
    assert_same(ONNXFunction(model(text)).run({"x": X, "n": 2}), {"a": 3 * X, "b": X, "rows": np.array([2 * X, 3 * X])})


@pytest.mark.parametrize("length", [3, 200])
@pytest.mark.parametrize("axis, direction", [(0, 0), (0, 1), (-1, 1), (1, 0)])
def test_scan_with_its_axes_and_directions(length, axis, direction):
    text = f"""g (float[2] s, float[A, B] xs, float[C] ks) => (float[2] last, float[D, E] ys, float[F] zs) {{
        last, ys, zs = Scan(s, xs, ks) <num_scan_inputs = 2, scan_input_axes = [{axis}, 0],
            scan_input_directions = [{direction}, 0], scan_output_axes = [{axis}, 0],
            scan_output_directions = [0, {direction}],
            body = b (float[2] a, float[2] x, float k) => (float[2] next, float[2] y, float z) {{
                t = Mul(a, k)  u = Add(t, x)  next = Tanh(u)  y = Neg(next)  z = ReduceSum <keepdims = 0> (u)
            }}>
    }}"""
    xs, ks = weights(length, 2) if axis == 0 else weights(2, length), weights(length)
    shapes = {"xs": xs.shape, "ks": ks.shape}
    assert_like_onnxruntime(model(text), {"s": X, "xs": xs, "ks": ks}, shapes=shapes)
    assert_jacobian(model(text), X, xs, ks, shapes=shapes)


def test_scan_over_nothing_and_over_unequal_inputs():
    text = """g (float[2] s, float[A, 2] xs, float[B, 2] us) => (float[2] last, float[A, 2] ys) {
        ["sum"] last, ys = Scan(s, xs, us) <num_scan_inputs = 2, body = b (float[2] a, float[2] x, float[2] u)
            => (float[2] next, float[2] y) { next = Sum(a, x, u) y = Identity(next) }>
    }"""
    net, empty = ONNXFunction(model(text)), np.zeros((0, 2))
    assert_same(net.run({"s": X, "xs": empty, "us": empty}), {"last": X, "ys": empty})
    with pytest.raises(ModelError, match=r'"sum".*different lengths'):
        net.run({"s": X, "xs": np.zeros((2, 2)), "us": np.zeros((3, 2))})


def test_scan_has_a_batch_axis_in_opset_8():
    text = """g (float[2, 1] s, float[2, 3, 1] xs) => (float[2, 1] last, float[2, 3, 1] ys) {
        last, ys = Scan("", s, xs) <num_scan_inputs = 1, directions = [1],
            body = b (float[1] a, float[1] x) => (float[1] next, float[1] y) { next = Add(a, x) y = Identity(next) }>
    }"""
    assert_like_onnxruntime(model(text, 8), {"s": weights(2, 1), "xs": weights(2, 3, 1)})
