"""Short ways to build and read simulations."""

from fastsim import Connection, Simulation
from fastsim.blocks import ODE, Scope
from fastsim.solvers import RKDP54

TIGHT = {"tolerance_lte_rel": 1e-10, "tolerance_lte_abs": 1e-12}


def chain(*blocks, events=(), **options):
    """Port 0 of each block feeds the next, and the last feeds a Scope."""
    scope = Scope()
    wires = [Connection(a, b) for a, b in zip(blocks, (*blocks[1:], scope), strict=True)]
    return Simulation([*blocks, scope], wires, list(events), **{"log": False} | options), scope


def accurate(*blocks, events=(), Solver=RKDP54, **options):
    return chain(*blocks, events=events, Solver=Solver, **TIGHT | options)


def ramp(start=0.0):
    """A state that equals the time."""
    return ODE(lambda x, u, t: 1.0, start)


def last(scope, channel=0):
    return scope.read()[1][channel, -1]
