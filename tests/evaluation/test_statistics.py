import numpy as np
import pytest
from scipy import stats

from jaxrl.evaluation import statistics

RNG = np.random.default_rng(0)
SCORES, OTHERS = RNG.exponential(10, 37).round(), RNG.exponential(7, 22).round()

SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "uniform": lambda rng, size: rng.random(size),
    "skewed": lambda rng, size: -rng.exponential(size=size),
    "heavy tails": lambda rng, size: rng.standard_t(3, size),
    "half at a ceiling": lambda rng, size: np.minimum(rng.normal(size=size), 0),
    "three in ten fail": lambda rng, size: rng.normal(size=size) - 6 * (rng.random(size) < 0.3),
}
SEEDS = [2, 3, 4, 5, 8, 10, 30]


def assert_covers(found, truth):
    """An interval that is withheld misses nothing. The simulation's own error is allowed for."""
    _, low, high = np.transpose(found)
    assert np.mean((low > truth) | (high < truth)) < 0.05 + 2.5 * (0.05 * 0.95 / len(low)) ** 0.5
    assert np.isfinite(low).mean() > 0.7


@pytest.mark.parametrize("shape", SHAPES)
def test_intervals_of_a_mean_and_an_interquartile_mean_cover(shape):
    rng = np.random.default_rng(0)
    everyone = SHAPES[shape](rng, 200_000)
    for seeds in SEEDS:
        scores = SHAPES[shape](rng, (seeds, 8000))
        assert_covers(np.transpose(statistics.mean_with_interval(scores)), everyone.mean())
        found = [statistics.estimate(each) for each in scores.T[:400]]
        assert_covers(found, stats.trim_mean(everyone, 0.25))


@pytest.mark.parametrize("shape", ["normal", "skewed", "three in ten fail"])
@pytest.mark.parametrize(("shift", "spread"), [(0, 1), (0, 5), (1, 0.3)])
def test_intervals_between_two_configurations_cover(shape, shift, spread):
    rng = np.random.default_rng(0)

    def draw(*sizes):
        first, second = (SHAPES[shape](rng, size) for size in sizes)
        return spread * first + shift, second

    mine, theirs = draw(200_000, 200_000)
    for seeds, others in [(2, 2), (3, 3), (5, 5), (2, 10), (10, 10)]:
        pairs = list(zip(*draw((300, seeds), (300, others)), strict=True))
        gaps = [statistics.difference_estimate(*pair) for pair in pairs]
        assert_covers(gaps, mine.mean() - theirs.mean())
        chances = [statistics.probability_of_improvement(*pair) for pair in pairs]
        assert_covers(chances, np.mean(mine > theirs))


def test_a_real_difference_is_still_found():
    pairs = np.random.default_rng(0).normal([[2], [0]], size=(100, 2, 10))
    assert np.mean([statistics.probability_of_improvement(*p).low > 0.5 for p in pairs]) > 0.85
    assert np.mean([statistics.difference_estimate(*p).low > 0 for p in pairs]) > 0.8
    assert statistics.probability_of_improvement(range(5, 10), range(5)).low > 0.5


@pytest.mark.parametrize("count", [1, 2, 5, 6, 9, 17, 64, 500])
def test_intervals_over_episodes_are_exact(count):
    for hits in {0, 1, count // 3, count}:
        exact = stats.binomtest(hits, count).proportion_ci()
        assert statistics.mean_estimate(np.arange(count) < hits)[1:] == pytest.approx(tuple(exact))
    _, low, _ = statistics.median_estimate(np.arange(count))
    if count < 6:
        assert np.isnan(low)
    else:
        assert stats.binom.cdf(low, count, 0.5) <= 0.025 < stats.binom.cdf(low + 1, count, 0.5)


@pytest.mark.parametrize("scores", [[0.1], [0.1] * 3, [500.0] * 10])
def test_equal_scores_give_no_interval(scores):
    for value, *ends in (
        statistics.estimate(scores),
        statistics.mean_estimate(scores),
        statistics.difference_estimate(scores, [0, 0]),
    ):
        assert value == pytest.approx(scores[0])
        assert np.isnan(ends).all()


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 37])
def test_the_interquartile_mean(count):
    scores = SCORES[:count]
    middle = np.sort(scores)[count // 4 : count - count // 4]
    assert statistics.estimate(scores).value == pytest.approx(middle.mean())


def test_the_probability_of_improvement():
    chance = statistics.probability_of_improvement(SCORES, OTHERS)
    assert chance.value == pytest.approx((1 + np.sign(SCORES[:, None] - OTHERS)).mean() / 2)
    tie = statistics.probability_of_improvement([5, 5], [5, 5, 5])
    assert tie.low < 0.05 < tie.value == 0.5 < 0.95 < tie.high


def test_the_explained_share_follows_from_the_f_statistic():
    groups = np.arange(37) % 3
    scores = SCORES + 15 * groups
    excess = 2 * (stats.f_oneway(*(scores[groups == g] for g in range(3))).statistic - 1)
    assert statistics.explained_share(scores, groups) == pytest.approx(excess / (excess + 37))
    assert statistics.explained_share(SCORES, groups) == 0
