"""A condition that stops the run, parts added and removed afterwards, and single steps."""

from pathsim import Connection, Simulation
from pathsim.blocks import Amplifier, Constant, Integrator, Scope
from pathsim.events import Condition, Schedule
from pathsim.solvers import RK4

inflow, level, scope = Constant(2.0), Integrator(), Scope()
filling = Connection(inflow, level)
sim = Simulation([inflow, level, scope], [filling, Connection(level, scope)], dt=0.125, Solver=RK4, log=False)
sim.add_event(Condition(lambda t: t >= 1.5 and level.outputs[0] > 2.9, lambda t: sim.stop(), tolerance=1e-9))
sim.run(10)
stopped_at = sim.time

leak = Amplifier(-0.5)
sim.remove_connection(filling)
sim.add_block(leak)
sim.add_connection(Connection(level, leak))
sim.add_connection(Connection(leak, level))
sim.add_event(Schedule(t_start=2.0, t_period=0.5, func_act=lambda t: setattr(leak, "gain", 2 * leak.gain)))
sim.run(1.25)
for _ in range(2):
    sim.timestep(0.0625)
result = [stopped_at, sim.time, level.state, leak.gain, scope.read()[1].max()]
