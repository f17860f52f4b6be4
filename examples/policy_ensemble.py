"""Runs the swing-up policy on 10,000 pendulums of uncertain mass, length and damping, to find where it fails."""

import time
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from fastsim import Connection, Parameter, Simulation
from fastsim.blocks import ODE, Function, ONNXFunction, Scope
from fastsim.solvers import RK4
from pendulum import HANGING, POLICY, SAMPLE_TIME, observe, rate, tilt

CASES = 10_000
TIMES = np.linspace(0, 12, 241)
UPRIGHT_DEGREES = 10
PLOT = Path("out/policy_ensemble.png")


def plot(masses: Any, lengths: Any, tilts: Any, settled: Any) -> None:
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
    for low, shade in [(5, 0.2), (25, 0.4)]:
        band = np.nanpercentile(tilts, [low, 100 - low], axis=0)
        left.fill_between(TIMES, *band, color="C0", alpha=shade, linewidth=0, label=f"{100 - 2 * low}% of the cases")
    left.plot(TIMES, np.nanmedian(tilts, axis=0), "C0", label="median")
    left.set(xlabel="time (s)", ylabel="tilt from upright (degrees)")
    left.legend()
    never = np.isnan(settled)
    dots = right.scatter(masses[~never], lengths[~never], s=4, c=settled[~never])
    right.scatter(masses[never], lengths[never], s=4, color="C3", label="not balanced")
    right.set(xlabel="mass (kg)", ylabel="length (m)")
    right.legend(markerscale=3, loc="lower left")
    figure.colorbar(dots, label="time to balance (s)")
    PLOT.parent.mkdir(exist_ok=True)
    figure.savefig(PLOT, dpi=120)
    plt.close(figure)


def main() -> None:
    mass, length, damping = Parameter(1.0, "mass"), Parameter(1.0, "length"), Parameter(0.1, "damping")
    plant = ODE(lambda x, u, t: rate(x, u[0], mass, length, damping), initial_value=HANGING)
    sensor, policy, scope = Function(observe), ONNXFunction(POLICY, sample_time=SAMPLE_TIME), Scope()
    wires = [
        Connection(plant[:2], sensor[:2]),
        Connection(sensor[:3], policy[:3]),
        Connection(policy, plant),
        Connection(plant[0], scope),
    ]
    # With fixed steps the cases advance in groups, and each layer of the policy is one matrix product.
    sim = Simulation([plant, sensor, policy, scope], wires, dt=0.01, Solver=RK4)

    rng = np.random.default_rng(0)
    ranges = {mass: (0.6, 1.6), length: (0.6, 1.5), damping: (0.0, 0.3)}
    sweep = {parameter: rng.uniform(low, high, CASES) for parameter, (low, high) in ranges.items()}
    began = time.perf_counter()
    result = sim.ensemble(scope, TIMES, sweep)
    print(f"Simulated {CASES:,} cases of {TIMES[-1]:g} s in {time.perf_counter() - began:.2f} s, compiling included.")

    tilts = tilt(result.values[:, 0])
    last_down = np.where(tilts < UPRIGHT_DEGREES, 0, TIMES).max(axis=1)
    settled = np.where(last_down < TIMES[-1] - 2, last_down, np.nan)
    print(f"{len(result.errors)} simulations failed, and the policy balanced {np.isfinite(settled).mean():.1%}")
    print(f"of the pendulums, half of those within {np.nanmedian(settled):.1f} s.")
    plot(sweep[mass], sweep[length], tilts, settled)
    print(f"Saved the plot as {PLOT}.")


if __name__ == "__main__":
    main()
