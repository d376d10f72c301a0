"""Starting a run, and continuing one."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxrl.agents import PRETRAINING
from jaxrl.api.configuring import Algorithm, Environment, configure
from jaxrl.engine import devices
from jaxrl.runs import toml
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
    with launch.writing():
        saved = folder.waves()
        config = _adjusted(Run(path, code).population.base, toml.nested(settings))
        population = Population(config)
        _check_continuation(population, folder, saved)
        tasks = plan(population, folder, saved)
        if settings:
            launch.write(folder.config, config.as_toml(folder))
        if tasks:
            _mention_spent_schedule(config, display)
        else:
            display.say(f"{folder.path} has finished. A larger total_steps extends it.")
        launch.finish(population, tasks)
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


def _check_continuation(population: Population, folder: Folder, saved: list[Wave]) -> None:
    config, env_steps = population.base, max((wave.env_steps for wave in saved), default=0)
    size, total = config.agent.steps_per_iteration, config.run.total_steps
    if total <= env_steps - size or any(w.env_steps >= total and w.returns is None for w in saved):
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
