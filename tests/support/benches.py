"""One block between a source and a Scope."""

from fastsim import Connection, Simulation
from fastsim.blocks import Scope, Source
from fastsim.solvers import RK4, RKDP54

TIGHT = {"Solver": RKDP54, "tolerance_lte_rel": 1e-10, "tolerance_lte_abs": 1e-12}


def bench(block, signal=None, inputs=1, outputs=1, period=None, **options):
    """A simulation and its Scope. `signal` is a block or a function of time."""
    scope = Scope(sampling_period=period)
    blocks, wires = [block, scope], [Connection(block[:outputs], scope[:outputs])]
    if signal is not None:
        source = signal if hasattr(signal, "outputs") else Source(signal)
        blocks.insert(0, source)
        wires.append(Connection(source[:inputs], block[:inputs]))
    return Simulation(blocks, wires, **{"Solver": RK4, "log": False, **options}), scope


def response(block, signal=None, duration=1.0, **options):
    """The times and the outputs of one run, in which no Python callback is needed."""
    sim, scope = bench(block, signal, **options)
    sim.run(duration)
    assert not sim.report().python_callbacks
    return scope.read()
