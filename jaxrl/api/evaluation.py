"""Scoring a stored policy, a hand-written one, or a DeepTraffic submission."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxrl.api.inspection import Source, open_run
from jaxrl.config import toml
from jaxrl.engine import devices
from jaxrl.evaluation import scoring
from jaxrl.netjs import driving, reading
from jaxrl.sweeps.results import open_folder
from jaxrl_envs import UsageError, make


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
    """Score a member's greedy policy on fresh episodes. The settings are `episodes` and `seed`.

    A searching agent also takes `simulations` and `search`. In a game, it plays `opponent` after
    `opening_moves` random moves, or chooses its moves in the file `positions`. In Go, the opponent
    may be `gtp:COMMAND`, which has `engine_timeout` seconds for a move. Its games go to `sgf`.

    `path` may be a DeepTraffic submission, whose settings can be given under its own names.
    With `baseline`, a hand-written policy plays instead, and `path` may name an environment.
    """
    devices.set_up()
    env_params = toml.nested({"env": env_params or {}}).get("env", {})
    place = Path(path).expanduser()
    is_folder = place.is_dir()
    if not is_folder and (member, snapshot) != (None, None):
        raise UsageError(f"{place} is not a run folder, so it has no members or snapshots.")
    if "baseline" in settings:
        if is_folder:
            run, member = open_run(path, trust=trust).choose(member)
            env = run.population.config(member).changed({"env": env_params}).env
        else:
            env = make(str(path), **env_params)
        name = str(settings.pop("baseline")).lower()
        scores = scoring.of_baseline(
            env.for_evaluation(), name, scoring.EpisodeSettings(**settings)
        )
    elif not is_folder and reading.is_submission(place):
        scores = driving.score(place, env_params, settings)
    else:
        chosen = scoring.EvalSettings(**settings)
        run, member = open_run(path, trust=trust).choose(member)
        open_rival = functools.partial(open_folder, code=run.population.base.code)
        scores = scoring.of_policy(run, member, snapshot, env_params, chosen, open_rival)
    return scores | {"device": devices.hardware()["device"]}
