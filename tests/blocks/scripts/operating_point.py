"""A steady state, the linear model there, and runs of the linearised and the full diagram."""

import numpy as np
from pathsim import Connection, Simulation
from pathsim.blocks import ODE, Adder, Constant, Pow, Scope
from pathsim.solvers import RK4

feed, mixer, loss, scope = Constant(2.0), Adder("+-"), Pow(2), Scope()
tanks = ODE(lambda x, u, t: np.array([u[0] - x[0], x[0] - 2 * x[1]]), [1.0, 1.0])
wires = [
    Connection(feed, mixer[0]),
    Connection(loss, mixer[1]),
    Connection(mixer, tanks),
    Connection(tanks[1], loss, scope),
]
sim = Simulation([feed, mixer, loss, tanks, scope], wires, dt=1 / 16, Solver=RK4, log=False)
sim.steadystate()
rest = tanks.state.copy()
model = sim.to_statespace([mixer[0]], [tanks[:2], loss[0]])
sim.linearize()
feed.value = 5.0
sim.run(1)
sim.delinearize()
sim.run(1)
result = [rest, model.A, model.B, model.C, model.D, *scope.read()]
