"""Giving a run another length: its schedules, and the folder in which it trains meanwhile."""

import shutil
from typing import Any

from jaxrl import files
from jaxrl.config.config import Config
from jaxrl.files import transactions
from jaxrl.storage import checkpoints
from jaxrl.storage.folder import Folder
from jaxrl.storage.progress import Progress, write_progress
from jaxrl.training.timetable import stops_learning
from jaxrl_envs import UsageError


def rescheduled(before: Config, after: Config, saved: list[Progress]) -> Config:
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


def earlier_results(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """For an extension's summary: what the run had come to at each of its lengths."""
    return [*summary.get("earlier", []), {key: summary[key] for key in ("env_steps", "members")}]


def branch(folder: Folder, staged: Folder, saved: list[Progress]) -> None:
    """Give an extension all that it goes on from, and the results so far as snapshots."""
    for progress in saved:
        wave = progress.wave
        with files.reading(folder.policy(wave)):
            folder.policy(wave).stat()
        transactions.share(folder.policy(wave), staged.policy(wave))
        if progress.returns is not None:
            transactions.share(folder.policy(wave), staged.policy(wave, progress.env_steps))
        returns = progress.returns if progress.all_diverged else None
        write_progress(staged.policies(wave), progress.model_copy(update={"returns": returns}))
        if checkpoint := checkpoints.latest(folder.checkpoints(wave)):
            copy = staged.checkpoints(wave) / checkpoint.name
            shutil.copytree(checkpoint, copy, copy_function=transactions.share)
    if folder.encoder.exists():
        transactions.share(folder.encoder, staged.encoder)
    if folder.metrics.exists():
        shutil.copyfile(folder.metrics, staged.metrics)
