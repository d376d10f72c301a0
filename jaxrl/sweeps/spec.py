"""A sweep as its file or its caller describes it, checked."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal

from jaxrl.config import Config, toml
from jaxrl.config.config import NAMES
from jaxrl.config.settings import MAX_MEMBERS
from jaxrl.sweeps import space, tasks
from jaxrl.sweeps.metric import Metric
from jaxrl.sweeps.space import MAX_TRIALS, Choices, Dimension
from jaxrl.training.timetable import Timetable
from jaxrl_envs import UsageError, count, fixed
from jaxrl_envs.errors import unknown
from jaxrl_envs.random import MAX_SEED
from jaxrl_envs.settings import Settings

DEFAULT_SEEDS = 4
SCHEDULE = "setting_schedule"
_COMMON_TO_ALL_TRIALS = (
    *("encoder", *NAMES, "seed", "seeds", "checkpoints", "tensorboard", "shards"),
    *("preset", "preset_scale", "games", "komi_margin", SCHEDULE),
)
_USUAL_ROUNDS = {"halving": 3, "pbt": 10}


class SweepSettings(Settings):
    method: Literal["auto", "grid", "random", "optuna", "halving", "pbt"] = fixed(
        "auto", "auto is random if trials is set, and otherwise grid."
    )
    trials: int = count(0, "Trials to draw; 0 takes every point of the grid.", ge=0, le=MAX_TRIALS)
    batch: int = count(16, "Trials that Optuna proposes at once.", le=MAX_TRIALS)
    rounds: int = count(0, "Rounds of halving or PBT; 0 is 3 and 10.", ge=0, le=1000)
    reduction: int = count(4, "In halving, one trial in this many passes a round.", ge=2, le=100)
    metric: str = fixed(
        "return",
        "The logged measure that ranks trials by its last value, or as auc:NAME by its area.",
    )
    direction: Literal["maximize", "minimize"] = fixed("maximize", "Which values of it are better.")
    final_seeds: int = count(
        10, "Fresh seeds on which the winner is trained again; 0 picks no winner.", ge=0, le=10_000
    )
    rank_across: tuple[str, ...] = fixed(
        (), "Searched env.KEY names that leave the score's meaning alone, and so make no new task."
    )

    @property
    def ranking(self) -> Metric:
        return Metric.of(self.metric, self.direction)

    @property
    def has_own_score(self) -> bool:
        """Whether a trial's score can be other than its final return."""
        return self.method == "halving" or not self.ranking.is_final_return


@dataclasses.dataclass(frozen=True)
class Spec:
    base: Config
    settings: SweepSettings
    dimensions: dict[str, Dimension]

    @classmethod
    def checked(cls, base: Config, search: Any, options: Mapping[str, Any]) -> "Spec":
        settings = SweepSettings(**options)
        own_keys = (*settings.names(), "search", "preset")
        dataclasses.replace(base, also_known=own_keys).agent  # noqa: B018  (building it checks it)
        for name in set(base.unbound_agent.names()) & set(settings.names()):
            raise UsageError(f"The agent declares {name}, which is a setting of sweeps. Rename it.")
        if not isinstance(search, Mapping) or not search:
            raise UsageError("A sweep needs a [search] table, with a setting and its values.")
        dimensions: dict[str, Dimension] = {}
        for name, entry in space.entries(search):
            if name in dimensions:
                raise UsageError(f"search.{name} is given twice.")
            if name in _COMMON_TO_ALL_TRIALS:
                raise UsageError(
                    f"search.{name}: it is common to all trials. Set it outside [search]."
                )
            dimensions[name] = space.dimension(name, entry, whole=type(_current(base, name)) is int)

        method = settings.method
        if method == "auto":
            method = "random" if settings.trials else "grid"
        is_grid = method == "grid" or (method in _USUAL_ROUNDS and not settings.trials)
        trials = _grid_size(dimensions, settings) if is_grid else settings.trials
        if not trials:
            raise UsageError(f"A search with method = {method} needs trials = N.")
        _check_size(trials, base, settings)
        for name, dimension in dimensions.items():
            for value in dimension.extremes:
                _check_value(base, name, value, dimensions)
        for name in settings.rank_across:
            if name.lower() not in map(str.lower, dimensions):
                raise unknown("searched setting in rank_across", name, dimensions)
        if settings.rounds and method not in _USUAL_ROUNDS:
            raise UsageError(f'A {method} search has no rounds. Set method = "halving" or "pbt".')
        if method == "pbt":
            _check_pbt(base, settings.replace(trials=trials), dimensions)
        if method == "halving" and base.run.checkpoints == "off":  # survivors go on from them
            base = base.changed({"checkpoints": "while_running"})
        rounds = settings.rounds or _USUAL_ROUNDS.get(method, 0)
        return cls(base, settings.replace(method=method, trials=trials, rounds=rounds), dimensions)

    @property
    def is_grid(self) -> bool:
        """Halving and PBT start from the grid too, if they have as many trials as it has points."""
        lists = [each for each in self.dimensions.values() if isinstance(each, Choices)]
        size = math.prod(len(each.values) for each in lists) * (len(lists) == len(self.dimensions))
        return self.settings.method not in ("random", "optuna") and size == self.settings.trials

    @property
    def task_dimensions(self) -> dict[str, Dimension]:
        return tasks.task_of(self.dimensions, self.base.document, self.settings.rank_across)

    def as_toml(self) -> str:
        """A sweep file with every setting, which repeats the sweep."""
        own = "".join(toml.line(*item) + "\n" for item in self.settings.values().items())
        entries = {name: _entry(dimension) for name, dimension in self.dimensions.items()}
        if "search" in (of_agent := self.base.unbound_agent.values()):
            entries.setdefault("search", of_agent["search"])
        search = "".join(toml.line(*item) + "\n" for item in entries.items())
        return f"{own}\n{self.base.as_toml(stored=True, without='search')}\n[search]\n{search}"


def split(document: Mapping[str, Any]) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """A sweep file's search table, its settings as a sweep, and those of its runs.

    The table has taken the name of AlphaZero's `search`, so that setting stands inside it.
    """
    rest = toml.nested(document)
    options = {name: rest.pop(name) for name in SweepSettings.names() if name in rest}
    search = rest.pop("search", None)
    if isinstance(search, Mapping) and isinstance(search.get("search"), str | int | float):
        search = dict(search)
        rest["search"] = search.pop("search")
    return search, options, rest


def _current(base: Config, name: str) -> Any:
    if name.startswith("env."):
        parameters = {key.lower(): value for key, value in base.env.unwrapped.values().items()}
        return parameters.get(name.removeprefix("env.").lower())
    return (base.run.values() | base.unbound_agent.values()).get(name)


def _grid_size(dimensions: Mapping[str, Dimension], settings: SweepSettings) -> int:
    size = 1
    for name, dimension in dimensions.items():
        if not isinstance(dimension, Choices):
            raise UsageError(
                f"search.{name}: a grid needs points = N in a range. For a random search, set "
                "trials = N."
            )
        size *= len(dimension.values)
    if size > MAX_TRIALS:
        sizes = " × ".join(f"{len(d.extremes):,} {name}" for name, d in dimensions.items())
        raise UsageError(f"The grid of {sizes} has {size:,} trials; the limit is {MAX_TRIALS:,}.")
    if settings.trials not in (0, size):
        raise UsageError(f"trials = {settings.trials}, but the grid has {size}.")
    return size


def _check_size(trials: int, base: Config, settings: SweepSettings) -> None:
    seeds = base.run.seeds
    if trials * seeds > MAX_MEMBERS:
        raise UsageError(
            f"{trials:,} trials × {seeds:,} seeds are {trials * seeds:,} members; the limit is "
            f"{MAX_MEMBERS:,}."
        )
    if base.run.seed + seeds + settings.final_seeds - 1 > MAX_SEED:
        raise UsageError(f"seed = {base.run.seed} leaves no room for final_seeds below {MAX_SEED}.")


def _check_pbt(base: Config, settings: SweepSettings, dimensions: Mapping[str, Dimension]) -> None:
    for name in (name for name in dimensions if name not in base.agent.number_names()):
        raise UsageError(
            f"search.{name}: PBT can change only the agent's numbers while it trains. They are "
            f"{', '.join(base.agent.number_names())}."
        )
    obstacles = {
        "it needs two trials or more": settings.trials < 2,
        "a trial's curve is not its own, so it has no auc": settings.ranking.is_area,
        f"it writes {SCHEDULE} itself": base.run.setting_schedule,
        "a simulator on the host cannot be copied. Try halving": base.env.on_host,
    }
    for reason in filter(obstacles.get, obstacles):
        raise UsageError(f"PBT cannot run: {reason}.")


def objection(base: Config, trial: Mapping[str, Any]) -> UsageError | None:
    """Why a trial cannot be trained, if it cannot."""
    try:
        toml.spelled(list(trial.values()))
        config = base.changed(trial)
        config.agent.shard(config.run.shards).check(config.env)
        Timetable(config.run, config.agent)
    except UsageError as error:
        return error
    except TypeError as error:
        return UsageError(f"{error}.")
    return None


def _check_value(base: Config, name: str, value: Any, dimensions: Mapping[str, Dimension]) -> None:
    """A value may suit only the values that other settings are searched over."""
    error = objection(base, {name: value})
    ends = ({key: each.extremes[end] for key, each in dimensions.items()} for end in (0, -1))
    if error and all(objection(base, others | {name: value}) for others in ends):
        raise UsageError(f"search.{name}: {error}")


def _entry(dimension: Dimension) -> Any:
    if isinstance(dimension, Choices):
        return dimension.values
    return {"log" if dimension.log else "linear": [dimension.low, dimension.high]}
