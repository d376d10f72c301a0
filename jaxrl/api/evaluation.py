"""Scoring a stored policy: on fresh episodes, against an opponent, or on solved positions."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import pydantic

from jaxrl.agents import opponents
from jaxrl.agents.episodes import Episodes, play_match
from jaxrl.api.inspection import Source, open_run
from jaxrl.api.subject import SubjectSettings
from jaxrl.engine import devices
from jaxrl.engine.member import Member, Stream
from jaxrl.runs import positions
from jaxrl.runs.run import Run
from jaxrl.runs.scores import reported_scores
from jaxrl.runs.settings import MAX_EPISODES
from jaxrl.search.planning import MAX_SIMULATIONS
from jaxrl_envs import UsageError, count, fixed

_NODES_AT_ONCE = 2**18  # of all the trees in a batch of positions
_MATCH_KEYS = {
    "opponent",
    "opening_moves",
    "opponent_member",
    "opponent_snapshot",
    "opponent_simulations",
}


class EvalSettings(SubjectSettings):
    episodes: int = count(256, "Greedy episodes, or games.", le=MAX_EPISODES)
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
        value = value.path if isinstance(value, Run) else value
        return str(value) if isinstance(value, Path | int) else value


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
    """
    chosen = EvalSettings(**settings)
    run, member = open_run(path, trust=trust).choose(member)
    subject, policy = chosen.subject(run, member, snapshot, env_params)
    if (idle := sorted(_MATCH_KEYS & settings.keys())) and not subject.env.competitive:
        raise UsageError(f"{idle[0]} needs a game between opponents.")
    if chosen.positions:
        for key in idle + ["episodes"] * ("episodes" in settings):
            raise UsageError(f"With positions no games are played, so {key} has no use.")
        scores = _on_positions(subject, policy.parameters, Path(chosen.positions).expanduser())
    elif subject.env.competitive:
        scores = _in_match(subject, policy.parameters, chosen, run)
    else:
        played = _alone(subject, policy.parameters, chosen.episodes)
        scores = reported_scores(subject.env, jax.device_get(played))
    about = {"member": member, "env_steps": policy.env_steps}
    if "eval_simulations" in subject.agent.names():
        about["simulations"] = subject.agent.values()["eval_simulations"]
    return about | scores | {"device": devices.hardware()["device"]}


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
        for key in chosen.model_fields_set & (_MATCH_KEYS - {"opponent", "opening_moves"}):
            raise UsageError(f"{key} is for an opponent that is a run, not for {name}.")
    elif not Path(name).expanduser().is_dir():
        raise UsageError(f"The opponent {name!r} is not random, mcts:SIMULATIONS or a run folder.")
    else:
        other, member = Run(name, run.population.base.code).choose(chosen.opponent_member)
        policy = other.policy(member, chosen.opponent_snapshot)
        simulations = chosen.opponent_simulations
        theirs = SubjectSettings(
            simulations=chosen.simulations if simulations is None else simulations
        )
        rival = theirs.in_env(policy, subject.env), policy.parameters
    played = _match(subject, parameters, rival, "" if rival else name, chosen.episodes, opening)
    scores = reported_scores(subject.env, jax.device_get(played))
    return {"opponent": name, "opening_moves": opening} | scores


@jax.jit(static_argnums=2)
def _alone(member: Member, parameters: Any, episodes: int) -> Episodes:
    return member.agent.play_episodes(member.key(Stream.TESTING), parameters, member.env, episodes)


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
