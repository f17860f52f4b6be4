"""A successive-approximation register: a subclass of Block with its own schedule and bit operations."""

from pathsim import Connection, Simulation
from pathsim.blocks import Adder, Block, Comparator, SampleHold, Scope, Source
from pathsim.events.schedule import Schedule


class Register(Block):
    def __init__(self, bits, period):
        super().__init__()
        self.bits, self.code, self.position, self.words = bits, 0, 0, []
        self.events = [Schedule(t_start=period / 2, t_period=period, func_act=self.advance)]

    def __len__(self):
        return 0

    def advance(self, t):
        if self.position and self.inputs[0] < 0:
            self.code &= ~(1 << (self.bits - self.position))
        if self.position == self.bits:
            self.words.append(self.code)
            self.code = self.position = 0
        else:
            self.position += 1
            self.code |= 1 << (self.bits - self.position)
        self.outputs[0] = self.code / 2**self.bits


signal, hold, difference = Source(lambda t: 0.11 + 0.19 * t), SampleHold(T=1.0), Adder("+-")
comparator, register, scope = Comparator(), Register(7, 0.125), Scope(sampling_period=0.125)
wires = [
    Connection(signal, hold),
    Connection(hold, difference[0]),
    Connection(register, difference[1], scope),
    Connection(difference, comparator),
    Connection(comparator, register),
]
sim = Simulation([signal, hold, difference, comparator, register, scope], wires, dt=1 / 32, log=False)
sim.run(4)
result = [*scope.read(), register.words]
