"""A Parameter that Python reads for itself would keep its value while the compiled code's copy varies."""

import numpy as np
import pytest

from fastsim import Connection, Parameter, Simulation, TraceError, callback
from fastsim.blocks import Constant, Function, Scope
from support.studies import watched

STUDIES = [
    lambda sim, scope, k: sim.sensitivity(scope, [1.0], [k]),
    lambda sim, scope, k: sim.gradient(np.sum, scope, [1.0], [k]),
    lambda sim, scope, k: sim.fit(scope, [1.0], [4.0], [k]),
    lambda sim, scope, k: sim.ensemble(scope, [1.0], {k: [1.0, 2.0]}),
]


@pytest.mark.parametrize("study", STUDIES)
def test_a_callback_that_reads_a_varied_parameter_is_refused(study):
    k, other = Parameter(1.0, "k"), Parameter(1.0)
    sim, scope = watched(lambda x, u, t: [other * k * callback(lambda t: float(k), t)], [0.0], dt=0.5)
    with pytest.raises(TraceError, match="callback reads.*'k'"):
        study(sim, scope, k)
    study(sim, scope, other)


@pytest.mark.parametrize("study", STUDIES)
def test_so_is_a_block_that_runs_in_python(study):
    k, scope = Parameter(1.0, "k"), Scope()
    source, product = Constant(k), Function(lambda u: float(str(u)) * k.value)
    sim = Simulation([source, product, scope], [Connection(source, product), Connection(product, scope)])
    with pytest.warns(RuntimeWarning, match="in Python"), pytest.raises(TraceError, match="callback reads.*'k'"):
        study(sim, scope, k)
