"""Starting a run, and continuing one."""

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxrl import pretraining
from jaxrl.config import Code, Config, Population, toml
from jaxrl.config.configuring import Algorithm, Environment, configure
from jaxrl.engine import devices
from jaxrl.pretraining.saving import save_encoder
from jaxrl.storage import Folder, Run, metrics, trained
from jaxrl.storage.scratch import in_scratch
from jaxrl.sweeps import comparing, sweeping
from jaxrl.sweeps.results import open_folder
from jaxrl.training import resuming
from jaxrl.training.display import Display
from jaxrl.training.launch import Launch
from jaxrl.training.recorder import Callback, StopTraining
from jaxrl_envs.errors import unknown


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
    """Train an agent, and give the `Run`, which has its metrics and policies.

    Args:
        algorithm: A built-in name, `module:factory`, an `Agent` or its class.
        environment: A name, `module:factory`, an `Env` or a library's own object, or a factory.
        out: The run folder, which must not hold anything yet. Without one, nothing outlasts the
            run that is returned.
        env_params: The environment's parameters.
        preset: The tuned settings to start from.
        config: A TOML file of settings, which override the preset's.
        callback: Called with each row of metrics, as a dict.
        progress: Whether to report on standard error.
        trust: Code that `config` or `init_from` names, and that may be imported.
        **settings: `seed`, `seeds`, and all else that `jaxrl config` lists. They override the rest.
    """
    devices.set_up()
    given = toml.merged(toml.nested(settings), toml.nested({"env": env_params or {}}))
    chosen = configure(algorithm, environment, given, preset=preset, file=config, code=Code(trust))
    return start(chosen, out, progress, callback)


def start(
    chosen: Config, out: Path | str | None, progress: bool, callback: Callback | None = None
) -> Run:
    if out is None:
        chosen = chosen.changed({"checkpoints": "off"})

    def train_in(folder: Folder) -> Run:
        with contextlib.suppress(StopTraining):
            launch_in(folder, progress, callback, temporary=out is None).start(chosen)
        return Run(folder.path, chosen.code)

    return in_scratch(train_in) if out is None else train_in(Folder(out))


def pretrain(kind: str, environment: Environment = "lane", /, **settings: Any) -> Run:
    """Train a `supervised` or `vae` encoder of camera frames, or an `imitation` of `games`.

    The other arguments are `train`'s.
    """
    if kind.lower() not in pretraining.KINDS:
        raise unknown("kind of pretraining", kind, pretraining.KINDS)
    return train(kind, environment, **settings)


def resume(
    path: Path | str,
    /,
    *,
    callback: Callback | None = None,
    progress: bool = True,
    trust: Iterable[Any] = (),
    **settings: Any,
) -> Any:
    """Continue a stopped run, sweep or comparison, or extend a run with a larger `total_steps`.

    An extension follows the schedules of a run of the new length. The run keeps its result until
    the extension has finished, and then keeps that policy as a snapshot.

    `trust` lists the user's own code that the run names, as names or objects, unless this user
    trained the folder from a module. Of `settings`, only the run's length and how it logs,
    evaluates and saves can change, and `seeds` can grow. So can a sweep's `trials` and
    `final_seeds`.
    """
    devices.set_up()
    if not (folder := Folder(path)).comparison.exists():
        folder.require_run()
    code, launch = trained.recall(folder, Code(trust)), launch_in(folder, progress, callback)
    if folder.comparison.exists():
        return comparing.resume(launch, code, settings)
    with contextlib.suppress(StopTraining):
        if folder.sweep.exists():
            return sweeping.resume(launch, code, toml.nested(settings))
        resuming.require_standalone(folder, toml.nested(settings))
        with launch.writing():
            resuming.carry_on(launch, code, toml.nested(settings))
    return open_folder(path, code)


def launch_in(
    folder: Folder, progress: bool, callback: Callback | None, temporary: bool = False
) -> Launch:
    """A finished run gets its encoder, and its curve unless nobody will see it."""
    finishers = [save_encoder] if temporary else [save_encoder, _draw_curve]
    return Launch(folder, Display(progress), callback, finishers, temporary)


def _draw_curve(population: Population, folder: Folder, staged: Folder) -> None:
    from jaxrl.reports import curve  # Matplotlib is slow to import

    columns = metrics.as_columns(metrics.read_rows(folder.metrics))
    curve.draw(staged.curve, columns, population.title)
