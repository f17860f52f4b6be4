"""Two modes whose events switch each other, a Switch and an integrator on and off."""

import numpy as np
from pathsim import Connection, Simulation
from pathsim.blocks import Constant, Function, Integrator, Scope, Switch
from pathsim.events import ZeroCrossing
from pathsim.solvers import RKCK54

belt, static, kinetic, stiffness = 0.5, 1.5, 1.0, 4.0
position, velocity, belt_speed = Integrator(0.0), Integrator(belt), Constant(belt)
force, mode = Function(lambda x: kinetic - stiffness * x), Switch(0)
scope = Scope(sampling_period=0.2)


def slip(t):
    mode.select(1)
    velocity.on()
    velocity.engine.set(belt - 1e-6)
    breaks_loose.off()
    catches_up.on()


def stick(t):
    mode.select(0)
    velocity.off()
    catches_up.off()
    breaks_loose.on()


breaks_loose = ZeroCrossing(lambda t: stiffness * position.engine.get() - static, slip, tolerance=1e-9)
catches_up = ZeroCrossing(lambda t: velocity.engine.get() - belt, stick, tolerance=1e-9)
wires = [
    Connection(belt_speed, mode[0]),
    Connection(velocity, mode[1]),
    Connection(mode, position, scope[1]),
    Connection(position, force, scope[0]),
    Connection(force, velocity),
]
sim = Simulation(
    [position, velocity, belt_speed, force, mode, scope],
    wires,
    [breaks_loose, catches_up],
    dt_max=0.1,
    Solver=RKCK54,
    tolerance_lte_rel=1e-10,
    tolerance_lte_abs=1e-11,
    log=False,
)
stick(0)
sim.run(7.1)
result = [*scope.read(), np.array(list(breaks_loose)), np.array(list(catches_up))]
