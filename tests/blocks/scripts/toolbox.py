"""Blocks as an add-on library writes them, with lesser import paths and deprecated names."""

import numpy as np
from pathsim import Duplex, LoggerManager
from pathsim.blocks import DynamicalSystem, Scope, StateSpace
from pathsim.blocks._block import Block
from pathsim.blocks.math import Math
from pathsim.blocks.sources import Source
from pathsim.connection import Connection
from pathsim.optim.operator import Operator
from pathsim.simulation import Simulation
from pathsim.solvers.rk4 import RK4
from pathsim.utils.mutable import mutable
from pathsim.utils.register import Register

LoggerManager().configure(enabled=False)


@mutable
class Wall(StateSpace):
    def __init__(self, thickness=1.0):
        self.thickness = thickness
        super().__init__(A=-1 / thickness**2, B=1 / thickness**2, C=1.0, D=0.0)


class Room(DynamicalSystem):
    def __init__(self, loss):
        self.loss = loss
        super().__init__(self.balance, lambda x, u, t: x, initial_value=20.0)

    def balance(self, x, u, t):
        return self.loss * (u[0] - x) + u[1]


class Sun(Source):
    def __init__(self, peak):
        super().__init__(func=lambda t: max(0.0, peak * np.sin(t)))


class Cube(Math):
    def __init__(self):
        super().__init__()
        self.op_alg = Operator(lambda u: u**3)


class Meter(Block):
    def __init__(self):
        super().__init__()
        self.inputs = Register(size=2, mapping={"inside": 0, "wall": 1})
        self.outputs = Register(mapping={"difference": 0})

    def update(self, t):
        self.outputs["difference"] = self.inputs["inside"] - self.inputs["wall"]


wall, room, sun, cube, meter, scope = Wall(0.8), Room(0.5), Sun(1.5), Cube(), Meter(), Scope()
wires = [Duplex(room, wall), Connection(sun, cube), Connection(cube, room[1]), Connection(meter["difference"], scope)]
wires += [Connection(room, meter["inside"]), Connection(wall, meter["wall"])]
sim = Simulation([wall, room, sun, cube, meter, scope], wires, dt=1 / 16, Solver=RK4, log=False)
sim.run(1)
wall.thickness, room.loss = 2.0, 1.0
sim.run(1)
sim.timestep_fixed_explicit(1 / 32)
result = [*scope.read(), wall.A]
