"""One stiff diagram continued with several solvers, then run again from the start."""

import numpy as np
from pathsim import Connection, Simulation
from pathsim.blocks import ODE, Scope
from pathsim.solvers import ESDIRK43, RKDP54, RKF78

mu = 20


def van_der_pol(x, u, t):
    return np.array([x[1], mu * (1 - x[0] ** 2) * x[1] - x[0]])


def jacobian(x, u, t):
    return np.array([[0, 1], [-1 - 2 * mu * x[0] * x[1], mu * (1 - x[0] ** 2)]])


plant, scope = ODE(van_der_pol, np.array([2, 0]), jacobian), Scope()
sim = Simulation([plant, scope], [Connection(plant[:2], scope[:2])], dt=1e-3, log=False)
result = []
for solver in [RKDP54, ESDIRK43, RKF78]:
    sim._set_solver(solver, tolerance_lte_abs=1e-10, tolerance_lte_rel=1e-8)
    sim.run(0.5)
    result.append([sim.time, *plant.engine.get()])
mu = 5
sim.run(0.5, reset=True)
result.append([sim.time, *scope.read()[1][:, -1]])
