"""What an environment may give that nothing can be learned from."""

import enum
import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl_envs import short_axes
from jaxrl_envs.spaces import ArraySpace, Classes, Space, map_parts

_WRECK = 1e12  # a network can square anything smaller


class Fault(enum.IntEnum):
    NONE = 0
    REWARD_NOT_FINITE = 1
    OBSERVATION_NOT_FINITE = 2
    OBSERVATION_OUTSIDE_SPACE = 3  # of a discrete one, where it would be clipped or wrapped

    def describe(self, space: Space) -> str:
        if self is Fault.OBSERVATION_OUTSIDE_SPACE:
            return f"an observation outside {space}"
        what = "a reward" if self is Fault.REWARD_NOT_FINITE else "an observation"
        return f"{what} that is not finite"


def is_usable(space: ArraySpace, observations: jax.Array) -> jax.Array:
    """For each element."""
    if isinstance(space, Classes):
        low, high = space.bounds()
        return (observations >= low) & (observations <= high)
    return jnp.isfinite(observations)


def without_wrecks(space: Space, observations: Any, terminated: jax.Array) -> Any:
    """Nothing needs what a simulator shows as it blows up, but times zero it would still be NaN."""

    def cleared(space: ArraySpace, seen: jax.Array) -> jax.Array:
        is_sound = is_usable(space, seen)
        if jnp.issubdtype(seen.dtype, jnp.floating):
            is_sound = jnp.abs(jnp.float32(seen)) < _WRECK
        blank = space.bounds()[0] if isinstance(space, Classes) else jnp.zeros_like(seen)
        return jnp.where(jnp.expand_dims(terminated, range(1, seen.ndim)) & ~is_sound, blank, seen)

    return map_parts(cleared, space, observations)


def record(
    so_far: jax.Array,
    space: Space,
    seen: Any,
    actions: jax.Array,
    rewards: jax.Array,
    *after: Any,
) -> jax.Array:
    """Each copy's first fault, given its step from `seen` to any observation `after`.

    What follows an action that is not finite is the agent's doing, and is recorded as negative.
    """
    before, *later = (
        functools.reduce(jnp.maximum, jax.tree.leaves(map_parts(_of_part, space, each)))
        for each in (seen, *after)
    )
    of_rewards = ~jnp.isfinite(rewards) * jnp.int32(Fault.REWARD_NOT_FINITE)
    outcome = jnp.where(
        _all(jnp.isfinite(actions)), functools.reduce(jnp.maximum, later, of_rewards), -1
    )
    return jnp.where(so_far != 0, so_far, jnp.where(before != 0, before, outcome))


def worst(records: Any) -> Any:
    """The environment's own, along the last axis."""
    return records.max(axis=-1, initial=0)


def _of_part(space: ArraySpace, observations: jax.Array) -> jax.Array:
    is_discrete = isinstance(space, Classes)
    fault = Fault.OBSERVATION_OUTSIDE_SPACE if is_discrete else Fault.OBSERVATION_NOT_FINITE
    return ~_all(is_usable(space, observations)) * jnp.int32(fault)


@jax.vmap
def _all(holds: jax.Array) -> jax.Array:
    return short_axes.fold(jnp.logical_and, holds.ravel())
