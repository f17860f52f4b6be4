"""Runs from the initial state that read one Scope at given times: what derivatives, fits and ensembles share."""

from .derivatives import gradient, sensitivity
from .study import Study

__all__ = ["Study", "gradient", "sensitivity"]
