"""What a report compares: configurations, each with its seeds, whichever folder they came from."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl import statistics
from jaxrl.runs import toml
from jaxrl.runs.run import Run
from jaxrl.sweeps.results import Sweep, spelled

# These say nothing about what is learned, so runs that differ only in them are pooled.
_INCIDENTAL = (
    *("seed", "seeds", "members_per_device", "log_every", "eval_every", "eval_episodes"),
    *("snapshot_every", "checkpoint_every", "checkpoints", "tensorboard", "deterministic_gpu"),
)


class Seed(NamedTuple):
    run: Run
    member: int
    score: float  # NaN if it diverged
    steps: np.ndarray  # [evaluations]
    seconds: np.ndarray  # [evaluations]
    returns: np.ndarray  # [evaluations]


@dataclasses.dataclass
class Contender:
    name: str
    settings: dict[str, Any]
    seeds: dict[int, Seed]  # by seed, so that a repeated run is not counted twice
    is_retrial: bool = False  # a sweep's winner, on fresh seeds
    floor: float = np.nan  # the score given to a diverged seed

    @property
    def diverged(self) -> int:
        return sum(np.isnan(seed.score) for seed in self.seeds.values())

    @functools.cached_property
    def scores(self) -> np.ndarray:
        return np.nan_to_num([seed.score for seed in self.seeds.values()], nan=self.floor)

    @functools.cached_property
    def iqm(self) -> statistics.Estimate:
        return statistics.estimate(self.scores)

    @property
    def curve_mean(self) -> float:
        curves = np.concatenate([seed.returns for seed in self.seeds.values()])
        return float(curves.mean()) if curves.size else self.floor


class Field(NamedTuple):
    """The contenders in one environment, best first."""

    environment: str
    contenders: list[Contender]
    varied: list[str]  # the settings in which they differ
    unfinished: int  # members left out


def fields(runs: Sequence[Run]) -> list[Field]:
    by_environment: dict[str, list[Run]] = {}
    for run in runs:
        by_environment.setdefault(str(run.config["environment"]), []).append(run)
    return [_field(environment, found) for environment, found in by_environment.items()]


def _field(environment: str, runs: Sequence[Run]) -> Field:
    pooled: dict[tuple[str, bool], Contender] = {}
    for run in runs:
        for each in _contenders(run, prefixed=len(runs) > 1):
            key = repr(sorted(each.settings.items())), each.is_retrial
            first = pooled.setdefault(key, each)
            if first is not each:
                first.name, first.seeds = f"{first.name} + {each.name}", each.seeds | first.seeds
    contenders = [each for each in pooled.values() if each.seeds]
    seen = [
        np.append(seed.returns, seed.score) for each in contenders for seed in each.seeds.values()
    ]
    finite = [value for value in np.concatenate([[], *seen]) if np.isfinite(value)]
    for each in contenders:
        each.floor = min(finite, default=0.0)
    contenders.sort(key=lambda each: (-each.iqm.value, -each.scores.mean(), -each.curve_mean))
    names = dict.fromkeys(name for each in contenders for name in each.settings)
    varied = [
        name
        for name in names
        if len({repr(each.settings[name]) for each in contenders if name in each.settings}) > 1
    ]
    statuses = [member["status"] for run in runs for member in run.summary["members"]]
    return Field(environment, contenders, varied, statuses.count("unfinished"))


def _contenders(run: Run, prefixed: bool) -> Iterator[Contender]:
    population, seeds, name = run.population, _seeds(run), run.path.resolve().name
    count = population.base.run.seeds
    for trial in range(len(population.trials)):
        label = f"{name}: " * prefixed + f"trial {trial}" if isinstance(run, Sweep) else name
        members = [m for m in range(trial * count, (trial + 1) * count) if m in seeds]
        document = population.config(trial * count).document
        yield Contender(label, _flat(document), {population.seed(m): seeds[m] for m in members})
    if isinstance(run, Sweep) and run.best:
        (again,) = _contenders(run.best, prefixed=False)
        label = f"{name}: " * prefixed + f"trial {run.trials[0].number}, fresh seeds"
        yield dataclasses.replace(again, name=label, is_retrial=True)


def _flat(document: toml.Document) -> dict[str, Any]:
    parameters = {f"env.{name}": value for name, value in document.get("env", {}).items()}
    flat = {name: value for name, value in document.items() if name not in (*_INCIDENTAL, "env")}
    # As floats, so that 10 in one file equals 10.0 in another.
    return {
        name: float(value) if type(value) is int else spelled(value)
        for name, value in (flat | parameters).items()
    }


def _seeds(run: Run) -> dict[int, Seed]:
    """The members that have ended."""
    columns, members = run.metrics, run.summary["members"]
    rows = np.flatnonzero(np.isfinite(columns["eval_return"]))
    rows = rows[np.argsort(columns["member"][rows], kind="stable")]
    each = np.split(rows, np.searchsorted(columns["member"][rows], np.arange(1, len(members))))
    return {
        member: Seed(
            run,
            member,
            score,
            *(columns[name][own] for name in ("env_steps", "seconds", "eval_return")),
        )
        for member, (score, own) in enumerate(zip(run.returns, each, strict=True))
        if members[member]["status"] != "unfinished"
    }
