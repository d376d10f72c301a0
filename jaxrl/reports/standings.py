"""Algorithms across tasks: whose scores are compared, on what scale, and what is left out."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrl.evaluation import aggregates
from jaxrl.evaluation.statistics import Estimate
from jaxrl.reports import words
from jaxrl.reports.comparisons import TaskComparison, Variant, grouped
from jaxrl.sweeps.pairs import Reference
from jaxrl_envs import UsageError

_MOST_ALGORITHMS = 50
_THRESHOLDS = 201  # along a profile


class Scale(NamedTuple):
    """The returns that are normalised to 0 and to 1."""

    low: float
    high: float
    least: float = -np.inf  # normalised score

    def __call__(self, returns: np.ndarray) -> np.ndarray:
        return np.maximum((returns - self.low) / (self.high - self.low), self.least)


@dataclasses.dataclass
class Standings:
    cells: dict[str, dict[str, Variant]]  # by task, then by algorithm
    algorithms: list[str]  # as they were given
    scales: dict[str, Scale]  # of the tasks that are aggregated; none if there is no aggregate
    has_reference: bool
    caveats: list[str]

    @functools.cached_property
    def scores(self) -> dict[str, list[np.ndarray]]:
        """For each algorithm, the best first, its seeds' normalised scores in each task."""
        scores = {
            name: [scale(self.cells[task][name].scores) for task, scale in self.scales.items()]
            for name in (self.algorithms if self.scales else ())
        }
        order = sorted(scores, key=lambda name: -aggregates.interquartile_mean(scores[name]))
        return {name: scores[name] for name in order[:_MOST_ALGORITHMS]}

    def estimates(self, measure: str = "interquartile mean") -> dict[str, Estimate]:
        of = aggregates.MEASURES[measure]
        return {name: aggregates.estimate(scores, of) for name, scores in self.scores.items()}

    def chance(self, name: str, other: str) -> Estimate:
        """That a seed of one beats a seed of the other."""
        return aggregates.probability_of_improvement(self.scores[name], self.scores[other])

    def require_aggregate(self, part: str, rivals: bool) -> None:
        if not self.scales or (rivals and len(self.algorithms) < 2):
            why = " ".join(self.caveats)
            raise UsageError(f"{part} compares algorithms across two tasks or more. {why}".strip())

    @functools.cached_property
    def thresholds(self) -> np.ndarray:
        """From 0 to 1, and on to cover all the scores but the outliers."""
        everything = np.concatenate([task for each in self.scores.values() for task in each])
        low, high = np.percentile(everything, [2, 98])
        return np.linspace(min(low, 0), max(high, 1), _THRESHOLDS)

    @property
    def notes(self) -> list[str]:
        """What a reader must know of the aggregate, or why there is none."""
        if not self.scales:
            return self.caveats
        ends = (
            "0 and 1 are its reference returns"
            if self.has_reference
            else "its worst seed has 0 and its best 1"
        )
        return [f"Scores are normalised in each task, so that {ends}.", *self.caveats]


def standings(found: Sequence[TaskComparison], reference: Reference) -> Standings:
    variants = sorted((v for each in found for v in each.variants), key=lambda each: each.order)
    entered = [each for each in variants if each.entrant]
    cells = {
        rivals[0].task_name: {each.entrant: each for each in rivals}
        for rivals in grouped(entered, lambda each: each.task_name)
    }
    algorithms = list(dict.fromkeys(each.entrant for each in entered))
    if len(cells) < 2:
        return Standings(cells, algorithms, {}, bool(reference), [])

    scales, left_out = {}, []
    for task, rivals in cells.items():
        scale = _scale(list(rivals.values()), reference)
        if absent := [name for name in algorithms if name not in rivals]:
            left_out.append(f"{task} (no score of {words.listed(absent)})")
        elif not scale:
            left_out.append(f"{task} ({'no reference' if reference else 'all returns are equal'})")
        else:
            scales[task] = scale
    caveats = [f"Left out of the aggregate: {words.listed(left_out, '; ')}."] if left_out else []
    if len(algorithms) < 2 and not reference:
        scales, caveats = {}, ["A single algorithm has an aggregate only with reference returns."]
    elif len(scales) < 2:
        scales = {}
        caveats.insert(0, "There is no aggregate, which needs two tasks with every algorithm.")
    caveats += _caveats({task: list(cells[task].values()) for task in scales})
    return Standings(cells, algorithms, scales, bool(reference), caveats)


def losses(found: Sequence[TaskComparison]) -> list[str]:
    """What became of the members that have no score of their own."""
    environments = {each.environment: each for each in found}.values()
    counts = {
        "diverged ({:,}) count as the lowest return seen in their task": sum(
            variant.diverged for each in found for variant in each.variants
        ),
        "have not finished ({:,}) are left out": sum(each.unfinished for each in environments),
        "their search stopped early ({:,}) are left out": sum(
            each.stopped for each in environments
        ),
    }
    return [f"Members that {fate.format(count)}." for fate, count in counts.items() if count]


def _scale(rivals: list[Variant], reference: Reference) -> Scale | None:
    one = rivals[0]
    if reference:
        names = (one.task_name, one.environment, one.settings["environment"])
        return next((Scale(*reference[n.lower()]) for n in names if n.lower() in reference), None)
    # What a diverged seed counts as may lie so far below the rest that it would flatten them.
    finished = [x.score for each in rivals for x in each.seeds.values() if not np.isnan(x.score)]
    scores = finished if len(set(finished)) > 1 else [x for each in rivals for x in each.scores]
    return Scale(float(min(scores)), float(max(scores)), 0) if len(set(scores)) > 1 else None


def _caveats(tasks: dict[str, list[Variant]]) -> list[str]:
    variants = [each for rivals in tasks.values() for each in rivals]
    few = dict.fromkeys(v.entrant for v in variants if len(v.seeds) < aggregates.FEWEST_SEEDS)
    unequal = [
        task for task in tasks if len({each.settings["total_steps"] for each in tasks[task]}) > 1
    ]
    caveats = {
        f"A bootstrap needs {aggregates.FEWEST_SEEDS} seeds in every task, so there is no interval "
        f"for {words.listed(list(few))}.": few,
        f"The algorithms took unequal numbers of steps in {words.listed(unequal)}.": unequal,
        "The numbers of seeds differ, and each task weighs the same.": (
            len({len(each.seeds) for each in variants}) > 1
        ),
        f"Only the best {_MOST_ALGORITHMS} algorithms are aggregated.": (
            len({each.entrant for each in variants}) > _MOST_ALGORITHMS
        ),
    }
    return [caveat for caveat, applies in caveats.items() if applies]
