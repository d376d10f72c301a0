"""Running a sweep: the search, and then its winner again on seeds that chose nothing."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax.flatten_util import ravel_pytree

from jaxrl import files
from jaxrl.config import Code, Config, Population, encoders
from jaxrl.engine import hosts
from jaxrl.evaluation import statistics
from jaxrl.storage import Folder, Run
from jaxrl.sweeps.proposals import propose
from jaxrl.sweeps.results import Sweep, Trial
from jaxrl.sweeps.spec import Spec, split
from jaxrl.sweeps.tasks import in_words, is_the_usual
from jaxrl.training.launch import Launch
from jaxrl.training.plan import PlannedWave, checkpoints_to_keep, plan, require_fusing
from jaxrl_envs import UsageError

# Up to a wave of this size, spare places cost the winner's run less than a compilation would.
_MOST_SHARED_PLACES = 64


class Forecast(NamedTuple):
    """What a sweep would train. For Optuna, `waves` covers only the first batch."""

    spec: Spec
    population: Population
    waves: list[PlannedWave]

    @property
    def programs(self) -> int:
        """How many training programs would be compiled."""
        population = self.population
        return len({(population.member(t.members.start).signature(), t.layout) for t in self.waves})


def forecast(spec: Spec, folder: Folder) -> Forecast:
    population = Population(spec.base, propose(spec))
    require_fusing(population)
    waves = plan(population, folder, [])
    checkpoints_to_keep(spec.base.run.checkpoints, folder, waves)
    return Forecast(spec, population, waves)


def start(launch: Launch, spec: Spec) -> Sweep:
    """The same sweep in the same folder resumes."""
    folder = launch.folder
    if hosts.least(folder.config.exists() and folder.sweep.exists()):
        if not _is_same(_read(folder, spec.base.code), spec):
            raise UsageError(f"{folder.path} holds another sweep, which is never overwritten.")
        return resume(launch, spec.base.code)
    with hosts.together():
        folder.require_unused()
    _, population, waves = forecast(spec, folder)
    texts = {folder.sweep.name: spec.as_toml(), folder.trials.name: _lines(population.trials)}
    with launch.creating(spec.base, texts):
        return _carry_out(launch, spec, population, waves)


def resume(launch: Launch, code: Code) -> Sweep:
    folder = launch.folder
    with launch.writing():
        spec, sweep = _read(folder, code), Sweep(folder.path, code)
        if hosts.least(folder.summary.exists() and "best" in folder.read_summary()):
            launch.display.say(f"{folder.path} has finished.")
            return sweep
        population = Population(spec.base, sweep.population.trials)
        return _carry_out(launch, spec, population, plan(population, folder, folder.progress()))


def _carry_out(
    launch: Launch, spec: Spec, population: Population, waves: list[PlannedWave]
) -> Sweep:
    folder, code, done = launch.folder, spec.base.code, list(waves)
    searching = dataclasses.replace(launch, finishers=(), has_sequel=True)
    searching.execute(population, waves)
    while len(population.trials) < spec.settings.trials:
        ranked = [trial.settings for trial in Sweep(folder.path, code).trials]
        population = Population(spec.base, [*population.trials, *propose(spec, ranked)])
        done += (waves := plan(population, folder, folder.progress()))
        launch.write(folder.trials, _lines(population.trials))
        dataclasses.replace(searching, part_of=folder).execute(population, waves)

    sweep = Sweep(folder.path, code)
    launch.write(folder.path / "results.csv", sweep.tidy_csv())
    records, best = [], None
    for trial, place in sweep.winners:
        _require_its_own(sweep, trial, place)
        config = population.config(trial.members[0])
        plain = {"seeds": 1, "checkpoints": "auto", "members_per_device": 0}
        launch.write(place.path.with_suffix(".toml"), config.changed(plain).as_toml(stored=True))
        where = f" with {in_words(trial.task)}" if trial.task else ""
        launch.display.say(f"Trial {trial.number} won{where}. Training it again on fresh seeds.")
        like = next((wave for wave in done if trial.members[0] in wave.members), None)
        records.append(_record(sweep, trial, _train_again(launch, spec, config, place, like)))
        best = records[-1] if place.path == folder.winner.path else best
    launch.write(
        folder.summary, files.json_text(sweep.summary | {"best": best, "winners": records})
    )
    return Sweep(folder.path, code)


def _require_its_own(sweep: Sweep, trial: Trial, place: Folder) -> None:
    """A sweep that 0.1.0 began may have crowned a trial of another task."""
    stored = place.read_settings(place.config) if place.config.exists() else sweep.config
    if is_the_usual(trial.task, sweep.config) and not is_the_usual(trial.task, stored):
        raise UsageError(f"{place.path} holds another task's winner. Move it away, and resume.")


def _train_again(
    launch: Launch, spec: Spec, config: Config, folder: Folder, like: PlannedWave | None
) -> Run:
    again = dataclasses.replace(launch, folder=folder, callback=None, part_of=launch.folder)
    if hosts.least(folder.config.exists()):
        with again.writing():
            population = Run(folder.path, config.code).population
            again.finish(population, plan(population, folder, folder.progress()))
    else:
        fresh = {"seed": config.run.seed + config.run.seeds, "seeds": spec.settings.final_seeds}
        shared = like.layout if like and like.layout.members <= _MOST_SHARED_PLACES else None
        again.start(config.changed(fresh), shared)
    return Run(folder.path, config.code)


def _record(sweep: Sweep, trial: Trial, run: Run) -> dict[str, Any]:
    """A winner's entry in summary.json."""
    diverged = np.isnan(run.returns)
    floor = statistics.lowest_seen(sweep.lowest_return(trial.task), run.metrics["eval_return"])
    mean, low, high = statistics.mean_estimate(np.where(diverged, floor, run.returns))
    return {
        "trial": trial.number,
        "settings": {k: value for k, value in trial.settings.items() if k not in trial.task},
        "task": trial.task,
        "folder": run.path.name,
        "seeds": [member["seed"] for member in run.summary["members"]],
        "diverged": int(diverged.sum()),
        "return_mean": None if diverged.all() else mean,
        "return_interval": None if np.isnan(low) else [low, high],
    }


def _is_same(first: Spec, second: Spec) -> bool:
    paths = [Path(spec.base.run.encoder) for spec in (first, second) if spec.base.run.encoder]
    weights = {ravel_pytree(encoders.read(path))[0].tobytes() for path in paths}
    return first.as_toml() == second.as_toml() and len(weights) < 2


def _read(folder: Folder, code: Code) -> Spec:
    search, options, settings = split(folder.read_settings(folder.sweep, "search"))
    return Spec.checked(Config(settings, code), search, options)


def _lines(trials: Sequence[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(trial) + "\n" for trial in trials)
