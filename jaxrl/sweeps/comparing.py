"""Running a comparison: every pair is checked, and then each trains in a folder of its own."""

import contextlib
import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxrl.config import Code, Config, Population, toml
from jaxrl.engine import hosts
from jaxrl.storage import Folder, Run, code_versions, trained
from jaxrl.sweeps import growing, sweeping, tasks
from jaxrl.sweeps.comparison import Comparison, is_finished, must_grow, run_of, sizes
from jaxrl.sweeps.configuring import configured, specified
from jaxrl.sweeps.pairs import CODE_KEYS, Pair, Reference, as_toml, code_names, rank_across
from jaxrl.sweeps.spec import Spec, split
from jaxrl.training import resuming
from jaxrl.training.launch import Launch
from jaxrl.training.plan import PlannedWave, checkpoints_to_keep, plan, require_fusing
from jaxrl.training.recorder import StopTraining
from jaxrl_envs import UsageError

DEFAULT_SEEDS = 10  # of a pair without a search: as many as a winner gets
_MOST_REFUSALS = 12


class PlannedPair(NamedTuple):
    pair: Pair
    population: Population  # with all its seeds
    spec: Spec | None  # if it has a search
    begun: Run | None
    waves: list[PlannedWave]  # of what has not begun

    @property
    def config(self) -> Config:
        return self.population.base

    @property
    def members(self) -> int:
        """Those of a search include its winner's."""
        search = self.spec.settings if self.spec else None
        seeds = self.config.run.seeds
        return search.trials * seeds + search.final_seeds if search else seeds

    @property
    def status(self) -> str:
        if not self.begun:
            return "new"
        return "finished" if is_finished(self.pair, self.begun) else "begun"


class Forecast(NamedTuple):
    """What a comparison would train."""

    pairs: list[PlannedPair]

    @property
    def programs(self) -> int:
        """How many training programs the pairs that have not begun would compile."""
        return len(
            {
                (each.population.member(wave.members[0]).signature(), wave.layout)
                for each in self.pairs
                for wave in each.waves
            }
        )


def forecast(pairs: Sequence[Pair], reference: Reference, folder: Folder, code: Code) -> Forecast:
    """It refuses all the pairs that cannot be trained in one message."""
    for name in {pair.environment for pair in pairs} if reference else ():
        if name.lower() not in reference:
            raise UsageError(f"[reference] lacks {name}. Give every environment one, or none.")
    stored = Comparison(folder.path).pairs if folder.comparison.exists() else []
    before = {pair.name: pair for pair in stored}
    planned, refused = [], dict[str, list[Pair]]()
    for pair in pairs:
        try:
            planned.append(_planned(pair, before.get(pair.name), folder, code))
        except UsageError as error:
            refused.setdefault(str(error), []).append(pair)
    if refused:
        lines = [f"  {', '.join(map(str, each))}: {cause}" for cause, each in refused.items()]
        raise UsageError(
            f"{len(pairs) - len(planned):,} of {len(pairs):,} pairs cannot be trained, so none "
            "was.\n" + "\n".join(lines[:_MOST_REFUSALS]) + "\nSettings for only some pairs go in a "
            "table [only.ALGORITHM], [only.ENVIRONMENT] or [only.ALGORITHM.ENVIRONMENT], where "
            "skip = true leaves them out."
        )
    _require_common_tasks(planned)
    return Forecast(planned)


def start(launch: Launch, pairs: Sequence[Pair], reference: Reference, code: Code) -> Comparison:
    """In a folder that holds a comparison, it trains only what that lacks."""
    folder = launch.folder
    with hosts.together():
        if not folder.comparison.exists():
            folder.require_unused()
    planned = forecast(pairs, reference, folder, code).pairs
    with launch.writing():
        everything = {each.pair.name: each.pair for each in planned}
        if folder.comparison.exists():  # a pair that has begun stays, even if it is not listed
            stored = Comparison(folder.path, code)
            kept = {pair.name: pair for pair in stored.pairs if pair[:2] in stored.runs}
            everything, reference = kept | everything, reference or stored.reference
        launch.write(folder.comparison, as_toml(list(everything.values()), reference))
        trained.remember(folder, code)
        places = [pair.name for pair in Comparison(folder.path).pairs]
        left = [each for each in planned if each.status != "finished"]
        if not left:
            launch.display.say(f"{folder.path} has finished.")
        elif not launch.temporary:
            launch.display.say(f"If it stops, continue with: {_resume_command(folder, pairs)}")
        with contextlib.suppress(StopTraining):
            for number, each in enumerate(left, 1):
                launch.display.say(f"Pair {number} of {len(left)}: {each.pair}")
                _train(_telling(launch, places.index(each.pair.name)), each)
    return Comparison(folder.path, code)


def resume(launch: Launch, code: Code, changes: Mapping[str, Any]) -> Comparison:
    if changes:
        raise UsageError("To add seeds or pairs, change the file and run jaxrl sweep again.")
    return start(launch, Comparison(launch.folder.path).pairs, {}, code)


def _planned(pair: Pair, before: Pair | None, parent: Folder, code: Code) -> PlannedPair:
    settings, folder = pair.settings, Folder(parent.path / pair.name)
    for key in CODE_KEYS:
        code.require_allowed(key, settings.get(key, ""))
    spec = _search(pair, code) if "search" in settings else None
    config = spec.base if spec else _plain_run(pair, code)
    wanted: dict[str, Any] = {"seeds": config.run.seeds}  # recorded, even where they are defaults
    if spec:
        wanted |= {key: getattr(spec.settings, key) for key in ("method", "trials", "final_seeds")}
    pair = pair._replace(settings=settings | wanted)
    as_toml([pair], {})  # it must be fit to record

    if before and (begun := run_of(pair, parent.path, code)):
        _require_the_same(pair, before, begun, spec)
        held = {name: max(size, wanted[name]) for name, size in sizes(begun).items()}
        pair = pair._replace(settings=pair.settings | held)
        if not is_finished(pair, begun):
            code_versions.require_unchanged(begun.folder, begun.population)
        return PlannedPair(pair, Population(config), spec, begun, [])
    if parent.comparison.exists():
        folder.require_unused()
    if spec:
        search = sweeping.forecast(spec, folder)
        return PlannedPair(pair, search.population, spec, None, search.waves)
    require_fusing(population := Population(config))
    waves = plan(population, folder, [])
    checkpoints_to_keep(config.run.checkpoints, folder, waves)
    return PlannedPair(pair, population, None, None, waves)


def _plain_run(pair: Pair, code: Code) -> Config:
    settings: toml.Document = {"seeds": DEFAULT_SEEDS} | split(pair.settings)[2]
    return configured(settings["algorithm"], settings["environment"], settings, code)


def _search(pair: Pair, code: Code) -> Spec:
    settings, searched = pair.settings, [name.lower() for name in pair.settings["search"]]
    across = [name for name in rank_across(pair) if name.lower() in searched]
    names = settings["algorithm"], settings["environment"]
    spec = specified(*names, settings | {"rank_across": across}, code)
    for name in spec.task_dimensions:
        raise UsageError(
            f"search.{name} changes the task, so the pair would have no single winner. List a "
            "name for each task under environment; or, if it does not, add it to rank_across."
        )
    if not spec.settings.final_seeds:
        raise UsageError("A comparison is between winners, so final_seeds cannot be 0.")
    return spec


def _require_the_same(pair: Pair, before: Pair, begun: Run, spec: Spec | None) -> None:
    """But for its sizes, and the values that a grid gains."""
    may_differ = {*sizes(begun), *["search"] * (bool(spec) and "search" in before.settings)}
    for name in before.settings | pair.settings:
        then, now = before.settings.get(name), pair.settings.get(name)
        if now != then and name not in may_differ:
            was, asked = ("unset" if x is None else toml.spelled(x) for x in (then, now))
            raise UsageError(
                f"{name} was {was} when it began, and is now {asked}. What was trained is never "
                "overwritten: give it a new name, or choose another folder."
            )
    if spec and (must_grow(pair, begun) or pair.settings["search"] != before.settings["search"]):
        search, options, _ = split(begun.folder.read_settings(begun.folder.sweep, "search"))
        growing.grows(Spec.checked(begun.population.base, search, options), spec, begun.path)


def _require_common_tasks(planned: Sequence[PlannedPair]) -> None:
    """A preset may set an environment's parameters, and then its scores mean something else."""
    first: dict[str, tuple[Pair, dict[str, Any]]] = {}
    for pair, config in ((each.pair, each.config) for each in planned):
        parameters = config.env.unwrapped.values() | config.document.get("env", {})
        flat = {f"env.{name.lower()}": value for name, value in parameters.items()}
        task = tasks.task_of(flat, config.document, rank_across(pair))
        other, expected = first.setdefault(pair.environment, (pair, task))
        for name in (name for name in task if task[name] != expected.get(name, task[name])):
            raise UsageError(
                f"{other} has {name} = {expected[name]!r} and {pair} has {task[name]!r}, which "
                f"makes two tasks. Set it for both under [only.{toml.spelled(pair.environment)}]; "
                f'or, if their scores are comparable, set rank_across = ["{name}"].'
            )


def _train(launch: Launch, planned: PlannedPair) -> None:
    pair, config, spec, begun = planned.pair, planned.config, planned.spec, planned.begun
    own = dataclasses.replace(
        launch, folder=Folder(launch.folder.path / pair.name), part_of=launch.folder
    )
    if spec and begun and not must_grow(pair, begun):  # whatever has become of its preset
        sweeping.resume(own, config.code, {})
    elif spec:
        sweeping.start(own, spec)
    elif begun:
        with own.writing():
            resuming.carry_on(own, config.code, {"seeds": pair.settings["seeds"]})
    else:
        own.start(config)


def _telling(launch: Launch, place: int) -> Launch:
    """A callback's rows say which pair they belong to."""
    if (callback := launch.callback) is None:
        return launch
    return dataclasses.replace(launch, callback=lambda row: callback(row | {"pair": place}))


def _resume_command(folder: Folder, pairs: Sequence[Pair]) -> str:
    trust = [word for name in code_names(pairs) for word in ("--trust", name)]
    return shlex.join(["jaxrl", "resume", str(folder.path), *trust])
