"""Training each task's best trial again, on seeds that chose nothing."""

import dataclasses
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl import files
from jaxrl.config import Code, Config
from jaxrl.engine import hosts
from jaxrl.evaluation import statistics
from jaxrl.storage import Folder, Progress, Run
from jaxrl.sweeps.results import Sweep, Trial
from jaxrl.sweeps.tasks import in_words
from jaxrl.training import resuming
from jaxrl.training.launch import Launch
from jaxrl.training.plan import plan

_OF_ONE_SEED = {"seeds": 1, "checkpoints": "auto", "members_per_device": 0}


def confirm(launch: Launch, code: Code) -> Sweep:
    """The summary gains `best`, which marks the sweep as finished."""
    folder, sweep = launch.folder, Sweep(launch.folder.path, code)
    launch.write(folder.path / "results.csv", sweep.tidy_csv())
    run, records, best = sweep.population.base.run, [], None
    fresh = {"seed": run.seed + run.seeds, "seeds": sweep.settings.final_seeds}
    configs = {place.path: sweep.population.config(x.members[0]) for x, place in sweep.winners}
    _set_aside(folder, {path: config.changed(fresh) for path, config in configs.items()}, code)
    for trial, place in sweep.winners:
        config = configs[place.path]
        text = config.changed(_OF_ONE_SEED).as_toml(stored=True)
        launch.write(place.path.with_suffix(".toml"), text)
        where = f" with {in_words(trial.task)}" if trial.task else ""
        launch.display.say(f"Trial {trial.number} won{where}. It is scored on fresh seeds.")
        again = dataclasses.replace(launch, folder=place, callback=None, part_of=folder)
        _train(again, config.changed(fresh), sweep.progress_of(trial.members[0]))
        records.append(_record(sweep, trial, Run(place.path, code)))
        best = records[-1] if place.path == folder.winner.path else best
    summary = sweep.summary | {"best": best, "winners": records}
    launch.write(folder.summary, files.json_text(summary))
    return Sweep(folder.path, code)


def _set_aside(folder: Folder, wanted: dict[Path, Config], code: Code) -> None:
    """Keep under earlier/ the runs of those that won before the sweep grew, and no longer do."""

    def text(config: Config) -> str:
        return config.changed(_OF_ONE_SEED).as_toml(stored=True)

    hosts.wait_for_all()
    with hosts.together():
        for path in folder.path.glob("best*/") if hosts.is_primary() else ():
            if not Folder(path).config.exists():
                continue
            if path not in wanted or text(wanted[path]) != text(Run(path, code).population.base):
                (earlier := folder.path / "earlier").mkdir(exist_ok=True)
                places = (earlier / f"{path.name}.{number}" for number in itertools.count(1))
                path.with_suffix(".toml").unlink(missing_ok=True)
                path.rename(next(place for place in places if not place.exists()))


def _train(launch: Launch, config: Config, like: Progress) -> None:
    folder = launch.folder
    if not hosts.least(folder.config.exists()):
        return launch.start(config, like)
    with launch.writing():
        population = Run(folder.path, config.code).population
        if len(population) < config.run.seeds:
            return resuming.carry_on(launch, config.code, {"seeds": config.run.seeds})
        return launch.finish(population, plan(population, folder, folder.progress()))


def _record(sweep: Sweep, trial: Trial, run: Run) -> dict[str, Any]:
    """A winner's entry in summary.json."""
    diverged, metric = np.isnan(run.returns), sweep.settings.ranking

    def estimate(name: str, scores: np.ndarray, worst: float) -> dict[str, Any]:
        mean, low, high = statistics.mean_estimate(np.where(diverged, worst, scores))
        return {
            f"{name}_mean": None if diverged.all() or np.isnan(mean) else mean,
            f"{name}_interval": None if np.isnan(low) else [low, high],
        }

    floor = statistics.lowest_seen(sweep.lowest_return(trial.task), run.metrics["eval_return"])
    record = {
        "trial": trial.number,
        "settings": {k: value for k, value in trial.settings.items() if k not in trial.task},
        **({"schedule": trial.schedule} if sweep.settings.method == "pbt" else {}),
        "task": trial.task,
        "folder": run.path.name,
        "seeds": [member["seed"] for member in run.summary["members"]],
        "diverged": int(diverged.sum()),
        **estimate("return", run.returns, floor),
    }
    if metric.is_final_return:
        return record
    scores = metric.scores(run.metrics, len(diverged))
    rivals = [each.score for each in sweep.trials if each.task == trial.task]
    return record | estimate("score", scores, metric.worst(np.append(scores, rivals)))
