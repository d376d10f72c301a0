"""Opening a stored run: its policies, and pictures of them at work."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast

from jaxrl import files
from jaxrl.config import Code, toml
from jaxrl.config.configuring import Environment, environment_alone
from jaxrl.engine import devices
from jaxrl.evaluation.subject import SubjectSettings
from jaxrl.reports import animation
from jaxrl.storage import Folder, Policy, Run
from jaxrl.sweeps.results import open_folder
from jaxrl_envs import ENVIRONMENTS, UsageError, count, fixed
from jaxrl_envs.errors import unknown

Source = Run | Path | str


class RenderSettings(SubjectSettings):
    episodes: int = count(1, "Episodes shown, one after another.", le=100)
    steps: int = count(1000, "The animation ends after this many.", le=10_000)
    baseline: str = fixed(
        "", "random, or a hand-written policy, to show in place of a trained one."
    )


def open_run(path: Source, /, *, trust: Iterable[Any] = ()) -> Run:
    """Open a stored run or sweep. `trust` lists any code that it may import.

    A folder that you trained yourself from a module needs none.
    """
    if isinstance(path, Run):
        return path
    return open_folder(path, Code(trust))


def load(
    path: Source,
    /,
    member: int | None = None,
    *,
    snapshot: int | None = None,
    trust: Iterable[Any] = (),
) -> Policy:
    """Load a member's last policy, or the one that was kept at `snapshot` steps.

    Here and elsewhere, `member` is 0 by default. For a sweep, the default is its winner.
    """
    run, member = open_run(path, trust=trust).choose(member)
    return run.policy(member, snapshot)


def render(
    path: Source | Environment,
    /,
    out: Path | str,
    member: int | None = None,
    *,
    snapshot: int | None = None,
    env_params: Mapping[str, Any] | None = None,
    trust: Iterable[Any] = (),
    **settings: Any,
) -> Path:
    """Animate a member's greedy policy as a GIF. Settings: `episodes`, `steps` and `seed`.

    With `baseline`, random play or a hand-written policy is shown instead. `path` may also be an
    environment, as in `train`, which is played at random unless `baseline` is given.
    """
    chosen, file = RenderSettings(**settings), files.local_path(out)
    if file.suffix.lower() != ".gif" or file.is_dir():
        raise UsageError(f"{file} must be the name of a .gif file.")
    devices.set_up()
    changes = toml.nested({"env": env_params or {}})
    if is_environment(path):
        if (member, snapshot) != (None, None):
            raise UsageError(f"{path} is not a run folder, so it has no members or snapshots.")
        env = environment_alone(str(path) if isinstance(path, Path) else path, changes)
    else:
        run, member = open_run(cast(Source, path), trust=trust).choose(member)
        if not chosen.baseline:
            subject, policy = chosen.subject(run, member, snapshot, env_params)
            animation.of_policy(file, subject, policy, chosen.episodes, chosen.steps)
            return file
        env = run.population.config(member).changed(changes).env
    if (snapshot, chosen.simulations, chosen.search) != (None, None, None):
        raise UsageError("A baseline has no snapshots, and does not search.")
    env, baseline = env.for_evaluation(), chosen.baseline or "random"
    animation.of_baseline(file, env, baseline.lower(), chosen.seed, chosen.episodes, chosen.steps)
    return file


def is_environment(source: Source | Environment) -> bool:
    """A run keeps its meaning even in a folder that is named like an environment."""
    if not isinstance(source, str | os.PathLike):
        return True
    name = os.fspath(source)
    if isinstance(source, Run) or Folder(name).config.exists():
        return False
    if Path(name).expanduser().is_dir():
        return name.lower() in ENVIRONMENTS
    if name.isidentifier() and name.lower() not in ENVIRONMENTS:
        raise UsageError(
            f"{name} is not a run folder. {unknown('environment', name, ENVIRONMENTS)}"
        )
    return re.fullmatch(r"\w+|[\w.]+:.+", name) is not None
