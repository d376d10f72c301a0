import numpy as np
import pytest
from scipy import stats

from jaxrl import statistics

RNG = np.random.default_rng(0)
SCORES, OTHERS = RNG.exponential(10, 37).round(), RNG.exponential(7, 22).round()


def scipy_interval(samples, statistic):
    found = stats.bootstrap(samples, statistic, method="percentile", n_resamples=20_000, rng=1)
    return pytest.approx(tuple(found.confidence_interval), abs=0.25 * found.standard_error)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 37])
def test_the_interquartile_mean(count):
    scores = SCORES[:count]
    assert statistics.interquartile_mean(scores) == pytest.approx(stats.trim_mean(scores, 0.25))


def test_its_interval():
    expected = scipy_interval((SCORES,), lambda x, axis: stats.trim_mean(x, 0.25, axis))
    assert statistics.estimate(SCORES)[1:] == expected
    assert np.isnan(statistics.estimate([1.0]).low)


def test_a_curves_interval():
    mean, low, high = statistics.mean_with_interval(np.stack([SCORES, np.ones(37)], axis=1))
    assert (low[0], high[0]) == scipy_interval((SCORES,), np.mean)
    assert (mean[1], low[1], high[1]) == pytest.approx((1, 1, 1))


def test_the_probability_of_improvement():
    def mann_whitney(x, y, axis=0):
        return stats.mannwhitneyu(x, y, axis=axis, method="asymptotic").statistic / (37 * 22)

    chance = statistics.probability_of_improvement(SCORES, OTHERS)
    assert chance.value == pytest.approx(mann_whitney(SCORES, OTHERS))
    assert chance[1:] == scipy_interval((SCORES, OTHERS), mann_whitney)
    assert statistics.probability_of_improvement([5, 5], [5, 5, 5]) == pytest.approx((0.5,) * 3)


def test_the_explained_share_follows_from_the_f_statistic():
    groups = np.arange(37) % 3
    scores = SCORES + 9 * groups
    excess = 2 * (stats.f_oneway(*(scores[groups == g] for g in range(3))).statistic - 1)
    assert statistics.explained_share(scores, groups) == pytest.approx(excess / (excess + 37))
