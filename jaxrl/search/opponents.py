"""The fixed opponents that a game's player is measured against."""

import re
from collections.abc import Callable
from typing import Any

import jax

from jaxrl.search.planning import MAX_SIMULATIONS, plan
from jaxrl.search.rollouts import random_action, random_rollouts
from jaxrl.search.rules import UCT
from jaxrl_envs import Env, UsageError

# From a key and a batch of states to an action for each.
Player = Callable[[jax.Array, Any], jax.Array]


def is_built_in(name: str) -> bool:
    return name.lower() == "random" or name.lower().partition(":")[0] == "mcts"


def simulations_of(name: str) -> int:
    """0 for `random`, and N for `mcts:N`."""
    if name.lower() == "random":
        return 0
    budget = re.fullmatch(r"mcts:([1-9][0-9]{0,8})", name.lower())
    if not budget or int(budget[1]) > MAX_SIMULATIONS:
        raise UsageError(
            f"The opponent must be random or mcts:N, with N from 1 to {MAX_SIMULATIONS}."
        )
    return int(budget[1])


def opponent(name: str, env: Env) -> Player:
    """`mcts:N` is UCT with N simulations a move, each ending in one random rollout."""
    simulations, rule = simulations_of(name), UCT()

    def choose(key: jax.Array, states: Any) -> jax.Array:
        if not simulations:
            return random_action(key, env, states)
        return plan(key, env, states, random_rollouts(env), rule, simulations).action

    return choose


def usual_opening(env: Env) -> int:
    """Enough random moves to vary the games, and too few to decide many of them."""
    return min(4, max(1, env.max_steps // 20))
