"""Carrying on with a run that was stopped, or that is given another length."""

import dataclasses
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl import files
from jaxrl.config import Code, Config, Population
from jaxrl.engine import hosts
from jaxrl.files import transactions
from jaxrl.storage import Folder, Progress, Run, checkpoints, code_versions, trained
from jaxrl.storage.progress import write_progress
from jaxrl.storage.summary import summarise
from jaxrl.training.launch import Launch, write_records
from jaxrl.training.plan import PlannedWave, plan
from jaxrl.training.timetable import stops_learning
from jaxrl_envs import UsageError

# What may change when a run continues: none of it touches what is learned.
_ADJUSTABLE = (
    *("total_steps", "log_every", "eval_every", "eval_episodes", "snapshot_every"),
    *("checkpoint_every", "checkpoints", "tensorboard", "seeds"),
)


def require_standalone(folder: Folder, changes: Mapping[str, Any]) -> None:
    path = folder.path.resolve()
    outer = Folder(path.parent)
    if outer.config.exists() and path == outer.extension.path:
        raise UsageError(f"This is part of a run. Continue it with: jaxrl resume {outer.path}")
    is_a_winner = outer.sweep.exists() and path.name.startswith(outer.winner.path.name)
    if is_a_winner and changes.keys() & {"total_steps", "seeds"}:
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
    config = _rescheduled(before, _adjusted(before, changes), saved)
    population, is_changed = Population(config), config.run != before.run
    if is_changed or not saved or not all(each.ended(config.run.total_steps) for each in saved):
        code_versions.require_unchanged(folder, population)
    waves = plan(population, folder, saved)
    outdoes_a_result = any(wave.progress.returns is not None for wave in waves)
    if outdoes_a_result and not launch.extends:
        _branch(launch, population, waves)
        return carry_on(launch, code, {})
    if is_changed:
        kept = launch.kept(population, trains=False)
        with transactions.changing(folder.path) as path:
            if hosts.is_primary():
                write_records(Folder(path), population, saved, kept)
        trained.remember(launch.extends or folder, config.code)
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
    if adjusted.run.seeds < config.run.seeds:
        raise UsageError(
            f"seeds = {adjusted.run.seeds}, but the run has {config.run.seeds} already."
        )
    return adjusted


def _rescheduled(before: Config, after: Config, saved: list[Progress]) -> Config:
    """From where the furthest wave stands, the schedules are those of a run of the new length.

    A `schedule_steps` that was set is kept, unless the learning rate would be zero beyond it.
    """
    old, total = before.run, after.run.total_steps
    taken = max((each.env_steps for each in saved), default=0)
    is_spent = stops_learning(after.run, after.agent)
    if total == old.total_steps and (not is_spent or taken >= total):
        return after
    if total <= taken:
        if total > taken - after.agent.steps_per_iteration and old.total_steps <= taken:
            return after.changed({"total_steps": old.total_steps})  # both round to the same
        raise UsageError(f"total_steps = {total:,}, but the run has taken {taken:,} already.")
    earlier = [each for each in old.earlier_schedules if each[0] <= taken]
    if taken > max((steps for steps, _ in earlier), default=0):
        earlier.append((taken, old.schedule_steps or old.total_steps))
    schedule_steps = 0 if is_spent else old.schedule_steps
    return after.changed({"earlier_schedules": earlier, "schedule_steps": schedule_steps})


def _branch(launch: Launch, population: Population, waves: list[PlannedWave]) -> None:
    """Make the extension's folder. The run stays as it is until that has finished."""
    folder, progress = launch.folder, launch.progress_after(waves)
    before = summarise(Run(folder.path, population.base.code).population, progress)
    earlier = launch.kept(population, trains=True).get("earlier", [])
    earlier.append({key: before[key] for key in ("env_steps", "members")})
    with transactions.changing(folder.path) as path:
        if hosts.is_primary():
            folder.forget_all_but(progress)
            staged = Folder(path).extension
            for each in (each for each in progress if each.iteration):
                _hand_over(folder, staged, each)
            for kept in filter(Path.exists, (folder.encoder, folder.games)):
                transactions.share(kept, staged.path / kept.name)
            if folder.metrics.exists():
                shutil.copyfile(folder.metrics, staged.metrics)
            write_records(staged, population, progress, {"earlier": earlier})


def _hand_over(folder: Folder, staged: Folder, progress: Progress) -> None:
    """Give an extension all that a wave goes on from, and its result so far as a snapshot."""
    with files.reading(policy := folder.policy(wave := progress.wave)):
        policy.stat()
    transactions.share(policy, staged.policy(wave))
    if progress.returns is not None:
        transactions.share(policy, staged.policy(wave, progress.env_steps))
    returns = progress.returns if progress.all_diverged else None
    write_progress(staged.policies(wave), progress.model_copy(update={"returns": returns}))
    if checkpoint := checkpoints.latest(folder.checkpoints(wave)):
        copy = staged.checkpoints(wave) / checkpoint.name
        shutil.copytree(checkpoint, copy, copy_function=transactions.share)
