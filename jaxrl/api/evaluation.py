"""Scoring a stored policy: on fresh episodes, against an opponent, or on solved positions."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import pydantic

from jaxrl.agents import opponents
from jaxrl.agents.episodes import Episodes, play_alone, play_match
from jaxrl.api.inspection import Source, open_run
from jaxrl.api.subject import SeedSettings, SubjectSettings
from jaxrl.engine import devices
from jaxrl.engine.member import Member, Stream
from jaxrl.runs import positions, toml
from jaxrl.runs.run import Run
from jaxrl.runs.scores import reported_scores
from jaxrl.runs.settings import MAX_EPISODES
from jaxrl.search import random_action
from jaxrl.search.planning import MAX_SIMULATIONS
from jaxrl.sweeps.results import open_folder
from jaxrl_envs import Discrete, Env, UsageError, fixed, make
from jaxrl_envs.conformance import check_shapes
from jaxrl_envs.errors import unknown

_NODES_AT_ONCE = 2**18  # of all the trees in a batch of positions
_RIVAL_KEYS = {"opponent_member", "opponent_snapshot", "opponent_simulations"}
_MATCH_KEYS = {"opponent", "opening_moves", *_RIVAL_KEYS}


class EpisodeSettings(SeedSettings):
    episodes: int | None = fixed(
        None,
        "Episodes or games; by default 256, or as the environment's protocol says.",
        ge=1,
        le=MAX_EPISODES,
    )

    def episodes_in(self, env: Env) -> int:
        return self.episodes or env.usual_episodes


class SubmissionSettings(EpisodeSettings):
    network_only: bool = fixed(False, "Score the network, though the learn function does more.")


class EvalSettings(SubjectSettings, EpisodeSettings):
    opponent: str = fixed("", "random, mcts:SIMULATIONS or a run folder; by default training's.")
    opening_moves: int | None = fixed(None, "Random moves that start each game.", ge=0, le=10_000)
    opponent_member: int | None = fixed(None, "Of the opponent's run.", ge=0)
    opponent_snapshot: int | None = fixed(None, "Of the opponent's run.", ge=0)
    opponent_simulations: int | None = fixed(
        None,
        "For the opponent's run; by default the same as simulations.",
        ge=0,
        le=MAX_SIMULATIONS,
    )
    positions: str = fixed("", "A file of solved positions to choose moves in, instead of playing.")

    @pydantic.field_validator("opponent", "positions", mode="before")
    @classmethod
    def _as_text(cls, value: object) -> object:
        return str(Path(value)) if isinstance(value, os.PathLike) else value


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
    `opening_moves` random moves, or chooses its moves in the file `positions`.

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
        scores = _of_baseline(
            env.for_evaluation(), str(settings.pop("baseline")).lower(), EpisodeSettings(**settings)
        )
    elif not is_folder and _is_a_submission(place):
        scores = _of_submission(place, env_params, settings)
    else:
        chosen = EvalSettings(**settings)
        run, member = open_run(path, trust=trust).choose(member)
        scores = _of_policy(run, member, snapshot, env_params, chosen)
    return scores | {"device": devices.hardware()["device"]}


def _is_a_submission(file: Path) -> bool:
    """Browsers and editors save net.js under other names, so its content decides."""
    if ".js" in map(str.lower, file.suffixes):
        return True
    if not file.is_file():
        return False
    from jaxrl.submissions import reading

    if not reading.looks_like_one(file):
        raise UsageError(f"{file} is neither a run folder nor a DeepTraffic submission.")
    return True


def _of_baseline(env: Env, name: str, chosen: EpisodeSettings) -> dict[str, Any]:
    if env.competitive:
        raise UsageError("In a game, the baselines are opponents: give a run and opponent=random.")
    if name not in (known := ["random", *env.baselines]):
        raise unknown("baseline", name, known)
    check_shapes(env)
    played = _by_hand(env, chosen.key, name, chosen.episodes_in(env))
    return {"baseline": name} | reported_scores(env, jax.device_get(played))


def _of_submission(
    file: Path, env_params: Mapping[str, Any], settings: Mapping[str, Any]
) -> dict[str, Any]:
    from jaxrl.submissions import driving, reading

    own = {
        name: value for name, value in settings.items() if name not in SubmissionSettings.names()
    }
    chosen = SubmissionSettings(**{name: settings[name] for name in settings.keys() - own.keys()})
    submission, is_plain = reading.read(file, own, env_params)
    if not is_plain and not chosen.network_only:
        raise UsageError(
            f"The learn function in {file} does more than ask the network, and is never run, so "
            "its score is unknown. To score the network alone, add network_only=true."
        )
    env = submission.env
    played = driving.drive(submission, chosen.key, chosen.episodes_in(env))
    about = {name: getattr(env, name) for name in ("cars", *reading.VIEW.values())}
    return about | submission.brain.values() | reported_scores(env, jax.device_get(played))


def _of_policy(
    run: Run,
    member: int,
    snapshot: int | None,
    env_params: Mapping[str, Any],
    chosen: EvalSettings,
) -> dict[str, Any]:
    subject, policy = chosen.subject(run, member, snapshot, env_params)
    if (idle := sorted(_MATCH_KEYS & chosen.model_fields_set)) and not subject.env.competitive:
        raise UsageError(f"{idle[0]} needs a game between opponents.")
    if chosen.positions:
        if idle := sorted({*_MATCH_KEYS, "episodes"} & chosen.model_fields_set):
            raise UsageError(f"With positions no games are played, so {idle[0]} has no use.")
        scores = _on_positions(subject, policy.parameters, Path(chosen.positions).expanduser())
    elif subject.env.competitive:
        scores = _in_match(subject, policy.parameters, chosen, run)
    else:
        played = _alone(subject, policy.parameters, chosen.episodes_in(subject.env))
        scores = reported_scores(subject.env, jax.device_get(played))
    about = {"member": member, "env_steps": policy.env_steps}
    if "eval_simulations" in subject.agent.names():
        about["simulations"] = subject.agent.values()["eval_simulations"]
    return about | scores


def _on_positions(subject: Member, parameters: Any, file: Path) -> dict[str, Any]:
    solved = positions.read(file, subject.env)
    nodes = 1 + subject.agent.values().get("eval_simulations", 0)
    batch = min(max(_NODES_AT_ONCE // nodes, 1), 1024)
    return positions.accuracy(solved, lambda states: _choose(subject, parameters, states), batch)


def _in_match(subject: Member, parameters: Any, chosen: EvalSettings, run: Run) -> dict[str, Any]:
    name = chosen.opponent or subject.agent.values().get("opponent", "random")
    opening = chosen.opening_moves
    opening = opponents.usual_opening(subject.env) if opening is None else opening
    rival = None
    if opponents.is_built_in(name):
        if idle := sorted(chosen.model_fields_set & _RIVAL_KEYS):
            raise UsageError(f"{idle[0]} is for an opponent that is a run, not for {name}.")
    elif not Path(name).expanduser().is_dir():
        raise UsageError(f"The opponent {name!r} is not random, mcts:SIMULATIONS or a run folder.")
    else:
        other, member = open_folder(name, run.population.base.code).choose(chosen.opponent_member)
        policy = other.policy(member, chosen.opponent_snapshot)
        simulations = chosen.opponent_simulations
        theirs = SubjectSettings(
            simulations=chosen.simulations if simulations is None else simulations
        )
        rival = theirs.in_env(policy, subject.env), policy.parameters
    played = _match(
        subject, parameters, rival, "" if rival else name, chosen.episodes_in(subject.env), opening
    )
    scores = reported_scores(subject.env, jax.device_get(played))
    return {"opponent": name, "opening_moves": opening} | scores


@jax.jit(static_argnums=2)
def _alone(member: Member, parameters: Any, episodes: int) -> Episodes:
    return member.agent.play_episodes(member.key(Stream.TESTING), parameters, member.env, episodes)


@jax.jit(static_argnums=(2, 3))
def _by_hand(env: Env, key: jax.Array, baseline: str, episodes: int) -> Episodes:
    def player(key: jax.Array, states: Any) -> jax.Array:
        if baseline != "random":
            return jax.vmap(env.baselines[baseline])(states)
        if isinstance(env.action_space, Discrete):
            return random_action(key, env, states)
        return env.action_space.sample(key, (episodes,))

    return play_alone(key, env, player, episodes)


@jax.jit
def _choose(member: Member, parameters: Any, states: Any) -> jax.Array:
    return member.agent.choose_actions(member.key(Stream.TESTING), parameters, member.env, states)


@jax.jit(static_argnums=(3, 4, 5))
def _match(
    member: Member,
    parameters: Any,
    rival: tuple[Member, Any] | None,
    built_in: str,
    games: int,
    opening_moves: int,
) -> Episodes:
    env = member.env
    other = rival[0].agent.as_player(rival[1], env) if rival else opponents.opponent(built_in, env)
    player = member.agent.as_player(parameters, env)
    return play_match(member.key(Stream.TESTING), env, player, other, games, opening_moves)
