"""Starting a run, and continuing one."""

import contextlib
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxrl.api.configuring import Algorithm, Environment, configure
from jaxrl.engine import devices, hosts
from jaxrl.runs import execution, files, toml
from jaxrl.runs.code import Code
from jaxrl.runs.config import Config
from jaxrl.runs.display import Display
from jaxrl.runs.folder import Folder
from jaxrl.runs.plan import check_disk, plan
from jaxrl.runs.population import Population
from jaxrl.runs.recorder import Callback
from jaxrl.runs.run import Run
from jaxrl_envs import UsageError

# What may change when a run continues: none of it touches what is learned.
_ADJUSTABLE = (
    "total_steps",
    "log_every",
    "eval_every",
    "eval_episodes",
    "snapshot_every",
    "checkpoint_every",
    "checkpoints",
    "tensorboard",
)


def train(
    algorithm: Algorithm,
    environment: Environment,
    /,
    *,
    out: Path | str | None = None,
    env_params: Mapping[str, Any] | None = None,
    preset: str = "default",
    config: Path | str | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    trust: Iterable[Any] = (),
    **settings: Any,
) -> Run:
    """Train, and give the run with its metrics and policies.

    Args:
        algorithm: A built-in name, `module:factory`, an `Agent` or its class.
        environment: A built-in name, `module:factory`, an `Env` or its factory.
        out: The run folder, which must not hold anything yet. Without one, nothing outlasts the
            run that is returned.
        env_params: The environment's parameters.
        preset: The tuned settings to start from.
        config: A TOML file of settings, which override the preset's.
        callback: Called with each row of metrics, as a dict.
        progress: Whether to report on standard error.
        trust: Code that `config` or `init_from` names, and that may be imported.
        **settings: `seed`, `seeds`, and all else that `jaxrl config` lists. These come last.
    """
    devices.set_up()
    given = toml.merged(toml.nested(settings), toml.nested({"env": env_params or {}}))
    chosen = configure(algorithm, environment, given, preset=preset, file=config, trust=trust)
    if out is not None:
        return start(chosen, Folder(out), callback, progress)
    if hosts.several():
        raise UsageError("A run over several hosts needs out=, a folder that all of them share.")
    with contextlib.ExitStack() as cleanup:
        scratch = tempfile.mkdtemp(prefix="jaxrl-")
        cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        run = start(
            chosen.changed({"checkpoints": "off"}), Folder(scratch), callback, progress, kept=False
        )
        weakref.finalize(run, cleanup.pop_all().close)
        return run


def start(
    config: Config, folder: Folder, callback: Callback | None, progress: bool, kept: bool = True
) -> Run:
    """Everything is checked before the folder is made."""
    folder.require_unused()
    population, display = Population(config), Display(progress and hosts.is_primary())
    tasks = plan(population, folder, [])
    check_disk(population, folder, tasks)
    recorded = config.changed({"members_per_device": tasks[0].layout.width}).as_toml()
    hosts.wait_for_all()
    with execution.writing(folder):
        if hosts.is_primary():
            folder.require_unused()
            files.write_text(folder.config, recorded)
        display.say(execution.describe(population, tasks))
        if kept:
            display.say(f"If it stops, continue with: {execution.resume_command(folder)}")
        execution.execute(population, folder, tasks, display, callback)
        if kept:
            execution.draw_curve(population, folder)
    return Run(folder.path, config.code)


def resume(
    path: Path | str,
    /,
    *,
    callback: Callback | None = None,
    progress: bool = True,
    trust: Iterable[Any] = (),
    **settings: Any,
) -> Run:
    """Continue a stopped run from its last checkpoint, or extend one with a larger `total_steps`.

    `trust` lists the user's own code that the run names, as names or objects. Of `settings`, only
    the run's length and how it logs, evaluates and saves can change.
    """
    devices.set_up()
    code, folder, display = Code(trust), Folder(path), Display(progress and hosts.is_primary())
    folder.require_run()
    with execution.writing(folder):
        before, saved = Run(path, code).population, folder.waves()
        config = _adjusted(before.base, toml.nested(settings))
        population = Population(config, before.trials)
        _check_continuation(population, folder, max((w.env_steps for w in saved), default=0))
        tasks = plan(population, folder, saved)
        hosts.wait_for_all()
        if settings and hosts.is_primary():
            files.write_text(folder.config, config.as_toml())
        if not tasks:
            display.say(f"{folder.path} has finished. A larger total_steps extends it.")
            if (
                folder.summary.exists()
                and folder.read_summary()["finished"]
                and folder.curve.exists()
            ):
                return Run(path, code)
        else:
            display.say(execution.describe(population, tasks))
            _mention_spent_schedule(config, display)
        execution.execute(population, folder, tasks, display, callback)
        execution.draw_curve(population, folder)
    return Run(path, code)


def _adjusted(config: Config, changes: Mapping[str, Any]) -> Config:
    adjusted = config.changed(changes)
    adjusted.unbound_agent  # noqa: B018  (it suggests the right name for a misspelt setting)
    for name in changes.keys() - set(_ADJUSTABLE):
        raise UsageError(
            f"{name} cannot change in the middle of a run; only {', '.join(_ADJUSTABLE)} can. "
            "To go on from its policy with other settings, train with init_from."
        )
    if adjusted.run.total_steps == config.run.total_steps:
        return adjusted
    return adjusted.changed({"schedule_steps": config.run.schedule_steps or config.run.total_steps})


def _check_continuation(population: Population, folder: Folder, env_steps: int) -> None:
    config = population.base
    size, total = config.agent.steps_per_iteration, config.run.total_steps
    if total <= env_steps - size:
        raise UsageError(f"total_steps = {total:,}, but the run has taken {env_steps:,} already.")
    if env_steps and folder.summary.exists():
        then, now = folder.read_summary()["environment_version"], config.env.version
        if then != now:
            raise UsageError(
                f"The run began in version {then} of its environment, which is now at version "
                f"{now}. A new run can start from its policies with init_from={folder.path}."
            )


def _mention_spent_schedule(config: Config, display: Display) -> None:
    run = config.run
    if 0 < run.schedule_steps < run.total_steps and config.agent.final_learning_rate == 0:
        display.say(
            f"Schedules keep their length, so the learning rate is zero from step "
            f"{run.schedule_steps:,} on and nothing more is learned. To learn more, start a new "
            "run with init_from."
        )
