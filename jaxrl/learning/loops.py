"""An iteration's two loops: over steps of the environments, and over gradient steps."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.extend.core
import jax.numpy as jnp

from jaxrl_envs import Batch, Transition
from jaxrl_envs.wrappers import select

Metrics = dict[str, jax.Array]
Carry = TypeVar("Carry")

# From a key, its own state, the observations and any mask of legal actions, to actions, its next
# state and any extras.
Actor = Callable[..., tuple[jax.Array, Any, Any]]

_NARROW = 32  # numbers for each environment; wider outputs are not worth copying into one array
_MOST_UNROLLED = 8000  # traced operations


class Collected(NamedTuple):
    envs: Batch
    rollout: Transition  # each field [steps, num_envs, ...]
    actor_state: Any
    extras: Any  # each leaf [steps, num_envs, ...]


def collect(
    key: jax.Array, envs: Batch, actor: Actor, actor_state: Any, steps: int, unroll: bool = False
) -> Collected:
    """Step `envs` by `actor`, whose state has a row for each, and is zeroed as an episode ends.

    With `unroll`, a short rollout of a light environment is no loop, and so has no counter or
    copies to launch.
    """

    @jax.jit  # so that finding its outputs' types and scanning it share one trace
    def vector_step(carry: tuple[Batch, Any], keys: jax.Array) -> tuple[Any, Any]:
        envs, state = carry
        seen = [x for x in (envs.observation, envs.legal_actions) if x is not None]
        action, state, extras = actor(keys[1], state, *seen)
        envs, step = envs.step(keys[0], action)
        blank = jax.tree.map(jnp.zeros_like, state)
        state = jax.vmap(select)(step.terminated | step.truncated, blank, state)
        return (envs, state), (step, extras)

    start, keys = (envs, actor_state), jax.random.split(key, (steps, 2))
    if steps == 1:
        (envs, actor_state), outputs = vector_step(start, keys[0])
        rollout, extras = jax.tree.map(lambda x: x[None], outputs)
        return Collected(envs, rollout, actor_state, extras)

    traced = vector_step.trace(start, keys[0])
    like = traced.out_info[1]
    unroll = unroll and steps * _operations(traced.jaxpr.jaxpr) <= _MOST_UNROLLED

    def packing_step(carry: Any, keys: jax.Array) -> tuple[Any, Any]:
        carry, outputs = vector_step(carry, keys)
        return carry, _pack(outputs)

    (envs, actor_state), packed = jax.lax.scan(packing_step, start, keys, unroll=unroll)
    rollout, extras = _unpack(packed, like)
    return Collected(envs, rollout, actor_state, extras)


def repeat(
    update: Callable[[Carry, Any], tuple[Carry, Metrics]], start: Carry, batches: Any
) -> tuple[Carry, Metrics]:
    """`update` on each of `batches` in turn, and the means of its scalar metrics.

    They are summed as one vector. A scan's own outputs would cost three kernels each. A metric
    with a row for each sample comes back whole, with the batches one after another.
    """
    first, times = jax.tree.map(lambda x: x[0], batches), len(jax.tree.leaves(batches)[0])
    if times == 1:
        return update(start, first)
    once = jax.jit(update)  # so that finding its metrics and scanning it share one trace
    names = [name for name, like in once.eval_shape(start, first)[1].items() if not like.shape]

    def tallied(carry: tuple[Carry, jax.Array], batch: Any) -> tuple[Any, Metrics]:
        after, metrics = once(carry[0], batch)
        rows = {name: x for name, x in metrics.items() if name not in names}
        return (after, carry[1] + as_vector(metrics, names)), rows

    (end, sums), rows = jax.lax.scan(tallied, (start, jnp.zeros(len(names), jnp.float32)), batches)
    rows = {name: jax.lax.collapse(x, 0, 2) for name, x in rows.items()}
    return end, dict(zip(names, sums / times, strict=True)) | rows


def as_vector(metrics: Metrics, names: list[str]) -> jax.Array:
    return jnp.array([jnp.float32(metrics[name]) for name in names], jnp.float32)


def _operations(jaxpr: Any) -> int:
    inner = (x for each in jaxpr.eqns for x in jax.extend.core.jaxprs_in_params(each.params))
    return len(jaxpr.eqns) + sum(map(_operations, inner))


def _is_packed(leaf: Any) -> bool:
    return leaf.dtype in (jnp.float32, jnp.bool_) and math.prod(leaf.shape[1:]) <= _NARROW


def _pack(outputs: Any) -> tuple[jax.Array, list[jax.Array]]:
    """The narrow outputs as one array of [numbers, num_envs], which takes one kernel to write."""
    leaves = jax.tree.leaves(outputs)
    narrow = [jnp.float32(x).reshape(len(x), -1).T for x in leaves if _is_packed(x)]
    return jnp.concatenate(narrow), [x for x in leaves if not _is_packed(x)]


def _unpack(packed: tuple[jax.Array, list[jax.Array]], like: Any) -> Any:
    narrow, others, start = packed[0].swapaxes(1, 2), iter(packed[1]), 0

    def restored(leaf: Any) -> jax.Array:
        nonlocal start
        if not _is_packed(leaf):
            return next(others)
        start += (width := math.prod(leaf.shape[1:]))
        return narrow[..., start - width : start].reshape(-1, *leaf.shape).astype(leaf.dtype)

    return jax.tree.map(restored, like)
