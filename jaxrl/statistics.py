"""Statistics over seeds that a few outliers cannot sway, after Agarwal et al. (2021).

Each statistic reduces the last axis. Intervals are percentile bootstraps with a fixed seed, so the
same data always gives the same report.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 2000
_NORMAL_95 = 1.959964
_MOST_DRAWS = 2**23  # resampled values held at once


class Estimate(NamedTuple):
    """A value and its 95% interval, which is NaN where there is only one seed."""

    value: float
    low: float
    high: float


def interquartile_mean(scores: ArrayLike) -> np.ndarray:
    """The mean after dropping the lowest and highest quarter, each rounded down."""
    ordered = np.sort(scores, axis=-1)
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1)


def estimate(
    scores: ArrayLike, statistic: Callable[[np.ndarray], np.ndarray] = interquartile_mean
) -> Estimate:
    values = np.asarray(scores, float)
    count = len(values)
    blocks = np.array_split(_draws(count, 0), -(-RESAMPLES * count // _MOST_DRAWS))
    resampled = np.concatenate([statistic(values[block]) for block in blocks])
    return _estimate(float(statistic(values)), resampled, count > 1)


def upper_median(scores: ArrayLike) -> np.ndarray:
    """Of an even number, the higher of the middle two: the 251st of 500."""
    ordered = np.sort(scores, axis=-1)
    return ordered[..., ordered.shape[-1] // 2]


def mean_estimate(scores: ArrayLike) -> Estimate:
    """For many episodes. The interval is Wilson's for a proportion, and otherwise normal."""
    values = np.asarray(scores, float)
    if np.asarray(scores).dtype == bool:
        return Estimate(values.mean(), *wilson_interval(values.mean(), len(values)))
    reach = _NORMAL_95 * values.std(ddof=1) / len(values) ** 0.5 if len(values) > 1 else np.nan
    return Estimate(values.mean(), values.mean() - reach, values.mean() + reach)


def median_estimate(scores: ArrayLike) -> Estimate:
    """The interval is two order statistics, so it assumes nothing of the distribution."""
    ordered = np.sort(scores)
    outside = round(len(ordered) / 2 - _NORMAL_95 * len(ordered) ** 0.5 / 2) - 1
    low, high = ordered[[outside, -1 - outside]] if outside >= 0 else (np.nan, np.nan)
    return Estimate(float(upper_median(ordered)), float(low), float(high))


def mean_with_interval(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For [seeds, points]: the mean at each point, and its interval's ends."""
    low, high = np.percentile(_weights(len(curves), 0) @ curves, [2.5, 97.5], axis=0)
    return curves.mean(axis=0), low, high


def probability_of_improvement(scores: ArrayLike, others: ArrayLike) -> Estimate:
    """The chance that a seed of one beats a seed of the other; a tie counts half.

    It is the Mann-Whitney U over the number of pairs.
    """
    mine, theirs = np.asarray(scores, float), np.sort(np.asarray(others, float))
    below, not_above = np.searchsorted(theirs, mine, "left"), np.searchsorted(theirs, mine, "right")
    shares = np.pad(np.cumsum(_weights(len(theirs), 1), axis=1), ((0, 0), (1, 0)))
    beaten = (shares[:, below] + shares[:, not_above]) / 2
    resampled = (_weights(len(mine), 0) * beaten).sum(axis=1)
    value = float(np.mean(below + not_above) / 2 / len(theirs))
    return _estimate(value, resampled, min(len(mine), len(theirs)) > 1)


def elo(points: ArrayLike, games: float = np.inf) -> np.ndarray:
    """The rating gap that a share of the points stands for. A clean sweep counts one game drawn."""
    share = np.clip(points, 0.5 / games, 1 - 0.5 / games)
    return 400 * np.log10(share / (1 - share))


def wilson_interval(share: float, trials: int) -> tuple[float, float]:
    """The 95% interval of a proportion (Wilson 1927). With draws among the trials it errs wide."""
    pull = _NORMAL_95**2 / trials
    reach = (pull * share * (1 - share) + pull**2 / 4) ** 0.5
    low, high = ((share + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
    return (low if share > 0 else 0.0), (high if share < 1 else 1.0)


def explained_share(scores: np.ndarray, groups: np.ndarray) -> float:
    """The share of the variance that lies between groups, less what chance would put there (ω²)."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    total = float(np.sum((scores - scores.mean()) ** 2))
    if total == 0 or len(sizes) == len(scores):
        return float("nan")
    within = float(np.sum((scores - (np.bincount(group, scores) / sizes)[group]) ** 2))
    noise = within / (len(scores) - len(sizes))
    return max(0.0, (total - within - (len(sizes) - 1) * noise) / (total + noise))


def _estimate(value: float, resampled: np.ndarray, has_interval: bool) -> Estimate:
    low, high = np.percentile(resampled, [2.5, 97.5]) if has_interval else (np.nan, np.nan)
    return Estimate(value, float(low), float(high))


@functools.lru_cache(maxsize=4)
def _draws(count: int, stream: int) -> np.ndarray:
    """[resamples, count]: the indices in each resample."""
    return np.random.default_rng(stream).integers(count, size=(RESAMPLES, count), dtype=np.int32)


def _weights(count: int, stream: int) -> np.ndarray:
    """[resamples, count]: each value's share of each resample."""
    return np.array([np.bincount(row, minlength=count) for row in _draws(count, stream)]) / count
