"""The plant of the examples: a pendulum whose motor is too weak to lift it in one swing.

The state is the angle from upright and its rate. `train_policy.py` wrote the policy.
"""

from pathlib import Path
from typing import Any

import numpy as np

POLICY = Path(__file__).with_name("pendulum_policy.onnx")
SAMPLE_TIME = 0.02
HANGING = (np.pi, 0.0)

GRAVITY = 9.81
MAX_TORQUE = 4.0


def rate(x: Any, command: Any, mass: Any = 1.0, length: Any = 1.0, damping: Any = 0.1) -> Any:
    """The rate of the state, for a command between -1 and 1."""
    angle, speed = x
    torque = MAX_TORQUE * command + mass * GRAVITY * length * np.sin(angle) - damping * speed
    return np.array([speed, torque / (mass * length**2)])


def observe(angle: Any, speed: Any) -> Any:
    """The policy's inputs."""
    return np.array([np.cos(angle), np.sin(angle), speed / 4])


def tilt(angle: Any) -> Any:
    """The distance from upright in degrees, whatever the number of turns."""
    return np.degrees(np.abs((angle + np.pi) % (2 * np.pi) - np.pi))
