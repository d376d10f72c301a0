"""Playing whole episodes, for a score: alone, or as a match against an opponent."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.search import random_action
from jaxrl.search.opponents import Player
from jaxrl_envs import Env, faults
from jaxrl_envs.batch import reset_each, step_each
from jaxrl_envs.wrappers import select

# From a key, a batch of states and their memory, to an action for each and the next memory.
Remembering = Callable[[jax.Array, Any, jax.Array], tuple[jax.Array, jax.Array]]

_STEPS_BETWEEN_CHECKS = 8  # each check of whether to go on makes an accelerator wait for the host


class Episodes(NamedTuple):
    returns: Any  # [episodes]
    lengths: Any  # [episodes]
    measures: dict[str, Any]  # [episodes] of each of the environment's own
    faults: Any = None  # [episodes] see `faults.record`


class _Games(NamedTuple):
    states: Any
    running: jax.Array  # [episodes]
    so_far: Episodes
    memory: jax.Array  # [episodes, memory_size]


def play_alone(
    key: jax.Array, env: Env, player: Remembering, episodes: int, memory_size: int = 0
) -> Episodes:
    """One episode from each of as many copies, so that short ones get no extra say."""

    def turn(games: _Games, key: jax.Array) -> tuple[_Games, None]:
        action_key, step_key = jax.random.split(key)
        actions, memory = player(action_key, games.states, games.memory)
        step = step_each(step_key, env, games.states, actions)
        games = _after(env, games, games.running, actions, step, step.score)
        return games._replace(memory=memory), None

    def turns(key: jax.Array, games: _Games) -> _Games:
        return jax.lax.scan(turn, games, jax.random.split(key, _STEPS_BETWEEN_CHECKS))[0]

    reset_key, key = jax.random.split(key)
    return _finish(key, env, reset_each(reset_key, env, episodes), turns, memory_size)


def play_match(
    key: jax.Array, env: Env, player: Player, opponent: Player, games: int, opening_moves: int
) -> Episodes:
    """The returns of `player`, who takes each side of every random opening."""
    opening_key, key = jax.random.split(key)
    openings = random_openings(opening_key, env, -(-games // 2), opening_moves)
    sides = jnp.arange(games, dtype=jnp.int32) % 2

    def turns(key: jax.Array, games: _Games) -> _Games:
        keys = jax.random.split(key, (2, 2))
        for (action_key, step_key), mover, sign in zip(
            keys, (player, opponent), (1, -1), strict=True
        ):
            due = games.running & ((jax.vmap(env.player)(games.states) == sides) == (sign > 0))
            actions = mover(action_key, games.states)
            step = step_each(step_key, env, games.states, actions)
            games = _after(env, games, due, actions, step, sign * step.reward)
        return games

    return _finish(key, env, jax.tree.map(lambda x: x.repeat(2, axis=0)[:games], openings), turns)


def random_openings(key: jax.Array, env: Env, size: int, moves: int) -> Any:
    """States after so many random moves, less any that would have ended the game."""

    def move(states: Any, keys: jax.Array) -> tuple[Any, None]:
        step = step_each(keys[0], env, states, random_action(keys[1], env, states))
        return jax.vmap(select)(step.done, states, step.state), None

    reset_key, key = jax.random.split(key)
    states = reset_each(reset_key, env, size)
    return jax.lax.scan(move, states, jax.random.split(key, (moves, 2)))[0]


def _finish(
    key: jax.Array,
    env: Env,
    states: Any,
    turns: Callable[[jax.Array, _Games], _Games],
    memory_size: int = 0,
) -> Episodes:
    size = len(jax.tree.leaves(states)[0])
    zeros = jnp.zeros(size, jnp.int32)
    nothing = Episodes(jnp.float32(zeros), zeros, _measures(env, states), zeros)
    memory = jnp.zeros((size, memory_size), jnp.float32)
    games, _ = jax.lax.while_loop(
        lambda carry: carry[0].running.any(),
        lambda carry: (turns(jax.random.fold_in(key, carry[1]), carry[0]), carry[1] + 1),
        (_Games(states, jnp.ones(size, bool), nothing, memory), jnp.uint32(0)),
    )
    return games.so_far


def _after(
    env: Env, games: _Games, moved: jax.Array, actions: jax.Array, step: Any, earned: jax.Array
) -> _Games:
    """A finished game stays at the state before its last move, where a player can still act."""
    returns, lengths, measures, so_far = games.so_far
    seen = jax.vmap(env.observe)(games.states)
    found = faults.record(so_far, env.observation_space, seen, actions, earned)
    measures = jax.vmap(select)(moved, _measures(env, step.state), measures)
    return _Games(
        jax.vmap(select)(moved & ~step.done, step.state, games.states),
        games.running & ~(moved & step.done),
        Episodes(
            returns + jnp.where(moved, earned, 0),
            lengths + moved,
            measures,
            jnp.where(moved, found, so_far),
        ),
        games.memory,
    )


def _measures(env: Env, states: Any) -> dict[str, Any]:
    """In the environment's own order, which JAX keeps only in an `OrderedDict`."""
    return jax.vmap(lambda state: OrderedDict(env.measures(state)))(states)
