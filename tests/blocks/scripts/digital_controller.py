"""A subclass of Wrapper that keeps its state in attributes."""

from pathsim import Connection, Simulation
from pathsim.blocks import PT2, Adder, Scope, StepSource, Wrapper
from pathsim.solvers import RK4


class DigitalPI(Wrapper):
    def __init__(self, T, kp, ki):
        super().__init__(T=T)
        self.kp, self.ki, self.total, self.calls = kp, ki, 0.0, 0

    def func(self, error):
        self.calls += 1
        self.total += self.T * error
        return min(3.0, self.kp * error + self.ki * self.total)


target, error, plant = StepSource(2.0, tau=0.25), Adder("+-"), PT2(K=1.0, T=0.4, d=0.7)
controller, scope = DigitalPI(0.125, kp=1.5, ki=2.0), Scope()
wires = [
    Connection(target, error[0]),
    Connection(plant, error[1], scope[0]),
    Connection(error, controller),
    Connection(controller, plant, scope[1]),
]
sim = Simulation([target, error, controller, plant, scope], wires, dt=1 / 32, Solver=RK4, log=False)
sim.run(4)
result = [*scope.read(), controller.calls, controller.total]
