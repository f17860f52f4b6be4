"""State in a dict and in an object, changed by actions and read by right-hand sides."""

from pathsim import Connection, Simulation
from pathsim.blocks import ODE, Function, Scope, Source
from pathsim.events import ScheduleList, ZeroCrossingUp
from pathsim.solvers import RKDP54


class Gearbox:
    ratios = [3.0, 2.0, 1.3, 1.0]

    def __init__(self):
        self.gear, self.log = 0, []

    def shift(self, t):
        if self.gear < 3:
            self.gear += 1
            self.log.append(t)


box, road = Gearbox(), {"slope": 0.0}
pedal = Source(lambda t: min(1.0, 0.5 + t))
engine = Function(lambda pedal: 2 * pedal * box.ratios[box.gear])
car = ODE(lambda v, u, t: u - 0.01 * v * abs(v) - road["slope"], 0.0)
scope = Scope(sampling_period=0.5)
events = [
    ZeroCrossingUp(lambda t: car.outputs[0] * box.ratios[box.gear] - 12, box.shift, tolerance=1e-9),
    ScheduleList([2.25, 4.25], lambda t: road.update(slope=road["slope"] + 0.4)),
]
wires = [Connection(pedal, engine), Connection(engine, car, scope[1]), Connection(car, scope[0])]
tolerances = {"tolerance_lte_abs": 1e-11, "tolerance_lte_rel": 1e-10}
sim = Simulation([pedal, engine, car, scope], wires, events, Solver=RKDP54, log=False, **tolerances)
sim.run(6.1)
result = [*scope.read(), box.log, box.gear]
