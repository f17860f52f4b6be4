"""An algebraic loop, and `if` and `int` on signals and on time."""

import numpy as np
from pathsim import Connection, Simulation
from pathsim.blocks import Adder, Amplifier, Function, Scope, Source

supply = Source(lambda t: 2 * np.sin(2 * np.pi * t) * int(t > 0.2))
drop, resistor, scope = Adder("+-"), Amplifier(50.0), Scope(labels=["supply", "diode"])


@Function
def diode(v):
    if v < 0:
        return 1e-3 * v
    return 1e-3 * (np.exp(v) - 1)


wires = [
    Connection(supply, drop[0], scope[0]),
    Connection(drop, diode, scope[1]),
    Connection(diode, resistor),
    Connection(resistor, drop[1]),
]
sim = Simulation([supply, drop, diode, resistor, scope], wires, dt=1 / 32, log=False)
sim.run(1.5)
result = scope.read()
