"""The search itself: select, expand and back up, in every tree of a batch at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.search.rules import LEAST_PRIOR, Rule, completed_values
from jaxrl.search.tree import Nodes, Result, Trees, first_best, record_size
from jaxrl_envs import Env, UsageError, numbering
from jaxrl_envs.batch import step_each
from jaxrl_envs.settings import INT32_MAX

MAX_SIMULATIONS = 100_000

# From a key and a batch of states to logits [batch, actions] and the movers' values [batch].
Evaluator = Callable[[jax.Array, Any], tuple[jax.Array, jax.Array]]


class Plan(NamedTuple):
    """What a search found. Values are for the player to move."""

    action: jax.Array  # [batch] the one to play
    weights: jax.Array  # [batch, actions] the improved policy; 0 where illegal
    value: jax.Array  # [batch] under that policy
    action_values: jax.Array  # [batch, actions]
    visits: jax.Array  # [batch, actions]


def plan(
    key: jax.Array,
    env: Env,
    states: Any,
    evaluate: Evaluator,
    rule: Rule,
    simulations: int,
    *,
    gamma: float | jax.Array = 1.0,
    noise: jax.Array | None = None,
) -> Plan:
    """Search from each of a batch of states, none of them final. Call it under `jax.jit`."""
    if not 0 <= simulations <= MAX_SIMULATIONS:
        raise UsageError(f"simulations must be from 0 to {MAX_SIMULATIONS:,}, not {simulations}.")
    root_key, noise_key, play_key, key = jax.random.split(key, 4)
    roots = _new_nodes(root_key, env, states, evaluate)
    if (size := (simulations + 1) * len(roots.value) * record_size(len(roots.prior))) > INT32_MAX:
        raise UsageError(
            f"The search trees would hold {size:,} numbers; the limit is {INT32_MAX:,}. Lower "
            "simulations, or search fewer positions at once."
        )
    root_noise = rule.draw_noise(noise_key, roots.legal) if noise is None else noise.T
    roots = roots._replace(prior=rule.root_prior(roots.prior, root_noise))

    def simulate(done: jax.Array, trees: Trees) -> Trees:
        step_key, evaluate_key = jax.random.split(jax.random.fold_in(key, done))
        first = rule.choose_at_root(trees.roots, root_noise, simulations)
        trees = trees._replace(roots=trees.roots._replace(action=first))
        parent, action = trees.select()

        before = trees.states_at(parent)
        step = step_each(step_key, env, before, numbering.value_of(env.action_space, action))
        discount = jnp.where(step.terminated, 0, gamma * side(env, before, step.state))
        new = _new_nodes(evaluate_key, env, step.state, evaluate)._replace(
            parent=jnp.float32(parent), reward=step.reward, discount=discount
        )
        trees = trees.expand(done + 1, new, step.state, action, step.done)

        gain = step.reward + jnp.where(step.terminated, 0, discount * new.value)
        return trees.back_up(Result(parent, gain, gain), rule.choose)

    if simulations:
        trees = Trees.rooted_at(roots, states, simulations)
        roots = jax.lax.fori_loop(np.int32(0), np.int32(simulations), simulate, trees).roots
        action, weights = rule.conclude(play_key, roots, root_noise)
    else:
        action, weights = first_best(roots.prior), roots.prior
    values = completed_values(roots)
    value = (weights * values).sum(axis=0)
    played = numbering.value_of(env.action_space, jnp.int32(action))
    return Plan(played, weights.T, value, values.T, jnp.int32(roots.visits.T))


def legal_each(env: Env, states: Any) -> jax.Array:
    """[batch, actions]"""
    if (actions := numbering.size(env.action_space)) > INT32_MAX:
        raise UsageError("A search needs discrete actions.")
    legal = jax.vmap(env.legal_actions)(states)
    shape = (len(jax.tree.leaves(states)[0]), int(actions))
    return jnp.ones(shape, bool) if legal is None else legal


def side(env: Env, before: Any, after: Any) -> jax.Array | float:
    """−1 where a move has passed the turn to an opponent, and otherwise 1."""
    if not env.competitive:
        return 1.0
    return jnp.where(jax.vmap(env.player)(before) == jax.vmap(env.player)(after), 1.0, -1.0)


def _new_nodes(key: jax.Array, env: Env, states: Any, evaluate: Evaluator) -> Nodes:
    logits, value = evaluate(key, states)
    legal = legal_each(env, states).T
    prior = jnp.where(legal, jnp.maximum(jax.nn.softmax(logits.T, 0, where=legal), LEAST_PRIOR), 0)
    zero, zeros = jnp.zeros(len(value), jnp.float32), jnp.zeros_like(prior)
    return Nodes(first_best(prior), value, value, zero, zero, zero, prior, zeros, zeros)
