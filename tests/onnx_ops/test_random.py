"""Random operators: their distributions, and that a seed repeats them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastsim import SimulationError
from fastsim.blocks import ONNXFunction
from support.operators import case

COUNT = 4000
LIKE = np.zeros(COUNT, np.float32)


@pytest.mark.parametrize(
    "subject, distribution",
    [
        (case("RandomUniform", shape=[COUNT], low=-1.0, high=3.0), stats.uniform(-1, 4)),
        (case("RandomUniformLike", LIKE), stats.uniform()),
        (case("RandomNormal", shape=[COUNT], mean=2.0, scale=0.5), stats.norm(2, 0.5)),
        (case("RandomNormalLike", LIKE), stats.norm()),
    ],
)
def test_continuous_draws(subject, distribution):
    net = ONNXFunction(subject.model(), seed=1)
    first, second = (net.run(subject.feeds)["y0"] for _ in range(2))
    assert stats.kstest(first, distribution.cdf).pvalue > 1e-3
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06
    assert_array_equal(subject.run(seed=1)[0], first)


def test_bernoulli_follows_its_input():
    (drawn,) = case("Bernoulli", LIKE + np.float32([[0], [0.3], [1]])).run(seed=2)
    assert_allclose(drawn.mean(axis=1), [0, 0.3, 1], atol=0.025)
    assert set(drawn[0]) == {0} and set(drawn[2]) == {1}


def test_multinomial_takes_unnormalised_log_probabilities():
    logits = np.float32([[-np.inf, 700, 700 + np.log(3), -np.inf], [0, 0, 0, 0]])
    (drawn,) = case("Multinomial", logits, sample_size=COUNT).run(seed=3)
    shares = [np.bincount(row, minlength=4) / COUNT for row in drawn]
    assert_allclose(shares, [[0, 0.25, 0.75, 0], [0.25] * 4], atol=0.025)
    assert set(drawn[0]) == {1, 2}


def test_multinomial_does_not_draw_from_nan():
    with pytest.raises(SimulationError, match="subject.*NaN"):
        case("Multinomial", np.float32([[0, np.nan]])).run()
