"""A zero crossing whose action sets the state of two integrators."""

import numpy as np
from pathsim import Connection, Simulation
from pathsim.blocks import Constant, Integrator, Scope
from pathsim.events import ZeroCrossing
from pathsim.solvers import RKBS32

restitution = 0.8
gravity, velocity, height = Constant(-9.81), Integrator(2.0), Integrator(1.0)
scope = Scope(sampling_period=0.1, labels=["height"])


def floor(t):
    *_, x = height()
    return x


def bounce(t):
    *_, x = height()
    *_, v = velocity()
    height.engine.set(abs(x))
    velocity.engine.set(-restitution * v)


impact = ZeroCrossing(func_evt=floor, func_act=bounce, tolerance=1e-10)
wires = [Connection(gravity, velocity), Connection(velocity, height), Connection(height, scope)]
sim = Simulation([gravity, velocity, height, scope], wires, [impact], dt=0.01, dt_max=0.05, Solver=RKBS32, log=False)
sim.run(3.05)
result = [*scope.read(), np.array(list(impact))]
