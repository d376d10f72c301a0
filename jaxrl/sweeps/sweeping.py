"""Starting, resuming and growing a sweep: first its search, and then its winners' fresh seeds."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxrl import files
from jaxrl.config import Code, Config, Population
from jaxrl.engine import hosts
from jaxrl.files import transactions
from jaxrl.storage import Folder, code_versions
from jaxrl.sweeps import batches, growing, halving, pbt, winners
from jaxrl.sweeps.proposals import propose
from jaxrl.sweeps.results import Sweep
from jaxrl.sweeps.spec import Spec, split
from jaxrl.training.launch import Launch, write_records
from jaxrl.training.plan import PlannedWave, checkpoints_to_keep, plan, require_fusing


class Forecast(NamedTuple):
    """What a sweep would train. `waves` has only the first batch or round."""

    spec: Spec
    population: Population
    waves: list[PlannedWave]

    @property
    def programs(self) -> int:
        """How many training programs would be compiled."""
        population = self.population
        return len({(population.member(t.members[0]).signature(), t.layout) for t in self.waves})


def forecast(spec: Spec, folder: Folder) -> Forecast:
    population = Population(spec.base, propose(spec))
    require_fusing(population)
    waves = _checked_waves(spec, population, folder, is_new=True)
    spec.settings.ranking.require_logged(population, waves)
    return Forecast(spec, population, waves)


def start(launch: Launch, spec: Spec) -> Sweep:
    """In its own folder, the same sweep resumes and a larger one grows."""
    folder = launch.folder
    if hosts.least(folder.config.exists() and folder.sweep.exists()):
        with launch.writing():
            return _carry_on(launch, _read(folder, spec.base.code)[0], spec)
    with hosts.together():
        folder.require_unused()
    population = forecast(spec, folder).population
    with launch.creating(population, {folder.sweep.name: spec.as_toml()}):
        _search(launch, spec, population)
        return winners.confirm(launch, spec.base.code)


def resume(launch: Launch, code: Code, changes: Mapping[str, Any]) -> Sweep:
    with launch.writing():
        spec, search = _read(launch.folder, code)
        return _carry_on(launch, spec, growing.resized(spec, search, changes) if changes else spec)


def _carry_on(launch: Launch, stored: Spec, asked: Spec) -> Sweep:
    folder, code = launch.folder, stored.base.code
    grows = growing.grows(stored, asked, folder.path)

    def population() -> Population:
        return Population(
            stored.base, Sweep(folder.path, code).population.trials, folder.read_history()
        )

    if not hosts.least(folder.summary.exists() and "best" in folder.read_summary()):
        _search(launch, stored, population())
    elif not grows:
        launch.display.say(f"{folder.path} has finished. More trials or seeds would extend it.")
        return Sweep(folder.path, code)
    if grows:
        code_versions.require_unchanged(folder, before := population())
        spec, after = growing.grown(stored, asked, before)
        _checked_waves(spec, after, folder, is_new=False)
        saved = folder.progress()
        with transactions.changing(folder.path) as path:
            if hosts.is_primary():
                files.write_text(Folder(path).sweep, spec.as_toml())
                write_records(Folder(path), after, saved, {})
        _search(launch, spec, after)
    return winners.confirm(launch, code)


def _method(spec: Spec) -> Any:
    """A module with `scope`, which says what trains first, and `search`."""
    return {"halving": halving, "pbt": pbt}.get(spec.settings.method, batches)


def _search(launch: Launch, spec: Spec, population: Population) -> None:
    searching = dataclasses.replace(launch, finishers=(), has_sequel=True)
    _method(spec).search(searching, spec, population)


def _checked_waves(
    spec: Spec, population: Population, folder: Folder, is_new: bool
) -> list[PlannedWave]:
    saved, scope = [] if is_new else folder.progress(), _method(spec).scope(spec, population)
    if waves := plan(population, folder, saved, scope):
        checkpoints_to_keep(spec.base.run.checkpoints, folder, waves)
    return waves


def _read(folder: Folder, code: Code) -> tuple[Spec, Any]:
    search, options, settings = split(folder.read_settings(folder.sweep, "search"))
    return Spec.checked(Config(settings, code), search, options), search
