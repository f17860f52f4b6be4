"""Runs from the initial state that read one Scope at given times: what derivatives, fits and ensembles share."""

from .derivatives import gradient, sensitivity
from .ensembles import Ensemble, ensemble
from .fitting import fit
from .study import Study

__all__ = ["Ensemble", "Study", "ensemble", "fit", "gradient", "sensitivity"]
