"""Opening a stored run: its policies, and pictures of them at work."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxrl import files
from jaxrl.config import Code
from jaxrl.evaluation.subject import SubjectSettings
from jaxrl.reports import animation
from jaxrl.storage import Policy, Run
from jaxrl.sweeps.results import open_folder
from jaxrl_envs import UsageError, count

Source = Run | Path | str


class RenderSettings(SubjectSettings):
    episodes: int = count(1, "Episodes shown, one after another.", le=100)
    steps: int = count(1000, "The animation ends after this many.", le=10_000)


def open_run(path: Source, /, *, trust: Iterable[Any] = ()) -> Run:
    """Open a stored run or sweep. `trust` lists any code of your own that it may import."""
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
    path: Source,
    /,
    out: Path | str,
    member: int | None = None,
    *,
    snapshot: int | None = None,
    env_params: Mapping[str, Any] | None = None,
    trust: Iterable[Any] = (),
    **settings: Any,
) -> Path:
    """Animate a member's greedy policy as a GIF. Settings: `episodes`, `steps` and `seed`."""
    chosen, file = RenderSettings(**settings), files.local_path(out)
    if file.suffix.lower() != ".gif" or file.is_dir():
        raise UsageError(f"{file} must be the name of a .gif file.")
    run, member = open_run(path, trust=trust).choose(member)
    subject, policy = chosen.subject(run, member, snapshot, env_params)
    animation.write(file, subject, policy, chosen.episodes, chosen.steps)
    return file
