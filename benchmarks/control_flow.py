"""What branches, loops and tensor arrays cost."""

from typing import Any

import numpy as np

import fastsim
from fastsim.blocks import ONNXFunction

from .harness import Job, Report, best_times, check
from .problems import Perceptron, onnx_model, runtime


def branch_over_one_network() -> float:
    first, second = (Perceptron.random((16, 256, 256, 8), seed) for seed in range(2))
    text = f"""choice (float[1, 16] x) => (float[1, 8] y) {{
        zero = Constant <value = float {{0}}> ()   peak = ReduceMax <keepdims = 0> (x)   high = Greater(peak, zero)
        y = If(high) <then_branch = a () => (float[1, 8] p) {{ {first.nodes("x", "p")} }},
                      else_branch = b () => (float[1, 8] q) {{ {second.nodes("x", "q")} }}>
    }}"""
    both = ONNXFunction(onnx_model(text, **first.weights("p"), **second.weights("q")))
    one, x = ONNXFunction(first.model()), first.start
    check("If", [both(x), both(-abs(x))], [first(x), second(-abs(x))])
    times = best_times({"both": lambda: both(x), "one": lambda: one(x)})
    return times["both"] / times["one"]


def loop_lead() -> float:
    net = Perceptron.random((8, 32, 32, 8))
    text = f"""repeated (float[1, 8] x) => (float[1, 8] y) {{
        trips = Constant <value = int64 {{1000}}> ()   go = Constant <value = bool {{1}}> ()
        y = Loop(trips, go, x) <body = b (int64 i, bool on, float[1, 8] v) => (bool more, float[1, 8] next) {{
            more = Identity(on)   {net.nodes("v", "next")}
        }}>
    }}"""
    model, x = onnx_model(text, **net.weights("next")), net.start
    ours, theirs, feeds = ONNXFunction(model), runtime(model), {"x": np.float32(x)[None]}
    check("Loop", ours(x), theirs.run(None, feeds), 1e-4)
    times = best_times({"ours": lambda: ours(x), "theirs": lambda: theirs.run(None, feeds)})
    return times["theirs"] / times["ours"]


def filling(trips: int, differentiated: bool) -> Job:
    def geometric_series(x: Any) -> Any:
        def write_next(carry: tuple[Any, Any]) -> tuple[Any, Any]:
            i, array = carry
            return i + 1, array.write(i, x * array.read(i - 1))

        start = (1, fastsim.TensorArray(trips).write(0, x))
        return fastsim.while_loop(lambda carry: carry[0] < trips, write_next, start)[1].stack().sum()

    compiled = (fastsim.grad if differentiated else fastsim.jit)(geometric_series)
    x, powers = np.full(4, 0.99999), np.arange(1, trips + 1)
    want = np.full(4, np.sum(powers * x[0] ** (powers - 1))) if differentiated else 4 * np.sum(x[0] ** powers)
    check("the tensor array", compiled(x), want)
    return lambda: compiled(x)


def run(report: Report) -> None:
    report.table("Control flow")
    report.at_most("`If` over two 256-wide networks, in calls of one", branch_over_one_network(), 1.2)
    report.at_least("1,000-trip `Loop` round an 8-32-32-8 network, lead over onnxruntime", loop_lead(), 5)
    for name, differentiated in (("Filling a tensor array", False), ("Its gradient", True)):
        times = best_times({trips: filling(trips, differentiated) for trips in (1000, 10_000)})
        report.at_most(f"{name}, time for 10,000 trips over 1,000", times[10_000] / times[1000], 12)
