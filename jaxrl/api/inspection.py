"""Opening a stored run: its policies, their scores, and pictures of them at work."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.engine import devices
from jaxrl.engine import member as one
from jaxrl.engine.member import Member, Stream
from jaxrl.runs import animation, toml
from jaxrl.runs.code import Code
from jaxrl.runs.folder import Folder
from jaxrl.runs.policy import Policy
from jaxrl.runs.run import Run
from jaxrl.runs.settings import MAX_EPISODES
from jaxrl.sweeps.results import Sweep
from jaxrl_envs import UsageError, count
from jaxrl_envs.conformance import check_shapes
from jaxrl_envs.random import MAX_SEED
from jaxrl_envs.settings import Settings

Source = Run | Path | str


class EvalSettings(Settings):
    episodes: int = count(256, "Greedy episodes.", le=MAX_EPISODES)
    seed: int = count(
        0, "Chooses the episodes. None of them is one that training saw.", ge=0, le=MAX_SEED
    )


class RenderSettings(EvalSettings):
    episodes: int = count(1, "Episodes shown, one after another.", le=100)
    steps: int = count(1000, "The animation ends after this many.", le=10_000)


def open_run(path: Source, /, *, trust: Iterable[Any] = ()) -> Run:
    """A stored run or sweep. `trust` lists the user's own code that it names."""
    if isinstance(path, Run):
        return path
    return (Sweep if Folder(path).sweep.exists() else Run)(path, Code(trust))


def load(
    path: Source,
    /,
    member: int | None = None,
    *,
    snapshot: int | None = None,
    trust: Iterable[Any] = (),
) -> Policy:
    """A member's last policy, or the one kept at `snapshot` steps.

    Here and elsewhere, `member` is by default 0, or of a sweep its winner as trained again.
    """
    run, member = open_run(path, trust=trust).choose(member)
    return run.policy(member, snapshot)


def evaluate(
    path: Source,
    /,
    member: int | None = None,
    *,
    snapshot: int | None = None,
    env_params: Mapping[str, Any] | None = None,
    trust: Iterable[Any] = (),
    **settings: Any,
) -> dict[str, Any]:
    """Score a member's greedy policy on fresh episodes. The settings are `episodes` and `seed`."""
    chosen = EvalSettings(**settings)
    run, member = open_run(path, trust=trust).choose(member)
    subject, policy = _subject(run, member, snapshot, env_params, chosen)
    played = jax.device_get(_evaluate(subject, policy.parameters, chosen.episodes))
    returns = played.returns.astype(np.float64)
    if not np.isfinite(returns).all():
        raise UsageError("The environment gave a reward that is not finite.")
    spread = float(returns.std(ddof=1)) if len(returns) > 1 else None
    return {
        "member": member,
        "env_steps": policy.env_steps,
        "episodes": chosen.episodes,
        "return_mean": float(returns.mean()),
        "return_stderr": spread and spread / len(returns) ** 0.5,
        "return_std": spread,
        "return_min": float(returns.min()),
        "return_max": float(returns.max()),
        "length_mean": float(played.lengths.mean()),
        "device": devices.hardware()["device"],
    }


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
    chosen, file = RenderSettings(**settings), Path(out)
    if file.suffix.lower() != ".gif" or file.is_dir():
        raise UsageError(f"{file} must be the name of a .gif file.")
    run, member = open_run(path, trust=trust).choose(member)
    subject, policy = _subject(run, member, snapshot, env_params, chosen)
    animation.write(file, subject, policy, chosen.episodes, chosen.steps)
    return file


def _subject(
    run: Run,
    member: int,
    snapshot: int | None,
    env_params: Mapping[str, Any] | None,
    chosen: EvalSettings,
) -> tuple[Member, Policy]:
    devices.set_up()
    policy = run.policy(member, snapshot)
    policy.require_finite()
    env = run.population.config(member).changed(toml.nested({"env": env_params or {}})).env
    for name in ("observation_space", "action_space"):
        trained, here = getattr(policy.agent, name), getattr(env, name)
        if (trained.shape, getattr(trained, "n", 0)) != (here.shape, getattr(here, "n", 0)):
            raise UsageError(f"The policy's {name} is {trained}, but the environment's is {here}.")
    check_shapes(env)
    return Member(policy.agent, env, np.uint32(chosen.seed)), policy


@jax.jit(static_argnums=2)
def _evaluate(member: Member, parameters: Any, episodes: int) -> one.Episodes:
    return one.evaluate(member, parameters, member.key(Stream.TESTING), episodes)
