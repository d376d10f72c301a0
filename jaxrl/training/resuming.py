"""Carrying on with a run that was stopped, or that is given another length."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxrl.config.code import Code
from jaxrl.config.config import Config
from jaxrl.config.population import Population
from jaxrl.engine import hosts
from jaxrl.storage import checkpoints, code_versions
from jaxrl.storage.folder import Folder
from jaxrl.storage.progress import Progress
from jaxrl.storage.run import Run
from jaxrl.training import extension
from jaxrl.training.launch import Launch
from jaxrl.training.plan import plan
from jaxrl_envs import UsageError

# What may change when a run continues: none of it touches what is learned.
_ADJUSTABLE = (
    *("total_steps", "log_every", "eval_every", "eval_episodes", "snapshot_every"),
    *("checkpoint_every", "checkpoints", "tensorboard"),
)


def require_standalone(folder: Folder, changes: Mapping[str, Any]) -> None:
    path = folder.path.resolve()
    outer = Folder(path.parent)
    if outer.config.exists() and path == outer.extension.path:
        raise UsageError(f"This is part of a run. Continue it with: jaxrl resume {outer.path}")
    is_a_winner = outer.sweep.exists() and path.name.startswith(outer.winner.path.name)
    if is_a_winner and "total_steps" in changes:
        raise UsageError(
            f"The sweep in {outer.path} reports this run's score, so it cannot change. Extend a "
            f"copy of it, or train a longer run with --config {folder.config}."
        )


def carry_on(launch: Launch, code: Code, changes: Mapping[str, Any]) -> None:
    folder = launch.folder
    if folder.extension.config.exists():
        with hosts.together():
            if hosts.is_primary():
                folder.extension.settle()
        inner = dataclasses.replace(launch, folder=folder.extension, extends=folder)
        return carry_on(inner, code, changes)
    saved, before = folder.progress(), Run(folder.path, code).population.base
    config = extension.rescheduled(before, _adjusted(before, changes), saved)
    population, is_changed = Population(config), config.run != before.run
    if is_changed or not saved or not all(each.ended(config.run.total_steps) for each in saved):
        code_versions.require_unchanged(folder, population)
    waves = plan(population, folder, saved)
    outdoes_a_result = any(wave.progress.returns is not None for wave in waves)
    if outdoes_a_result and not launch.extends:
        launch.branch(population, waves)
        return carry_on(launch, code, {})
    if is_changed:
        launch.reconfigure(population, saved)
    if not waves and not launch.extends:
        launch.display.say(f"{folder.path} has finished. {_way_on(folder, saved)}")
    return launch.finish(population, waves)


def _way_on(folder: Folder, saved: list[Progress]) -> str:
    sound = [each.wave for each in saved if not each.all_diverged]
    if not sound:
        return "Every member diverged."
    if all(checkpoints.latest(folder.checkpoints(wave)) for wave in sound):
        return "A larger total_steps extends it."
    return f"It kept no checkpoint, but a new run can go on from it with init_from={folder.path}."


def _adjusted(config: Config, changes: Mapping[str, Any]) -> Config:
    adjusted = config.changed(changes)
    adjusted.unbound_agent  # noqa: B018  (it suggests the right name for a misspelt setting)
    for name in changes.keys() - set(_ADJUSTABLE):
        raise UsageError(
            f"{name} cannot change in the middle of a run; only {', '.join(_ADJUSTABLE)} can. "
            "To go on from its policy with other settings, train with init_from."
        )
    return adjusted
