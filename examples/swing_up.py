"""A trained policy swings a pendulum up and balances it. The whole loop runs as native code."""

import time
from pathlib import Path

import matplotlib.pyplot as plt

from fastsim import Connection, Simulation
from fastsim.blocks import ODE, Function, ONNXFunction, Scope
from fastsim.solvers import RKDP54
from pendulum import HANGING, POLICY, SAMPLE_TIME, observe, rate, tilt

DURATION = 8.0
PLOT = Path("out/swing_up.png")


def main() -> None:
    plant = ODE(lambda x, u, t: rate(x, u[0]), initial_value=HANGING)
    sensor = Function(observe)
    policy = ONNXFunction(POLICY, sample_time=SAMPLE_TIME)
    scope = Scope(labels=["angle from upright (rad)", "speed (rad/s)", "motor command"])
    sim = Simulation(
        blocks=[plant, sensor, policy, scope],
        connections=[
            Connection(plant[:2], sensor[:2], scope[:2]),
            Connection(sensor[:3], policy[:3]),
            Connection(policy, plant, scope[2]),
        ],
        Solver=RKDP54,
        log=False,
    )
    began = time.perf_counter()
    sim.run(DURATION)
    seconds = time.perf_counter() - began

    times, (angle, _, _) = scope.read()
    print(f"Simulated {DURATION:g} s in {1e3 * seconds:.1f} ms, compiling included.")
    print(f"The pendulum was last more than 5 degrees from upright at t = {times[tilt(angle) > 5][-1]:.2f} s,")
    print(f"and ends {tilt(angle[-1]):.2f} degrees from it.\n\n{sim.report()}\n")

    figure, _ = scope.plot()
    PLOT.parent.mkdir(exist_ok=True)
    figure.savefig(PLOT, dpi=120)
    plt.close(figure)
    print(f"Saved the plot as {PLOT}.")


if __name__ == "__main__":
    main()
