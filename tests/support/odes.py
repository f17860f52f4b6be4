"""Small simulations of one ODE block, for the tests of solvers and derivatives."""

from fastsim import Connection, Simulation, solvers
from fastsim.blocks import ODE, Scope

METHODS = [solver for name in solvers.__all__ if hasattr(solver := getattr(solvers, name), "n")]


def tolerances(relative, absolute=None):
    return {"tolerance_lte_rel": relative, "tolerance_lte_abs": absolute or relative / 100}


def watched(rate, start, solver, *, events=lambda plant: [], **options):
    """A simulation of `x' = rate(x, u, t)`, its block, and a scope of all its states."""
    plant, scope = ODE(rate, initial_value=start), Scope()
    wires = [Connection(plant[: len(start)], scope[: len(start)])]
    return Simulation([plant, scope], wires, events(plant), Solver=solver, log=False, **options), plant, scope
