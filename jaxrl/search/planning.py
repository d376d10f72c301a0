"""The search itself: select, expand and back up, in every tree of a batch at once."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.search import flat
from jaxrl.search.outcomes import ChanceTrees
from jaxrl.search.rules import Rule, completed_values
from jaxrl.search.tree import Move, Nodes, Simulation, Trees, first_best, record_size
from jaxrl_envs import Env, UsageError, chance, numbering
from jaxrl_envs.settings import INT32_MAX

MAX_SIMULATIONS = 100_000
_BLOCK = 1024  # positions whose trees and activations stay in a CPU's cache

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
    value_scale: float | jax.Array = 1.0,
    divisible: bool = False,
) -> Plan:
    """Search from each of a batch of states, none of them final. Call it under `jax.jit`.

    `value_scale` is the size of the largest returns, which matters where there is chance.
    `divisible` says that `evaluate` can take any part of the batch, as a network can.
    """
    require_searchable(env)
    if not 0 <= simulations <= MAX_SIMULATIONS:
        raise UsageError(f"simulations must be from 0 to {MAX_SIMULATIONS:,}, not {simulations}.")
    root_key, noise_key, play_key, key = jax.random.split(key, 4)
    roots = Nodes.fresh(*_evaluated(env, evaluate, root_key, states))
    if (size := (simulations + 1) * len(roots.value) * record_size(len(roots.prior))) > INT32_MAX:
        raise UsageError(
            f"The search trees would hold {size:,} numbers; the limit is {INT32_MAX:,}. Lower "
            "simulations, or search fewer positions at once."
        )
    root_noise = rule.draw_noise(noise_key, roots.legal) if noise is None else noise.T
    roots = roots._replace(prior=rule.root_prior(roots.prior, root_noise))

    if simulations:
        # Scaled to their own range, the errors of a few samples would look like real differences.
        cautious = jnp.maximum(rule.least_span, value_scale)
        rule = rule.replace(least_span=jnp.where(env.has_chance, cautious, rule.least_span))
        search = _Search(env, evaluate, rule, simulations, gamma, divisible)
        roots = search.run(key, _Start(roots, states, root_noise))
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
    return jax.vmap(functools.partial(_side, env))(before, after) if env.competitive else 1.0


def require_searchable(env: Env) -> None:
    if env.on_host:
        raise UsageError(
            f"{type(env.unwrapped).__name__} runs on the host, so a search cannot try moves and "
            "go back."
        )


def _side(env: Env, before: Any, after: Any) -> jax.Array | float:
    return jnp.where(env.player(before) == env.player(after), 1.0, -1.0) if env.competitive else 1.0


def _evaluated(env: Env, evaluate: Evaluator, key: jax.Array, states: Any) -> tuple[jax.Array, ...]:
    logits, value = evaluate(key, states)
    return logits, legal_each(env, states), value


class _Start(NamedTuple):
    roots: Nodes
    states: Any
    noise: jax.Array  # [actions, batch]


class _Search(NamedTuple):
    """All the simulations, in the trees that suit the environment and the platform."""

    env: Env
    evaluate: Evaluator
    rule: Rule
    simulations: int
    gamma: float | jax.Array
    divisible: bool

    def run(self, key: jax.Array, start: _Start) -> Nodes:
        has_chance = self.env.has_chance
        if isinstance(has_chance, jax.core.Tracer):  # it depends on a setting such as the slip
            forms = self._with_chance, self._without_chance
            return Nodes(*jax.lax.cond(has_chance, *forms, key, start))
        return self._with_chance(key, start) if has_chance else self._without_chance(key, start)

    def _without_chance(self, key: jax.Array, start: _Start) -> Nodes:
        grow = self._grower(self._move)
        linked = on_accelerator = functools.partial(grow, Trees.rooted_at, Trees.grown)
        if flat.is_small_enough(start.roots, self.simulations):
            on_accelerator = functools.partial(grow, flat.FlatTrees.rooted_at, flat.FlatTrees.grown)
        return self._in_best_form(linked, on_accelerator, key, start)

    def _with_chance(self, key: jax.Array, start: _Start) -> Nodes:
        is_key = chance.keys_in_state(self.env)

        def move(key: jax.Array, state: Any, action: jax.Array) -> Move:
            state_key, key = jax.random.split(key)
            return self._move(key, chance.with_new_keys(state_key, state, is_key), action)

        fingerprint = jax.vmap(functools.partial(chance.fingerprint, is_key=is_key))
        grown = functools.partial(ChanceTrees.grown, fingerprint=fingerprint)
        grow = functools.partial(self._grower(move), ChanceTrees.rooted_at, grown)
        return self._in_best_form(grow, grow, key, start)

    def _in_best_form(
        self, on_cpu: Any, on_accelerator: Any, key: jax.Array, start: _Start
    ) -> Nodes:
        if self.divisible and len(start.roots.value) >= 2 * _BLOCK:
            on_cpu = functools.partial(_in_blocks, on_cpu)
        if on_cpu is on_accelerator:
            return Nodes(*on_cpu(key, start))
        forms = dict.fromkeys(("cuda", "rocm", "tpu"), on_accelerator)
        return Nodes(*jax.lax.platform_dependent(key, start, default=on_cpu, **forms))

    def _grower(self, move_one: Callable[..., Move]) -> Callable[..., Nodes]:
        """A function that grows trees of any form, and gives their roots."""
        # Under `jit`, the forms share one trace of the environment and of the network.
        evaluate = jax.jit(functools.partial(_evaluated, self.env, self.evaluate))

        @jax.jit
        def move(keys: jax.Array, states: Any, actions: jax.Array, depth: Any) -> Move:
            keys = jax.vmap(jax.random.fold_in, (0, None))(keys, depth)
            return jax.vmap(move_one)(keys, states, actions)

        def grow(rooted_at: Any, grown: Any, key: jax.Array, start: _Start) -> Nodes:
            def simulate(done: jax.Array, trees: Any) -> Any:
                evaluate_key = jax.random.split(jax.random.fold_in(key, done))[1]
                roots = trees.roots
                first = self.rule.choose_at_root(roots, start.noise, self.simulations)
                # The nth try of every first action has the same luck, so they compare more exactly.
                tries = roots.total(roots._replace(action=first).is_tried * roots.visits)
                games = jax.random.split(jax.random.fold_in(key, MAX_SIMULATIONS), len(first))
                luck = jax.vmap(jax.random.fold_in)(games, jnp.int32(tries))
                moved = functools.partial(move, luck)
                judged = functools.partial(evaluate, evaluate_key)
                return grown(trees, Simulation(done + 1, first, self.rule.choose, moved, judged))

            trees = rooted_at(start.roots, start.states, self.simulations)
            trees = jax.lax.fori_loop(np.int32(0), np.int32(self.simulations), simulate, trees)
            return Nodes(*trees.roots)

        return grow

    def _move(self, key: jax.Array, before: Any, action: jax.Array) -> Move:
        env = self.env
        step = env.step(key, before, numbering.value_of(env.action_space, action)).completed()
        discount = jnp.where(step.terminated, 0, self.gamma * _side(env, before, step.state))
        return Move(step.state, step.reward, jnp.float32(discount), step.terminated, step.done)


def _in_blocks(grow: Callable[..., Nodes], key: jax.Array, start: _Start) -> Nodes:
    """One part of the batch after another. The first positions fill up the last part."""
    batch = len(start.roots.value)
    blocks = batch // _BLOCK
    size = -(-batch // blocks)

    def one(block: jax.Array) -> Nodes:
        games = (block * size + jnp.arange(size, dtype=jnp.int32)) % batch
        roots, noise = jax.tree.map(lambda x: x[..., games], (start.roots, start.noise))
        states = jax.tree.map(lambda x: x[games], start.states)
        return grow(jax.random.fold_in(key, block), _Start(roots, states, noise))

    found = jax.lax.map(one, jnp.arange(blocks, dtype=jnp.int32))
    return Nodes(*(jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], -1)[..., :batch] for x in found))
