"""Nested subsystems, with parameters assigned between runs."""

from pathsim import Connection, Interface, Simulation, Subsystem
from pathsim.blocks import PID, PT1, Adder, Amplifier, Constant, Scope
from pathsim.solvers import RK4


def loop(controller, plant):
    edge, error = Interface(), Adder("+-")
    wires = [
        Connection(edge, error[0]),
        Connection(error, controller),
        Connection(controller, plant),
        Connection(plant, error[1], edge),
    ]
    return Subsystem([edge, error, controller, plant], wires)


gain, pid, lag = Amplifier(4.0), PID(1.0, 2.0, 0.05, f_max=20), PT1(1.0, 0.5)
target, outer, scope = Constant(1.0), loop(pid, loop(gain, lag)), Scope()
sim = Simulation(
    [target, outer, scope], [Connection(target, outer), Connection(outer, scope)], dt=1 / 64, Solver=RK4, log=False
)
sim.run(1)
target.value, gain.gain, pid.Kp = -1.0, 2.0, 0.5
sim.run(1)
lag.set(K=2.0, T=1.0)
sim.run(1)
result = [*scope.read(), lag.A, pid.D]
