"""A sampled loop of built-in blocks, a decorated Wrapper and a spectrum."""

import numpy as np
from pathsim import Connection, Simulation
from pathsim.blocks import FIR, Adder, Integrator, Scope, SinusoidalSource, Spectrum, Wrapper
from pathsim.blocks.logic import GreaterThan
from pathsim.blocks.math import Abs
from pathsim.solvers import RK4

period = 1 / 32


@Wrapper.dec(T=period)
def quantiser(x):
    return 1.0 if x > 0 else -1.0


tone, error, integrator = SinusoidalSource(0.5, 0.6, 0.1), Adder("+-"), Integrator(0.01)
average, size, above = FIR(np.ones(8) / 8, T=period, tau=period / 2), Abs(), GreaterThan()
scope, spectrum = Scope(), Spectrum(freq=[0.5, 1.0], labels=["bits"])
wires = [
    Connection(tone, error[0], above["b"]),
    Connection(error, integrator),
    Connection(integrator, quantiser),
    Connection(quantiser, error[1], average, spectrum),
    Connection(average, size, above["a"]),
    Connection(size, scope[0]),
    Connection(above["y"], scope[1]),
]
blocks = [tone, error, integrator, quantiser, average, size, above, scope, spectrum]
sim = Simulation(blocks, wires, dt=period / 2, Solver=RK4, log=False)
sim.run(2)
result = [*scope.read(), *spectrum.read()]
