"""What a report compares: variants, which are settings with their seeds from any folder."""

import dataclasses
import functools
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxrl.agents import ALGORITHMS
from jaxrl.config import toml
from jaxrl.config.settings import RunSettings
from jaxrl.evaluation import statistics
from jaxrl.reports import sources, words
from jaxrl.storage import Run
from jaxrl.storage.metrics import measures_in
from jaxrl.sweeps.pairs import Pair, rank_across
from jaxrl.sweeps.results import Sweep, spelled
from jaxrl.sweeps.spec import SCHEDULE
from jaxrl.sweeps.tasks import task_of
from jaxrl_envs import ENVIRONMENTS, UsageError
from jaxrl_envs.registry import find
from jaxrl_envs.settings import Settings

# These say nothing about what is learned, so runs that differ only in them are pooled.
_INCIDENTAL = (
    *("seed", "seeds", "members_per_device", "log_every", "eval_every", "eval_episodes"),
    *("snapshot_every", "checkpoint_every", "checkpoints", "tensorboard", "deterministic_gpu"),
)
_MOST_TASKS = 12  # that get a section of their own, in one environment
_Thing = TypeVar("_Thing")


class Seed(NamedTuple):
    run: Run
    member: int
    score: float  # NaN if it diverged
    steps: np.ndarray  # [evaluations]
    seconds: np.ndarray  # [evaluations]
    returns: np.ndarray  # [evaluations]
    measures: dict[str, np.ndarray]  # [evaluations] of each of the environment's own


@dataclasses.dataclass
class Variant:
    name: str  # says where it is stored
    algorithm: str  # as a comparison lists it, or else as its settings do
    settings: dict[str, Any]
    seeds: dict[int, Seed]  # by seed, so that a repeated run is not counted twice
    task: dict[str, Any]  # all that decides what a score means
    code: Hashable  # the versions of what trained it
    is_retrial: bool = False  # a sweep's winner, on fresh seeds
    is_entered: bool = True  # unlike a trial whose search has its winner stand for it
    is_tuned: bool = False  # it stands for a search
    trial: int | None = None  # its number in a sweep
    searched: tuple[str, ...] = ()  # the settings that its sweep chose, other than its task's
    order: tuple[int, int] = (0, 0)  # as its run was given, and its place in that
    environment: str = ""  # named as the algorithm is
    # The rest are known once it has met its rivals.
    floor: float = np.nan  # the score given to a diverged seed
    task_name: str = ""
    marks: dict[str, Any] = dataclasses.field(default_factory=dict)  # where its like differ from it
    code_mark: str = ""
    entrant: str = ""  # its name across tasks, if it is entered

    def label(self, with_algorithm: bool = True) -> str:
        """For a legend: what tells it from its rivals."""
        parts = [self.algorithm] * (with_algorithm or not self.marks) + words.settings(self.marks)
        return ", ".join(parts + ["fresh seeds"] * self.is_retrial) + self.code_mark

    @property
    def has_schedule(self) -> bool:
        """If so, its settings are only those that it began with."""
        return self.settings[SCHEDULE] != "[]"

    @property
    def diverged(self) -> int:
        return sum(np.isnan(seed.score) for seed in self.seeds.values())

    @functools.cached_property
    def scores(self) -> np.ndarray:
        return np.nan_to_num([seed.score for seed in self.seeds.values()], nan=self.floor)

    @functools.cached_property
    def iqm(self) -> statistics.Estimate:
        return statistics.estimate(self.scores)

    def measured(self, name: str) -> "Variant":
        """With a measure in the return's place. No value can stand in for a diverged seed's."""
        seeds = {
            number: seed._replace(score=curve[-1], returns=curve)
            for number, seed in self.seeds.items()
            if len(curve := seed.measures.get(name, np.empty(0)))
            and np.isfinite([seed.score, curve[-1]]).all()
        }
        return dataclasses.replace(self, seeds=seeds)

    @property
    def mean(self) -> float:
        return float(self.scores.mean()) if self.seeds else np.nan

    @property
    def curve_mean(self) -> float:
        curves = np.concatenate([seed.returns for seed in self.seeds.values()])
        return float(curves.mean()) if curves.size else self.floor


class TaskComparison(NamedTuple):
    """The variants in one task, best first; or those that each have a task to themselves."""

    environment: str
    task: dict[str, Any]  # where it differs from the environment's other comparisons
    variants: list[Variant]
    varied: list[str]  # the settings in which they differ
    is_ranked: bool
    unfinished: int  # members left out, in the whole environment
    stopped: int  # likewise, members that their search stopped early

    @property
    def title(self) -> str:
        return ", ".join([self.environment, *words.settings(self.task)])


def comparisons(runs: Sequence[Run]) -> list[TaskComparison]:
    pairs = sources.pairs_of(runs)
    across = [name for run in runs if isinstance(run, Sweep) for name in run.settings.rank_across]
    across += [name for pair in pairs.values() for name in rank_across(pair)]

    def environment(run: Run) -> str:
        return pairs[run].environment if run in pairs else str(run.config["environment"])

    found: list[TaskComparison] = []
    places = {run: place for place, run in enumerate(runs)}
    for together in grouped(runs, lambda run: environment(run).lower()):
        variants = [
            dataclasses.replace(each, environment=environment(together[0]), order=(places[run], n))
            for run in together
            for n, each in enumerate(_variants(run, pairs.get(run), len(together) > 1, across))
            if each.seeds
        ]
        statuses = [member["status"] for run in together for member in run.summary["members"]]
        found += _comparisons(_pooled(variants), statuses)
    if not found:
        raise UsageError("No member has finished. Run jaxrl resume first.")
    _name_entrants([each for comparison in found for each in comparison.variants])
    return found


def _comparisons(variants: list[Variant], statuses: list[str]) -> Iterator[TaskComparison]:
    differing = varied_in([each.task for each in variants])
    tasks = grouped(variants, lambda each: tuple(each.task.get(name) for name in differing))
    for rivals in tasks:
        _rank(rivals)
        _label(rivals, {name: rivals[0].task[name] for name in differing if name in rivals[0].task})
    contested = [rivals for rivals in tasks if sum(not each.is_retrial for each in rivals) > 1]
    others = [rivals for rivals in tasks if not any(rivals is r for r in contested[:_MOST_TASKS])]
    for groups in [*([rivals] for rivals in contested[:_MOST_TASKS]), others]:
        if together := [each for rivals in groups for each in rivals]:
            task = together[0].task if len(groups) == 1 else {}
            yield TaskComparison(
                together[0].environment,
                {name: task[name] for name in differing if name in task},
                together,
                varied_in([each.settings for each in together]),
                len(groups) == 1,
                statuses.count("unfinished"),
                statuses.count("stopped"),
            )


def _pooled(found: list[Variant]) -> list[Variant]:
    """Runs are one variant if they have the same settings, task and code."""

    def likeness(each: Variant) -> Hashable:
        return each.algorithm, frozenset(each.settings.items()), each.code, each.is_retrial

    pooled = [
        dataclasses.replace(
            same[0],
            name=" + ".join(dict.fromkeys(each.name for each in same)),
            seeds={seed: each.seeds[seed] for each in reversed(same) for seed in each.seeds},
            is_entered=any(each.is_entered for each in same),
        )
        for same in grouped(found, likeness)
    ]
    for of_algorithm in grouped(pooled, lambda each: each.algorithm):
        codes = grouped(of_algorithm, lambda each: each.code)
        for number, of_code in enumerate(codes if len(codes) > 1 else (), 1):
            for each in of_code:
                each.code_mark = f" (code {number})"
                each.name += each.code_mark
    return pooled


def _label(rivals: list[Variant], task: dict[str, Any]) -> None:
    """An algorithm's variants are told apart by their settings, and algorithms by their names."""
    for same in grouped(rivals, lambda each: each.algorithm):
        varied = varied_in([each.settings for each in same])
        is_pbt = any(each.has_schedule and each.trial is not None for each in same)
        for each in same:
            each.task_name = ", ".join([each.environment, *words.settings(task)])
            names = [name for name in (*each.searched, *varied) if name in each.settings]
            each.marks = {name: each.settings[name] for name in names}
            if is_pbt and each.trial is not None:  # its settings kept changing
                each.marks = {"trial": each.trial}


def _name_entrants(variants: list[Variant]) -> None:
    """Across tasks, only those settings tell entrants apart that differ within some task."""
    entered = [each for each in variants if each.is_entered]
    for same in grouped(entered, lambda each: (each.algorithm, each.is_tuned)):
        tasks = grouped(same, lambda each: each.task_name)
        varied = [name for rivals in tasks for name in varied_in([v.settings for v in rivals])]
        has_namesakes = any(
            each.algorithm == same[0].algorithm and not each.is_tuned for each in entered
        )
        for each in same:
            marks = words.settings({name: each.settings.get(name) for name in varied})
            name = each.algorithm + " (tuned)" * (each.is_tuned and has_namesakes)
            each.entrant = ", ".join([name, *marks]) + each.code_mark


def _rank(rivals: list[Variant]) -> None:
    seeds = [seed for each in rivals for seed in each.seeds.values()]
    floor = statistics.lowest_seen([seed.score for seed in seeds], *(s.returns for s in seeds))
    for each in rivals:
        each.floor = float(np.nan_to_num(floor))
    rivals.sort(key=lambda each: (-each.iqm.value, -each.scores.mean(), -each.curve_mean))


def grouped(things: Iterable[_Thing], key: Callable[[_Thing], Hashable]) -> list[list[_Thing]]:
    groups: dict[Hashable, list[_Thing]] = {}
    for thing in things:
        groups.setdefault(key(thing), []).append(thing)
    return list(groups.values())


def varied_in(documents: Sequence[dict[str, Any]]) -> list[str]:
    """A missing setting is another algorithm's. A missing parameter is a value of its own."""
    return [
        name
        for name in dict.fromkeys(name for each in documents for name in each)
        if len({d.get(name) for d in documents if name in d or name.startswith("env.")}) > 1
    ]


def _variants(
    run: Run, pair: Pair | None, prefixed: bool, across: Sequence[str]
) -> Iterator[Variant]:
    population, seeds = run.population, _seeds(run)
    name = pair.algorithm if pair else run.path.resolve().name
    algorithm = pair.algorithm if pair else str(run.config["algorithm"])
    version = run.summary["environment_version"]
    code, defaults = (version, run.code_versions), _defaults(run.config)
    picks_winners = isinstance(run, Sweep) and run.settings.final_seeds > 0
    stand_ins = _stand_ins(run) if isinstance(run, Sweep) and picks_winners else set()
    for trial, config in enumerate(population.configs()):
        label = f"{name}: " * prefixed + f"trial {trial}" if isinstance(run, Sweep) else name
        members = [member for member in population.members(trial) if member in seeds]
        settings = _flat(toml.merged(defaults, config.document))
        task = task_of(settings, run.config, across) | {"version": version}
        own = {population.seed(member): seeds[member] for member in members}
        yield Variant(
            *(label, algorithm, settings, own, task, code),
            is_entered=not picks_winners or trial in stand_ins,
            is_tuned=picks_winners,
            trial=trial if isinstance(run, Sweep) else None,
            searched=tuple(x for x in map(str.lower, population.trials[trial]) if x not in task),
        )
    for won, folder in run.winners if isinstance(run, Sweep) else ():
        if retrial := run.finished_run(folder):
            (again,) = _variants(retrial, pair, False, across)
            label = f"{name}: " * prefixed + f"trial {won.number}, fresh seeds"
            searched = tuple(x for x in map(str.lower, won.settings) if x not in again.task)
            yield dataclasses.replace(
                again,
                name=label,
                is_retrial=True,
                is_tuned=True,
                trial=won.number,
                searched=searched,
            )


def _stand_ins(sweep: Sweep) -> set[int]:
    """The best trial of each task that got no winner. To leave it out would reward diverging."""
    firsts = {ranking[0].number for ranking in sweep.rankings if "best" in sweep.summary}
    return firsts - {each.trial.number for each in sweep.winners}


def _defaults(document: toml.Document) -> toml.Document:
    """A setting added since a run was stored had its default there. No user's code is imported."""

    def of(owner: Any) -> dict[str, Any]:
        known = isinstance(owner, type) and issubclass(owner, Settings)
        return {name: each.default for name, each in owner.declarations().items()} if known else {}

    def built_in(kind: str, registry: dict[str, str]) -> Any:
        return find(kind, document[kind], registry) if document[kind] in registry else None

    env = of(built_in("environment", ENVIRONMENTS))
    agent = built_in("algorithm", ALGORITHMS)
    return of(RunSettings) | (agent().values() if agent else {}) | {"env": env}


def _flat(document: toml.Document) -> dict[str, Any]:
    parameters = {f"env.{name.lower()}": value for name, value in document["env"].items()}
    flat = {name: value for name, value in document.items() if name not in (*_INCIDENTAL, "env")}
    if flat["schedule_steps"] == flat["total_steps"]:
        flat["schedule_steps"] = 0
    if changes := flat[SCHEDULE]:  # too long to show, but no two may look alike
        flat[SCHEDULE] = f"#{zlib.crc32(toml.spelled(changes).encode()):08x}"
    # As floats, so that 10 in one file equals 10.0 in another.
    return {
        name: float(value) if type(value) is int else spelled(value)
        for name, value in (flat | parameters).items()
        if value is not None
    }


def _seeds(run: Run) -> dict[int, Seed]:
    """The members that have trained to the end, or diverged."""
    columns, members = run.metrics, run.summary["members"]
    rows = np.flatnonzero(np.isfinite(columns["eval_return"]))
    rows = rows[np.argsort(columns["member"][rows], kind="stable")]
    each = np.split(rows, np.searchsorted(columns["member"][rows], np.arange(1, len(members))))
    curves = [columns[name] for name in ("env_steps", "seconds", "eval_return")]

    def seed(member: int, score: float, own: np.ndarray) -> Seed:
        measures = {name: columns[column][own] for name, column in measures_in(columns).items()}
        steps, seconds, returns = (curve[own] for curve in curves)
        return Seed(run, member, score, steps, seconds, returns, measures)

    return {
        member: seed(member, score, own)
        for member, (score, own) in enumerate(zip(run.returns, each, strict=True))
        if members[member]["status"] in ("finished", "diverged")
    }
