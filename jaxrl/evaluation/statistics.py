"""Statistics over seeds and episodes, with 95% intervals that hold for as few as two of them.

The interquartile mean and the probability of improvement follow Agarwal et al. (2021). Their
bootstrap does not, as it covers far too little below ten seeds. SciPy loads each of its parts on
use. Its `stats` takes half a second, so what `eval` and `sweep` print comes from its `special`.
"""

from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

_TAIL = 0.025
_CLEAR_EFFECT = 0.01  # a p-value; strict, since a report tests every setting


class Estimate(NamedTuple):
    """A value and its 95% interval, which is NaN where the scores cannot give one."""

    value: float
    low: float
    high: float


def estimate(scores: ArrayLike) -> Estimate:
    """The interquartile mean, with Tukey and McLaughlin's standard error.

    The scores are winsorised a little beyond the quartiles, as a cluster of failures that fills a
    quarter of all seeds may by chance fill less of these.
    """
    ordered = np.sort(np.asarray(scores, float))
    count = len(ordered)
    clipped = max(count // 4 - int(count**0.5 / 2), 0)
    winsorised = np.clip(ordered, ordered[clipped], ordered[-1 - clipped])
    error = _standard_error(winsorised) * count / (count - 2 * (count // 4))
    mean = ordered[count // 4 : count - count // 4].mean()
    return Estimate(*map(float, _around(mean, error, count - 2 * clipped)))


def mean_estimate(scores: ArrayLike) -> Estimate:
    """Of booleans, it is a proportion."""
    values = np.asarray(scores, float)
    if np.asarray(scores).dtype == bool:
        return Estimate(values.mean(), *proportion_interval(values.mean(), len(values)))
    return Estimate(*map(float, mean_with_interval(values)))


def mean_with_interval(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For [seeds, ...]: the mean at each point, and its interval's ends."""
    return _around(curves.mean(axis=0), _standard_error(curves), len(curves))


def difference_estimate(scores: ArrayLike, others: ArrayLike) -> Estimate:
    """Between two means. Each keeps its own critical value (Banerjee 1961).

    Welch's degrees of freedom cover too little when the seeds are few and the spreads unequal.
    """
    samples = [np.asarray(each, float) for each in (scores, others)]
    reach = np.hypot(*(_critical_value(len(x)) * _standard_error(x) for x in samples)) or np.nan
    value = samples[0].mean() - samples[1].mean()
    return Estimate(float(value), float(value - reach), float(value + reach))


def upper_median(scores: ArrayLike) -> np.ndarray:
    """Of an even number, the higher of the middle two: the 251st of 500."""
    ordered = np.sort(scores, axis=-1)
    return ordered[..., ordered.shape[-1] // 2]


def median_estimate(scores: ArrayLike) -> Estimate:
    """The interval is two order statistics, so it assumes nothing of the distribution."""
    ordered = np.sort(scores)
    outside = (
        np.sum(scipy.special.bdtr(np.arange(len(ordered) // 2), len(ordered), 0.5) <= _TAIL) - 1
    )
    low, high = ordered[[outside, -1 - outside]] if outside >= 0 else (np.nan, np.nan)
    return Estimate(float(upper_median(ordered)), float(low), float(high))


def proportion_interval(share: float, trials: int) -> tuple[float, float]:
    """Clopper and Pearson's exact interval. With draws among the trials it errs wide."""

    def low(hits: float) -> float:
        return float(scipy.special.betaincinv(hits, trials - hits + 1, _TAIL)) if hits > 0 else 0.0

    return low(share * trials), 1 - low((1 - share) * trials)


def probability_of_improvement(scores: ArrayLike, others: ArrayLike) -> Estimate:
    """The chance that a seed of one beats a seed of the other; a tie counts half.

    It is the Mann-Whitney U over the number of pairs. Whatever the distributions, that varies no
    more than a proportion of as many trials as the smaller side has seeds (van Dantzig 1951), so
    it gets that proportion's mid-p interval.
    """
    return chance_estimate(share_of_wins(scores, others), min(np.size(scores), np.size(others)))


def share_of_wins(scores: ArrayLike, others: ArrayLike) -> float:
    ordered = np.sort(others)
    below, up_to = (np.searchsorted(ordered, scores, side) for side in ("left", "right"))
    return float(np.mean(below + up_to) / (2 * len(ordered)))


def chance_estimate(value: float, trials: int) -> Estimate:
    """A proportion with its mid-p interval."""

    def low(hits: float) -> float:
        def excess(chance: float) -> float:
            as_many = scipy.special.betainc(hits, trials - hits + 1, chance)
            more = scipy.special.betainc(hits + 1, trials - hits, chance) if hits < trials else 0
            return (as_many + more) / 2 - _TAIL

        return scipy.optimize.brentq(excess, 0, 1) if hits > 0 else 0.0

    return Estimate(value, low(value * trials), 1 - low((1 - value) * trials))


def lowest_seen(*returns: ArrayLike) -> float:
    """What a diverged seed counts as: to leave it out would reward diverging. NaN if none is."""
    seen = np.concatenate([[], *map(np.ravel, returns)])
    return float(min(seen[np.isfinite(seen)], default=np.nan))


def elo(points: ArrayLike, games: float = np.inf) -> np.ndarray:
    """The rating gap that a share of the points stands for. A clean sweep counts one game drawn."""
    share = np.clip(points, 0.5 / games, 1 - 0.5 / games)
    return 400 * np.log10(share / (1 - share))


def explained_share(scores: np.ndarray, groups: np.ndarray) -> float:
    """The share of the variance that lies between groups, less what chance would put there (ω²).

    It is 0 unless an F test tells it from chance, and NaN if there is nothing to test it by.
    """
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return _omega_squared(scores, (np.bincount(group, scores) / sizes)[group], len(sizes))


def share_along(scores: np.ndarray, values: np.ndarray) -> float:
    """As `explained_share`, for values that seldom repeat: by a polynomial in their ranks."""
    levels, ranks = np.unique(values, return_inverse=True)
    degree = min(max(len(scores) // 4, 1), 5, len(levels) - 1)
    curve = np.polynomial.Polynomial.fit(ranks, scores, degree)
    return _omega_squared(scores, curve(ranks), degree + 1)


def _omega_squared(scores: np.ndarray, fitted: np.ndarray, parameters: int) -> float:
    spent, left = parameters - 1, len(scores) - parameters
    if not (np.ptp(scores) and spent and left):
        return float("nan")
    total, residual = (float(np.sum((scores - each) ** 2)) for each in (scores.mean(), fitted))
    noise = residual / left
    explained = max(total - residual, 0) / spent
    if noise and scipy.stats.f.sf(explained / noise, spent, left) > _CLEAR_EFFECT:
        return 0.0
    return (total - residual - spent * noise) / (total + noise)


def _standard_error(scores: np.ndarray) -> np.ndarray:
    """Along the first axis. It is exactly 0 where all scores are equal, or there is only one."""
    return (scores - scores[0]).std(axis=0, ddof=int(len(scores) > 1)) / len(scores) ** 0.5


def _critical_value(count: int) -> float:
    return float(scipy.special.stdtrit(count - 1, 1 - _TAIL)) * allowance_for_skew(count)


def allowance_for_skew(count: int) -> float:
    """What widens Student's interval, which is for normal scores, to hold for the usual ones.

    A few seeds cannot show their own skew. The widening is the least that covers, in simulation, an
    exponential tail, half the seeds at a ceiling, and three seeds in ten failing.
    """
    return 1 + 4.5 / max(count - 2, 3.5)


def _around(
    value: np.ndarray, error: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Equal scores say nothing of how far another might lie, so they get no interval."""
    reach = np.where(error > 0, _critical_value(count) * error, np.nan)
    return value, value - reach, value + reach
