"""Events that switch a block off and on."""

from pathsim import Connection, Simulation
from pathsim.blocks import ODE, Constant, Scope
from pathsim.events import ZeroCrossingDown, ZeroCrossingUp
from pathsim.solvers import RKCK54

room = ODE(lambda x, u, t: 0.3 * (12 - x) + u, initial_value=20.0)
heater, scope = Constant(4.0), Scope(sampling_period=0.25)
too_warm = ZeroCrossingUp(lambda t: room.engine.get() - 22, lambda t: heater.off(), tolerance=1e-9)
too_cold = ZeroCrossingDown(lambda t: room.engine.get() - 19, lambda t: heater.on(), tolerance=1e-9)
sim = Simulation(
    [room, heater, scope],
    [Connection(heater, room, scope[1]), Connection(room, scope[0])],
    [too_warm, too_cold],
    Solver=RKCK54,
    tolerance_lte_rel=1e-10,
    log=False,
)
sim.run(12.1)
result = [*scope.read(), list(too_warm), list(too_cold)]
