"""Random play, and judging a position by it."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.search.planning import Evaluator, legal_each, side
from jaxrl.search.tree import first_best
from jaxrl_envs import Env, numbering
from jaxrl_envs.batch import step_each
from jaxrl_envs.wrappers import select


def random_action(key: jax.Array, env: Env, states: Any) -> jax.Array:
    """A uniformly random legal action for each of a batch of states."""
    legal = legal_each(env, states)
    draws = jax.random.uniform(key, legal.T.shape, jnp.float32)
    drawn = jnp.int32(first_best(jnp.where(legal.T, draws, -1)))
    return numbering.value_of(env.action_space, drawn)


def random_rollouts(env: Env) -> Evaluator:
    """The undiscounted return of one random game from each state, and priors in random order."""
    Carry = tuple[jax.Array, Any, jax.Array, jax.Array, jax.Array]

    def move(carry: Carry) -> Carry:
        key, states, weight, total, moves = carry
        key, action_key, step_key = jax.random.split(key, 3)
        step = step_each(step_key, env, states, random_action(action_key, env, states))
        total += weight * step.reward
        weight = jnp.where(step.done, 0, weight * side(env, states, step.state))
        return key, jax.vmap(select)(step.done, states, step.state), weight, total, moves + 1

    def evaluate(key: jax.Array, states: Any) -> tuple[jax.Array, jax.Array]:
        prior_key, key = jax.random.split(key)
        logits = jax.random.uniform(prior_key, legal_each(env, states).shape, jnp.float32)
        ones = jnp.ones(len(logits), jnp.float32)
        return logits, jax.lax.while_loop(
            lambda carry: jnp.any(carry[2] != 0) & (carry[4] < env.max_steps),
            move,
            (key, states, ones, 0 * ones, jnp.int32(0)),
        )[3]

    return evaluate
