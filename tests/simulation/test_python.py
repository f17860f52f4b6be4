"""Callables that cannot be compiled, and subclasses written for PathSim, which is the reference for those."""

import importlib
import math
import traceback
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastsim import Connection, Simulation, SimulationError, StopSimulation
from fastsim.blocks import ODE, Amplifier, Block, Constant, Function, Integrator, Scope, Source, Wrapper
from fastsim.events import Schedule, ScheduleList
from fastsim.optim import DynamicOperator
from fastsim.solvers import RKDP54, Stiff
from support.diagrams import accurate, chain, last, ramp


def opaque(x):
    """The same number, by a way that cannot be traced."""
    return float(repr(float(x)))


def run_warned(sim, duration):
    with pytest.warns(RuntimeWarning, match="in Python") as warned:
        sim.run(duration)
    return warned


@pytest.mark.parametrize("solver", [RKDP54, Stiff])
def test_a_callback_is_integrated_and_warned_of_once(solver):
    plant = ODE(lambda x, u, t: [-opaque(x[0])], 1.0)
    sim, scope = accurate(plant, Solver=solver)
    (warning,) = run_warned(sim, 0.5)
    assert warning.filename == __file__
    sim.add_block(Constant())
    sim.run(0.5)
    assert last(scope) == pytest.approx(1 / math.e, rel=1e-7)
    (callback,) = sim.report().python_callbacks
    assert callback.owner == "ODE (blocks[0])" and "test_python.py" in callback.function


def test_the_width_of_a_callback_is_learned():
    split, grown = Function(lambda u: (opaque(u), 2 * u, 3 * u)), ODE(lambda x, u, t: [opaque(u[0]), 1.0])
    run_warned(chain(Constant(2.0), split, grown)[0], 1)
    assert_allclose([*split.outputs, *grown.state], [2, 4, 6, 2, 1])


def test_a_callback_that_changes_its_width_names_the_block():
    sim, scope = chain(ramp(), Function(lambda u: [1.0] * (1 + (opaque(u) > 0.5))), dt=0.25)
    with pytest.raises(ValueError, match=r"Function \(blocks\[1\]\) returned 2 values"):
        run_warned(sim, 1)
    assert scope.read()[0][-1] == 0.5


def test_a_callback_that_reads_other_blocks_sees_the_stage():
    clock, double = ramp(), Amplifier(2.0)
    area = ODE(lambda x, u, t: opaque(clock.state[0]) + opaque(double.outputs[0]) + opaque(sim.time))
    sim = Simulation([area, clock, double], [Connection(clock, double)], dt=0.25, log=False)
    run_warned(sim, 1)
    assert area.state == pytest.approx(2)


def test_a_callback_may_stop_the_run_but_not_set_a_state():
    clock = ramp()
    sim, _ = chain(clock, Function(lambda u: (sim.stop() if u > 0.6 else None) or u), dt=0.25)
    run_warned(sim, 2)
    assert sim.time == 0.75
    sim, _ = chain(clock, Function(lambda u: clock.engine.set(0.0) or u))
    with pytest.raises(SimulationError, match=r"Function \(blocks\[1\]\) sets a state"):
        run_warned(sim, 1)


def test_what_a_callback_writes_reaches_compiled_code():
    shared = {"seen": 0.0}
    sim, scope = chain(Source(lambda t: shared.update(seen=t) or t), Function(lambda u: shared["seen"]), dt=0.25)
    run_warned(sim, 1)
    assert last(scope) >= 0.75


@pytest.mark.parametrize("convert", [lambda t: t, opaque], ids=["compiled", "python"])
@pytest.mark.filterwarnings("ignore:.*in Python")
def test_an_exception_arrives_with_its_traceback(convert):
    def fragile(x, u, t):
        if convert(t) > 0.6:
            raise KeyError(f"too late at {t}")
        return 1.0

    sim, scope = chain(ODE(fragile), dt=0.25)
    with pytest.raises(KeyError, match="too late at 0.75") as caught:
        sim.run(1)
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "fragile"
    assert list(scope.read()[0]) == [0, 0.25, 0.5]
    assert len(sim.report().python_callbacks) == (convert is opaque)


def test_a_compiled_function_can_raise_stop_simulation():
    def until_full(x, u, t):
        if x[0] > 0.6:
            raise StopSimulation
        return 1.0

    sim, _ = chain(ODE(until_full), dt=0.25)
    sim.run(1)
    assert sim.time == 0.5


def test_an_impure_tick_runs_exactly_once_and_sets_its_width():
    calls = []
    counter = Wrapper(lambda u: calls.append(u) or (len(calls), u), T=0.25)
    sim, scope = accurate(ramp(), counter)
    run_warned(sim, 1)
    assert_allclose([*calls, *counter.outputs, last(scope)], [0, 0.25, 0.5, 0.75, 1, 5, 1, 5])


def test_a_tick_that_returns_too_little_names_the_block():
    short, scope = Wrapper(opaque), Scope()
    with pytest.raises(ValueError, match=r"output 1 of Wrapper \(blocks\[0\]\)"):
        run_warned(Simulation([short, scope], [Connection(short[:2], scope[:2])], log=False), 1)


def test_operators_of_a_subclass_are_compiled():
    class Lag(Block):
        def __init__(self, rate):
            super().__init__()
            self.rate, self.initial_value = rate, 0.0
            self.op_dyn = DynamicOperator(lambda x, u, t: self.rate * (u - x))

    lag = Lag(1.0)
    sim, scope = accurate(Constant(1.0), lag)
    sim.run(1)
    lag.rate = 2.0
    sim.run(1)
    assert last(scope) == pytest.approx(1 - math.exp(-3)) and not sim.report().python_callbacks


@pytest.mark.parametrize("hook", ["step", "solve"])
def test_a_subclass_that_drives_its_engine_is_refused(hook):
    driven = type("Driven", (Integrator,), {hook: lambda self, t, dt: None})
    with pytest.raises(TypeError, match=rf"Driven \(blocks\[0\]\) defines {hook}\(\)"):
        chain(driven())[0].run(1)


def saturation(tool):
    class Saturation(tool.Block):
        def __init__(self):
            super().__init__()
            self.peak = 0.0

        def update(self, t):
            self.outputs[0] = max(-0.5, min(0.5, self.inputs[0]))

        def sample(self, t, dt):
            self.peak = max(self.peak, self.inputs[0] * dt)

    return Saturation(), lambda block: block.peak


def latch(tool):
    class Latch(tool.Block):
        def __init__(self):
            super().__init__()
            self.taken = []
            self.events = [tool.Schedule(t_start=0.125, t_period=0.25, func_act=self.take)]

        def __len__(self):
            return 0

        def take(self, t):
            self.taken.append(self.inputs[0])
            self.outputs[0] = np.mean(self.taken)

        def reset(self):
            super().reset()
            self.taken.clear()

    return Latch(), lambda block: sum(block.taken)


def controller(tool):
    class Controller(tool.Wrapper):
        total = 0.0

        def func(self, error):
            self.total += error * self.T
            return error + self.total

    return Controller(T=0.25), lambda block: block.total


def shifted(tool):
    class Shifted(tool.Amplifier):
        def update(self, t):
            super().update(t)
            self.outputs[0] += t

    return Shifted(2.0), lambda block: block.outputs[0]


def memory(tool):
    class Memory(tool.Block):
        value = 0.0

        def __len__(self):
            return 0

        def update(self, t):
            self.outputs.update_from_array([self.value, t])

        def sample(self, t, dt):
            self.value = self.inputs[0]

    return Memory(), lambda block: block.value


@pytest.mark.parametrize("make", [saturation, latch, controller, shifted, memory])
def test_subclasses_behave_as_on_pathsim(make):
    def closed_loop(package):
        modules = [importlib.import_module(package + name) for name in ["", ".blocks", ".events"]]
        tool = SimpleNamespace(**{name: value for module in modules for name, value in vars(module).items()})
        (block, probe), goal, error = make(tool), tool.Constant(2.0), tool.Adder("+-")
        plant, scope = tool.Integrator(), tool.Scope()
        wire = tool.Connection
        wires = [wire(goal, error[0]), wire(error, block), wire(block, plant, scope[1]), wire(plant, error[1], scope)]
        sim = tool.Simulation([goal, error, block, plant, scope], wires, dt=0.125, log=False)
        sim.run(0.5)
        sim.run(2, reset=True)
        return [*scope.read()[1].ravel(), probe(block)]

    assert_allclose(closed_loop("fastsim"), closed_loop("pathsim"), atol=1e-12)


def test_a_block_works_on_its_own():
    gain = Amplifier(3.0)
    gain.inputs[1] = 2.0
    gain.update(0.0)
    assert list(gain.outputs) == [0, 6] and gain.engine is None
    gain.set(gain=4.0)
    assert gain.gain == 4 and Amplifier.info()["parameters"] == {"gain": {"default": 1.0}}
    with pytest.raises(TypeError, match="gian"):
        gain.set(gian=1.0)


def test_what_only_python_reads_never_causes_a_compilation():
    mode = {"now": "a"}
    flip = Schedule(0, None, 0.1, lambda t: mode.update(now="b" if mode["now"] == "a" else "a"))
    sim, _ = chain(ramp(), events=[flip])
    sim.run(1)
    assert mode["now"] == "b" and sim.report().compilations == 1


def test_a_function_of_something_that_keeps_changing_moves_to_python():
    seen = [0.0]
    sim, scope = chain(ODE(lambda x, u, t: len(seen)), events=[Schedule(1, None, 1, seen.append)], dt=0.5)
    run_warned(sim, 100)
    assert last(scope) == 5050 and sim.report().compilations < 12


def test_a_subclass_may_use_any_private_name():
    class Heater(Block):
        def __init__(self):
            super().__init__()
            self._on, self._rate, self._history, self._start, self._output = False, 2.0, [], 0.0, 0.0
            self.events = [ScheduleList([0.5], self._tick)]

        def _tick(self, t):
            self._on = True

        def update(self, t):
            self.outputs[0] = self._rate * self._on

        def sample(self, t, dt):
            self._history.append(t)

    heater = Heater()
    sim, scope = chain(heater, Integrator(), dt=0.25)
    sim.run(1, reset=True)
    assert last(scope) == 1 and len(heater._history) == 5


@pytest.mark.parametrize("convert", [lambda u: u, opaque], ids=["compiled", "python"])
@pytest.mark.filterwarnings("ignore:.*in Python")
def test_a_held_value_that_is_not_finite_stops_the_run(convert):
    sim, scope = chain(ramp(), Wrapper(lambda u: np.where(convert(u) > 1.5, np.nan, u)), dt=1)
    with pytest.raises(SimulationError, match=r"t = 2, the state of Wrapper \(blocks\[1\]\)"):
        sim.run(5)
    assert list(scope.read()[0]) == [0, 1]
