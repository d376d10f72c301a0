"""Starting a run, and continuing one."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxrl.agents import PRETRAINING
from jaxrl.api.configuring import Algorithm, Environment, configure
from jaxrl.engine import devices, hosts
from jaxrl.runs import checkpoints, code_versions, extension, toml
from jaxrl.runs.code import Code
from jaxrl.runs.config import Config
from jaxrl.runs.display import Display
from jaxrl.runs.folder import Folder
from jaxrl.runs.launch import Launch
from jaxrl.runs.plan import plan
from jaxrl.runs.population import Population
from jaxrl.runs.recorder import Callback
from jaxrl.runs.run import Run
from jaxrl.runs.scratch import in_scratch
from jaxrl.runs.wave import Wave
from jaxrl.sweeps import sweeping
from jaxrl_envs import UsageError
from jaxrl_envs.errors import unknown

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
    chosen = configure(algorithm, environment, given, preset=preset, file=config, code=Code(trust))
    display = Display(progress)

    def train_in(folder: Folder) -> Run:
        unsaved = chosen.changed({"checkpoints": "off"})
        Launch(folder, display, callback, temporary=out is None).start(
            unsaved if out is None else chosen
        )
        return Run(folder.path, chosen.code)

    return in_scratch(train_in) if out is None else train_in(Folder(out))


def pretrain(kind: str, environment: Environment = "lane", /, **settings: Any) -> Run:
    """Train a `supervised` or `vae` encoder of camera frames. The other arguments are `train`'s."""
    if kind.lower() not in PRETRAINING:
        raise unknown("kind of pretraining", kind, PRETRAINING)
    return train(kind, environment, **settings)


def resume(
    path: Path | str,
    /,
    *,
    callback: Callback | None = None,
    progress: bool = True,
    trust: Iterable[Any] = (),
    **settings: Any,
) -> Run:
    """Continue a stopped run or sweep, or extend a run with a larger `total_steps`.

    An extension follows the schedules of a run of the new length. The run keeps its result until
    the extension has finished, and then keeps that policy as a snapshot.

    `trust` lists the user's own code that the run names, as names or objects. Of `settings`, only
    the run's length and how it logs, evaluates and saves can change.
    """
    devices.set_up()
    code, folder, display = Code(trust), Folder(path), Display(progress)
    folder.require_run()
    launch = Launch(folder, display, callback)
    if folder.sweep.exists():
        if settings:
            raise UsageError("A sweep's settings cannot change once it has begun.")
        return sweeping.resume(launch, code)
    _require_standalone(folder, toml.nested(settings))
    with launch.writing():
        _carry_on(launch, code, toml.nested(settings))
    return Run(path, code)


def _require_standalone(folder: Folder, changes: Mapping[str, Any]) -> None:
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


def _carry_on(launch: Launch, code: Code, changes: Mapping[str, Any]) -> None:
    folder = launch.folder
    if folder.extension.config.exists():
        with hosts.together():
            if hosts.is_primary():
                folder.extension.settle()
        inner = dataclasses.replace(launch, folder=folder.extension, extends=folder)
        return _carry_on(inner, code, changes)
    saved, before = folder.waves(), Run(folder.path, code).population.base
    config = extension.rescheduled(before, _adjusted(before, changes), saved)
    population, is_changed = Population(config), config.run != before.run
    if is_changed or not saved or not all(wave.ended(config.run.total_steps) for wave in saved):
        code_versions.require_unchanged(folder, population)
    tasks = plan(population, folder, saved)
    outdoes_a_result = any(task.wave.returns is not None for task in tasks)
    if outdoes_a_result and not launch.extends:
        launch.branch(population, tasks)
        return _carry_on(launch, code, {})
    if is_changed:
        launch.reconfigure(population, saved)
    if not tasks and not launch.extends:
        launch.display.say(f"{folder.path} has finished. {_way_on(folder, saved)}")
    return launch.finish(population, tasks)


def _way_on(folder: Folder, saved: list[Wave]) -> str:
    sound = [wave for wave in saved if not wave.all_diverged]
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
