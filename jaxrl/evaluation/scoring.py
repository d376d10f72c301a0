"""Scoring a policy: on fresh episodes, against an opponent, or on solved positions."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pydantic

from jaxrl.agents.abilities import Searches
from jaxrl.config.settings import MAX_EPISODES
from jaxrl.engine.member import Member, Stream
from jaxrl.evaluation import positions
from jaxrl.evaluation.scores import reported_scores
from jaxrl.evaluation.subject import SeedSettings, SubjectSettings, require_go_player
from jaxrl.learning.episodes import Episodes, play_alone, play_match
from jaxrl.search import opponents, random_action
from jaxrl.search.planning import MAX_SIMULATIONS
from jaxrl.storage import Run
from jaxrl_envs import Discrete, Env, UsageError, fixed, host
from jaxrl_envs.conformance import check_shapes
from jaxrl_envs.errors import unknown
from jaxrl_envs.wrappers import has_legal_actions

_NODES_AT_ONCE = 2**18  # of all the trees in a batch of positions
_RIVAL_KEYS = {"opponent_member", "opponent_snapshot", "opponent_simulations"}
_ENGINE_KEYS = {"engine_timeout", "sgf"}
_MATCH_KEYS = {"opponent", "opening_moves", *_RIVAL_KEYS, *_ENGINE_KEYS}
_ENGINE = "gtp:"


class EpisodeSettings(SeedSettings):
    episodes: int | None = fixed(
        None,
        "Episodes or games; by default 256, or as the environment's protocol says.",
        ge=1,
        le=MAX_EPISODES,
    )

    def episodes_in(self, env: Env) -> int:
        return self.episodes or env.usual_episodes


class EvalSettings(SubjectSettings, EpisodeSettings):
    opponent: str = fixed(
        "", "random, mcts:SIMULATIONS, gtp:COMMAND or a run folder; by default training's."
    )
    opening_moves: int | None = fixed(None, "Random moves that start each game.", ge=0, le=10_000)
    opponent_member: int | None = fixed(None, "Of the opponent's run.", ge=0)
    opponent_snapshot: int | None = fixed(None, "Of the opponent's run.", ge=0)
    opponent_simulations: int | None = fixed(
        None,
        "For the opponent's run; by default the same as simulations.",
        ge=0,
        le=MAX_SIMULATIONS,
    )
    engine_timeout: float = fixed(
        60.0, "Seconds that a GTP engine may take over a command.", gt=0, le=86_400
    )
    sgf: str = fixed("", "A folder for the games against a GTP engine; by default in the run's.")
    positions: str = fixed("", "A file of solved positions to choose moves in, instead of playing.")

    @pydantic.field_validator("opponent", "positions", "sgf", mode="before")
    @classmethod
    def _as_text(cls, value: object) -> object:
        return str(Path(value)) if isinstance(value, os.PathLike) else value


def of_baseline(env: Env, name: str, chosen: EpisodeSettings) -> dict[str, Any]:
    if env.competitive:
        raise UsageError("In a game, the baselines are opponents: give a run and opponent=random.")
    require_baseline(env, name)
    with host.session(env.on_host):
        played = jax.device_get(_by_hand(env, chosen.key, name, chosen.episodes_in(env)))
    return {"baseline": name} | reported_scores(env, played)


def require_baseline(env: Env, name: str) -> None:
    if name not in (known := ["random", *env.baselines]):
        raise unknown("baseline", name, known)
    check_shapes(env)


def baseline_actions(key: jax.Array, env: Env, baseline: str, states: Any) -> jax.Array:
    """An action for each of a batch of states."""
    if baseline != "random":
        return jax.vmap(env.baselines[baseline])(states)
    if isinstance(env.action_space, Discrete) or has_legal_actions(env):
        return random_action(key, env, states)
    return env.action_space.sample(key, jax.tree.leaves(states)[0].shape[:1])


def of_policy(
    run: Run,
    member: int,
    snapshot: int | None,
    env_params: Mapping[str, Any],
    chosen: EvalSettings,
    open_run: Callable[[str], Run],
) -> dict[str, Any]:
    """`open_run` opens the folder of an opponent."""
    subject, policy = chosen.subject(run, member, snapshot, env_params)
    if (idle := sorted(_MATCH_KEYS & chosen.model_fields_set)) and not subject.env.competitive:
        raise UsageError(f"{idle[0]} needs a game between opponents.")
    if chosen.positions:
        if idle := sorted({*_MATCH_KEYS, "episodes"} & chosen.model_fields_set):
            raise UsageError(f"With positions no games are played, so {idle[0]} has no use.")
        scores = _on_positions(subject, policy.parameters, Path(chosen.positions).expanduser())
    elif chosen.opponent.lower().startswith(_ENGINE):  # the caller's, and never a stored one
        scores = _against_engine(subject, policy.parameters, chosen, run.path)
    elif subject.env.competitive:
        scores = _in_match(subject, policy.parameters, chosen, open_run)
    else:
        with host.session(subject.env.on_host):
            played = _alone(subject, policy.parameters, chosen.episodes_in(subject.env))
            played = jax.device_get(played)
        scores = reported_scores(subject.env, played)
    about = {"member": member, "env_steps": policy.env_steps}
    if isinstance(subject.agent, Searches):
        about["simulations"] = subject.agent.eval_simulations
    return about | scores


def _on_positions(subject: Member, parameters: Any, file: Path) -> dict[str, Any]:
    solved = positions.read(file, subject.env)
    nodes = 1 + (subject.agent.eval_simulations if isinstance(subject.agent, Searches) else 0)
    batch = min(max(_NODES_AT_ONCE // nodes, 1), 1024)
    return positions.accuracy(solved, lambda states: _choose(subject, parameters, states), batch)


def _in_match(
    subject: Member, parameters: Any, chosen: EvalSettings, open_run: Callable[[str], Run]
) -> dict[str, Any]:
    usual = subject.agent.opponent if isinstance(subject.agent, Searches) else "random"
    name, opening = chosen.opponent or usual, chosen.opening_moves
    opening = opponents.usual_opening(subject.env) if opening is None else opening
    rival = None
    if idle := sorted(chosen.model_fields_set & _ENGINE_KEYS):
        raise UsageError(f"{idle[0]} is for an opponent that is gtp:COMMAND, not for {name}.")
    if opponents.is_built_in(name):
        if idle := sorted(chosen.model_fields_set & _RIVAL_KEYS):
            raise UsageError(f"{idle[0]} is for an opponent that is a run, not for {name}.")
    elif not Path(name).expanduser().is_dir():
        raise UsageError(
            f"The opponent {name!r} is not random, mcts:SIMULATIONS, gtp:COMMAND or a run folder."
        )
    else:
        other, member = open_run(name).choose(chosen.opponent_member)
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


def _against_engine(
    subject: Member, parameters: Any, chosen: EvalSettings, run: Path
) -> dict[str, Any]:
    env, opening = subject.env, chosen.opening_moves
    rules = require_go_player(subject, "A GTP opponent")
    from jaxrl.go import engine, match, player

    if idle := sorted(chosen.model_fields_set & _RIVAL_KEYS):
        raise UsageError(f"{idle[0]} is for an opponent that is a run, not for a GTP engine.")
    opening = opponents.usual_opening(env) if opening is None else opening
    ours = player.Player(subject, parameters, rules.komi)
    with engine.running(chosen.opponent[len(_ENGINE) :], chosen.engine_timeout) as theirs:
        games = match.Match(ours, theirs, rules, env.max_steps)
        folder, numbers = match.folder_for(chosen.sgf, run), range(chosen.episodes_in(env))
        outcomes = [games.play(number, chosen.seed, opening, folder) for number in numbers]
    returns, lengths, hung, disputed = np.array(outcomes).T
    return {
        "opponent": games.engine_name,
        "opening_moves": opening,
        **reported_scores(env, Episodes(returns, lengths, {})),
        "decided_by_dead_stones": int(hung.sum()),
        "disputed": int(disputed.sum()),
        "sgf": str(folder),
    }


@jax.jit(static_argnums=2)
def _alone(member: Member, parameters: Any, episodes: int) -> Episodes:
    return member.agent.play_episodes(member.key(Stream.TESTING), parameters, member.env, episodes)


@jax.jit(static_argnums=(2, 3))
def _by_hand(env: Env, key: jax.Array, baseline: str, episodes: int) -> Episodes:
    def player(key: jax.Array, states: Any, memory: jax.Array) -> tuple[jax.Array, jax.Array]:
        return baseline_actions(key, env, baseline, states), memory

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
