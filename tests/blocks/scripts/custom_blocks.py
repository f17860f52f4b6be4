"""Subclasses of Block: with `update`, with `sample` and `reset`, and with an operator."""

import numpy as np
from pathsim import Connection, Simulation
from pathsim.blocks import Integrator, Scope, SinusoidalSource
from pathsim.blocks._block import Block
from pathsim.optim.operator import Operator
from pathsim.solvers import RK4


class Rectifier(Block):
    input_port_labels = {"ac": 0}
    output_port_labels = {"positive": 0, "negative": 1}

    def update(self, t):
        self.outputs["positive"] = max(self.inputs["ac"], 0.0)
        self.outputs["negative"] = min(self.inputs["ac"], 0.0)


class SoftLimit(Block):
    def __init__(self, limit):
        super().__init__()
        self.limit = limit
        self.op_alg = Operator(func=lambda u: self.limit * np.tanh(u / self.limit))


class Peak(Block):
    def __init__(self):
        super().__init__()
        self.peak, self.samples = 0.0, 0

    def __len__(self):
        return 0

    def sample(self, t, dt):
        self.peak, self.samples = max(self.peak, self.inputs[0]), self.samples + 1

    def reset(self):
        super().reset()
        self.peak, self.samples = 0.0, 0


mains, rectifier, limit = SinusoidalSource(1.0, 3.0), Rectifier(), SoftLimit(2.0)
charge, peak, scope = Integrator(), Peak(), Scope()
wires = [
    Connection(mains, rectifier["ac"]),
    Connection(rectifier["positive"], limit),
    Connection(limit, charge, peak),
    Connection(charge, scope[0]),
    Connection(rectifier["negative"], scope[1]),
]
sim = Simulation([mains, rectifier, limit, charge, peak, scope], wires, dt=1 / 32, Solver=RK4, log=False)
sim.run(1)
limit.limit = 1.0
sim.run(2, reset=True)
result = [*scope.read(), peak.peak, peak.samples]
