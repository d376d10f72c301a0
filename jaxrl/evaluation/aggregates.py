"""Statistics across tasks, after Agarwal et al. (2021).

Each takes an algorithm's scores as a sequence with an array of seeds for each task. A task weighs
the same however many seeds it has. The measures also take leading axes, as a bootstrap gives them.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import scipy

from jaxrl.evaluation import statistics
from jaxrl.evaluation.statistics import Estimate

Scores = Sequence[np.ndarray]
Measure = Callable[[Scores], np.ndarray]

FEWEST_SEEDS = 3  # in each task, for a bootstrap
_RESAMPLES = 2000
_AT_ONCE = 1_000_000  # resampled scores


def interquartile_mean(scores: Scores) -> np.ndarray:
    """Of all seeds of all tasks together."""
    pooled = np.concatenate(scores, axis=-1)
    counts = np.array([task.shape[-1] for task in scores])
    order = np.argsort(pooled, axis=-1)
    ends = np.cumsum(np.repeat(1 / counts / len(counts), counts)[order], axis=-1)
    cut = counts.sum() // 4 / counts.sum()  # whole scores, if the tasks have equally many
    weights = np.diff(np.clip(ends, cut, 1 - cut), axis=-1, prepend=cut)
    return np.average(np.take_along_axis(pooled, order, axis=-1), axis=-1, weights=weights)


def median(scores: Scores) -> np.ndarray:
    """Of the tasks' means."""
    return np.median([task.mean(axis=-1) for task in scores], axis=0)


def mean(scores: Scores) -> np.ndarray:
    return np.mean([task.mean(axis=-1) for task in scores], axis=0)


def optimality_gap(scores: Scores) -> np.ndarray:
    """How far the scores fall short of 1, on average."""
    return mean([np.maximum(1 - task, 0) for task in scores])


MEASURES: dict[str, Measure] = {
    "interquartile mean": interquartile_mean,
    "median": median,
    "mean": mean,
    "optimality gap": optimality_gap,
}


def shares_above(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The performance profile, as [..., thresholds]."""
    return mean([task[..., None, :] > thresholds[:, None] for task in scores])


def estimate(scores: Scores, measure: Measure = interquartile_mean) -> Estimate:
    value, low, high = map(float, _with_interval(scores, measure))
    return Estimate(value, *((np.nan, np.nan) if np.isclose(low, high, 1e-12, 0) else (low, high)))


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """[3, thresholds]: the share of seeds above each, and its interval's ends."""
    measure = functools.partial(shares_above, thresholds=thresholds)
    return np.clip(_with_interval(scores, measure), 0, 1)


def probability_of_improvement(scores: Scores, others: Scores) -> Estimate:
    """The chance that a seed of one beats a seed of the other, in a task drawn at random.

    A bootstrap would call it certain whenever a few seeds happen not to overlap. So it gets the
    interval that a single task's has, with the fewest seeds of any task counted once for each.
    """
    chances = list(map(statistics.share_of_wins, scores, others))
    trials = len(chances) * min(map(len, [*scores, *others]))
    return statistics.chance_estimate(float(np.mean(chances)), trials)


def bootstrap_interval(scores: Scores, measure: Measure, resamples: int = _RESAMPLES) -> np.ndarray:
    """[2, ...]: the stratified percentile interval, which draws each task's seeds anew."""
    rng, size = np.random.default_rng(0), max(_AT_ONCE // sum(map(len, scores)), 1)
    ordered = [np.sort(task) for task in scores]  # the order of the seeds must not matter
    found = [
        measure([rng.choice(task, (min(size, resamples - done), len(task))) for task in ordered])
        for done in range(0, resamples, size)
    ]
    return np.percentile(np.concatenate(found), [2.5, 97.5], axis=0)


def _with_interval(scores: Scores, measure: Measure) -> np.ndarray:
    """The bootstrap's interval covers too little, so its longer side is widened and mirrored."""
    value = measure(scores)
    if (seeds := min(map(len, scores))) < FEWEST_SEEDS:
        return np.array([value, value * np.nan, value * np.nan])
    low, high = bootstrap_interval(scores, measure)
    reach = _widening(seeds, sum(map(len, scores))) * np.maximum(value - low, high - value)
    return np.array([value, value - reach, value + reach])


def _widening(seeds: int, in_all: int) -> float:
    """A bootstrap takes the seeds' own spread for the true one. Student's allows for its error.

    The tasks add no degrees of freedom, as often one of them has nearly all the variance.
    """
    student = scipy.special.stdtrit(seeds - 1, 0.975) / scipy.special.ndtri(0.975)
    return float(student * (seeds / (seeds - 1)) ** 0.5) * statistics.allowance_for_skew(in_all)
