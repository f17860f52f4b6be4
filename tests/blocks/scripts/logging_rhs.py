"""A right-hand side that writes to an outside object, and a subclass of ODE with a method as its callable."""

import numpy as np
from pathsim import Connection, Simulation, StopSimulation
from pathsim.blocks import ODE, Scope
from pathsim.events import Schedule
from pathsim.solvers import RK4

telemetry = {}


class Rocket(ODE):
    def __init__(self, thrust, burn):
        self.thrust, self.burn = thrust, burn
        super().__init__(func=self.motion, initial_value=np.array([0.0, 0.0, 2.0]))

    def motion(self, x, u, t):
        height, speed, mass = x
        thrust = self.thrust if mass > 1 else 0.0
        telemetry["burning"] = bool(thrust)
        return np.array([speed, thrust / mass - 9.81, -self.burn if thrust else 0.0])


def watch(t):
    if rocket.outputs[1] < 0:
        raise StopSimulation("past the top")


rocket, scope = Rocket(60.0, 0.9), Scope()
events = [Schedule(t_period=0.25, func_act=watch)]
sim = Simulation([rocket, scope], [Connection(rocket[:3], scope[:3])], events, dt=1 / 16, Solver=RK4, log=False)
sim.run(20)
result = [rocket.state, scope.read()[1][:, :60], telemetry["burning"]]
