import functools
import json
from pathlib import Path

import numpy as np
import pytest

from jaxrl.evaluation import aggregates, statistics

RLIABLE = json.loads((Path(__file__).parents[1] / "data/rliable.json").read_text("utf-8"))
SCORES, OTHERS = (list(np.array(RLIABLE[name])) for name in ("scores", "others"))


@pytest.mark.parametrize("name", aggregates.MEASURES)
def test_a_measure_and_its_bootstrap_agree_with_rliable(name):
    measure, (value, *ends) = aggregates.MEASURES[name], RLIABLE[name]
    assert measure(SCORES) == pytest.approx(value, abs=1e-12)
    assert aggregates.bootstrap_interval(SCORES, measure, 20_000) == pytest.approx(ends, abs=0.005)
    widened = aggregates.estimate(SCORES, measure)
    assert widened.low < ends[0] < ends[1] < widened.high


def test_the_profile_and_the_probability_of_improvement_agree_with_rliable():
    thresholds, (shares, *ends) = np.array(RLIABLE["thresholds"]), RLIABLE["profile"]
    assert aggregates.profile(SCORES, thresholds)[0] == pytest.approx(shares)
    measure = functools.partial(aggregates.shares_above, thresholds=thresholds)
    found = aggregates.bootstrap_interval(SCORES, measure, 10_000)
    assert found == pytest.approx(np.array(ends), abs=0.03)  # one seed in 35
    chance = aggregates.probability_of_improvement(SCORES, OTHERS)
    assert chance.value == pytest.approx(RLIABLE["probability of improvement"])


def test_a_task_weighs_the_same_however_many_seeds_it_has():
    scores = [np.array([0.0, 4]), np.array([1.0, 1, 2, 2, 3, 3])]
    # 0 and 4 each weigh a quarter, so the middle half is the second task.
    assert aggregates.interquartile_mean(scores) == pytest.approx(2)
    scores[0] = np.array([4.0, 8])  # now it is half of the second, and 4: (2 + 3 + 3) / 6 + 4 / 2
    assert aggregates.interquartile_mean(scores) == pytest.approx(10 / 3)
    assert aggregates.mean(scores) == aggregates.median(scores) == 4
    assert aggregates.shares_above(scores, np.array([2, 4])) == pytest.approx([2 / 3, 1 / 4])
    others = [np.array([4.0]), np.array([9.0])]
    assert aggregates.probability_of_improvement(scores, others).value == (3 / 4 + 0) / 2


def test_few_or_equal_seeds_give_no_interval_and_no_certainty():
    assert np.isnan(aggregates.estimate([SCORES[0], SCORES[1][:2]]).low)
    assert np.isnan(aggregates.estimate([np.full(5, 0.1), np.full(5, 0.7)]).low)
    chance = aggregates.probability_of_improvement([np.arange(2.0) + 9] * 2, [np.arange(2.0)] * 2)
    assert chance.value == 1
    assert chance.low == pytest.approx(0.05 ** (1 / 4))  # half the chance of 4 wins in 4 is 2.5%
    assert aggregates.probability_of_improvement(SCORES[:1], OTHERS[:1]) == (
        statistics.probability_of_improvement(SCORES[0], OTHERS[0])
    )


@pytest.mark.slow
@pytest.mark.parametrize("spreads", [[0.1, 0.05, 0.15, 0.02], [0.1, 0.001]])
@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_the_widened_interval_covers_where_the_bootstraps_own_does_not(spreads, seeds):
    rng = np.random.default_rng(0)

    def draw(count):
        """Three seeds in ten fail."""
        noise = rng.normal(size=(len(spreads), count)) - 6 * (
            rng.random((len(spreads), count)) < 0.3
        )
        return list(np.linspace(0.3, 1, len(spreads))[:, None] + np.array(spreads)[:, None] * noise)

    truth, samples = aggregates.interquartile_mean(draw(100_000)), [draw(seeds) for _ in range(200)]
    assert (
        np.mean([low <= truth <= high for _, low, high in map(aggregates.estimate, samples)]) > 0.93
    )
    if seeds == 3:
        plain = (aggregates.bootstrap_interval(x, aggregates.interquartile_mean) for x in samples)
        assert np.mean([low <= truth <= high for low, high in plain]) < 0.85
