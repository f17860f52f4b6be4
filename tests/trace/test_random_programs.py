"""Random programs of branches, helpers, views and writes give what plain Python gives."""

import random

import numpy as np
import pytest

import fastsim
from support.tracing import assert_same, plainly


class Writer:
    """Writes functions of two arrays `a` and `b` of one length and a scalar `s`."""

    def __init__(self, seed):
        self.rng, self.helpers = random.Random(seed), 0
        self.n = self.rng.choice([4, 24])

    def pick(self, *options):
        option = self.rng.choice(options)
        fields = {name: self.rng.choice("ab") for name in "pq"} | {name: self.rng.randrange(3) for name in "ij"}
        return option.format(**fields, n=self.n, h=self.rng.randrange(max(self.helpers, 1)))

    def condition(self):
        return self.pick("s > 0", "{p}[{i}] < {q}[{j}] - 0.01", "{p}[{i}] > 0.3", "{p}.sum() > s", "s > 0 and a[0] > 0")

    def statement(self, depth):
        if depth and self.rng.random() < 0.25:
            blocks = ["".join(f"\n  {line}" for line in self.block(depth - 1, 2)) for _ in range(2)]
            return f"if {self.condition()}:{blocks[0]}\nelse:{blocks[1]}"
        if self.helpers and self.rng.random() < 0.35:
            return self.pick("{p}, s = f{h}(a, b, s)", "s = f{h}({p}.copy(), 2 * {q}, s)[1]", "f{h}({p}, {q}, a[{i}])")
        return self.pick(
            *("s = np.sin(s + {p}[{i}])", "{p}[{i}] = s", "{p} = np.cos({q})", "{p} = {q}[::-1]", "{p} *= 0.9"),
            *("{p}[1:] += 0.3 * {q}[:-1]", "{p}[np.argmax({q})] = s / 2", "{p}[{q} > 0.2] = -s", "a, b = b, a"),
            *("{p} = np.arange({n}.0) / {n}", "{p}.reshape(2, -1)[:, {i} // 2] = s", "s = max(s, {p}[{j}])"),
            "s = fastsim.cond(s > 0, lambda: {p}[{i}] if {q}[0] > 0 else s, lambda: -s)",
            "s = fastsim.scan(lambda c, v: (c / 2 + v if v > 0 else c, None), s, {p})[0]",
            "s = fastsim.callback(np.tanh, s + {p}[{i}])",
        )

    def block(self, depth, length):
        return "\n".join(self.statement(depth) for _ in range(length)).splitlines()

    def program(self):
        text = ""
        for self.helpers in range(3):
            lines = [*self.block(2, 3), self.pick("return {p}, s", "return {p} + 1, s")]
            text += f"def f{self.helpers}(a, b, s):\n" + "".join(f"  {line}\n" for line in lines)
        return text + "def run(a, b, s):\n  return f2(a, b, s), a, b\n"


@pytest.mark.parametrize("batch", range(4))
def test_random_programs(batch):
    compared = 0
    for seed in range(8 * batch, 8 * batch + 8):
        writer, names = Writer(seed), {"np": np, "fastsim": fastsim}
        exec(writer.program(), names)
        compiled, rng = fastsim.jit(names["run"]), np.random.default_rng(seed)
        try:
            for _ in range(12):
                args = *rng.normal(size=(2, writer.n)), rng.normal()
                assert_same(compiled(*args), plainly(names["run"], *args), rtol=1e-9)
            compared += 1
        except fastsim.TraceError as error:
            assert "64 paths" in str(error), f"seed {seed}"
    assert compared >= 4
