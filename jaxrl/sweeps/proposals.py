"""Choosing the next trials. The choice follows from the seed and the scores so far."""

import itertools
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.config import Population
from jaxrl.sweeps.space import Choices, Dimension
from jaxrl.sweeps.spec import Spec, objection
from jaxrl_envs import UsageError
from jaxrl_envs.errors import require_extra

Settings = dict[str, Any]

_MOST_DRAWS = 10_000


def propose(spec: Spec, ranked: Sequence[Settings] = ()) -> list[Settings]:
    """The rest of a grid or a random search, or Optuna's next batch, after the trials so far.

    Those are listed best first. New trials of one shape come together, so that they share waves.
    """
    count = spec.settings.trials - len(ranked)
    if spec.settings.method == "optuna":
        trials = _next_batch(spec, ranked)
    elif spec.is_grid:
        tried = {_as_text(trial) for trial in ranked}
        trials = [each for each in _grid(spec.dimensions) if _as_text(each) not in tried][:count]
    else:
        rng = np.random.default_rng(spec.base.run.seed)
        trials = list(_at_random(spec.dimensions, rng, spec.settings.trials))[len(ranked) :]
    by_shape: dict[Any, list[Settings]] = {}
    for trial, shape in zip(trials, Population(spec.base, trials).shapes, strict=True):
        by_shape.setdefault(shape, []).append(trial)
    return [trial for group in by_shape.values() for trial in group]


def _as_text(trial: Settings) -> str:
    return json.dumps(trial, sort_keys=True)


def _grid(dimensions: Mapping[str, Dimension]) -> Iterator[Settings]:
    for values in itertools.product(*(dimension.extremes for dimension in dimensions.values())):
        yield dict(zip(dimensions, values, strict=True))


def _at_random(
    dimensions: Mapping[str, Dimension], rng: np.random.Generator, count: int
) -> Iterator[Settings]:
    for _ in range(count):
        yield {name: dimension.draw(rng) for name, dimension in dimensions.items()}


def _next_batch(spec: Spec, ranked: Sequence[Settings]) -> list[Settings]:
    """The tasks take turns, and each has a study of its own: Optuna would seek out the easiest."""
    of_tasks = spec.task_dimensions
    for name in (name for name, each in of_tasks.items() if not isinstance(each, Choices)):
        raise UsageError(
            f"search.{name} changes the task, so Optuna has no two scores to compare along a range "
            f'of it. Give a list or points = N; or, if it does not, rank_across = ["{name}"].'
        )
    count = min(spec.settings.batch, spec.settings.trials - len(ranked))
    turns = itertools.islice(_grid(of_tasks), spec.settings.trials)
    tasks = list(itertools.islice(itertools.cycle(turns), len(ranked), len(ranked) + count))
    trials: list[Settings] = []
    for place, task in enumerate(tasks):
        if task not in tasks[:place]:
            own = [trial for trial in ranked if trial | task == trial]
            seed = np.random.SeedSequence([spec.base.run.seed, len(ranked) + place])
            trials += _ask_optuna(spec, task, own, tasks.count(task), seed.generate_state(1).item())
    return trials


def _ask_optuna(
    spec: Spec, task: Settings, ranked: Sequence[Settings], count: int, seed: int
) -> list[Settings]:
    """The study is made afresh each time, so a resumed sweep asks what an unbroken one would."""
    require_extra("optuna", "optuna")
    import optuna

    dimensions = spec.dimensions | {name: Choices((value,)) for name, value in task.items()}

    def distribution(dimension: Dimension) -> optuna.distributions.BaseDistribution:
        if isinstance(dimension, Choices):  # by index, as Optuna's choices cannot be lists
            return optuna.distributions.CategoricalDistribution(range(len(dimension.values)))
        low, high = dimension.extremes
        if dimension.whole:
            return optuna.distributions.IntDistribution(int(low), int(high), dimension.log)
        return optuna.distributions.FloatDistribution(low, high, dimension.log)

    def encoded(trial: Settings) -> Settings:
        return {
            name: each.values.index(trial[name]) if isinstance(each, Choices) else trial[name]
            for name, each in dimensions.items()
        }

    def decoded(asked: Settings) -> Settings:
        return {
            name: each.values[asked[name]] if isinstance(each, Choices) else each.tidy(asked[name])
            for name, each in dimensions.items()
        }

    distributions = {name: distribution(each) for name, each in dimensions.items()}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        # The liar counts the batch's earlier proposals as poor, so the later ones lie elsewhere.
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        study = optuna.create_study(sampler=sampler)
        # TPE uses only the order of the scores, and a rank also places ties and diverged trials.
        study.add_trials(
            optuna.trial.create_trial(
                params=encoded(trial), distributions=distributions, value=rank
            )
            for rank, trial in enumerate(ranked)
        )
        # Values that are each valid can clash. Optuna is asked again, and chance after it.
        asked = (decoded(study.ask(distributions).params) for _ in range(4 * count))
        drawn = _at_random(dimensions, np.random.default_rng(seed), _MOST_DRAWS)
        valid = (
            trial for trial in itertools.chain(asked, drawn) if not objection(spec.base, trial)
        )
        if trials := list(itertools.islice(valid, count)):
            return trials
        raise UsageError(f"None of {_MOST_DRAWS:,} draws from [search] is a valid set of settings.")
    finally:
        optuna.logging.set_verbosity(verbosity)
