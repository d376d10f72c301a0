"""What an environment may give that nothing can be learned from."""

import enum
import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl_envs import short_axes
from jaxrl_envs.spaces import Discrete, Space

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


def is_usable(space: Space, observations: jax.Array) -> jax.Array:
    """For each element."""
    if isinstance(space, Discrete):
        return (observations >= 0) & (observations < space.n)
    return jnp.isfinite(observations)


def without_wrecks(space: Space, observations: jax.Array, terminated: jax.Array) -> jax.Array:
    """Nothing needs what a simulator shows as it blows up, but times zero it would still be NaN."""
    is_sound = is_usable(space, observations)
    if jnp.issubdtype(observations.dtype, jnp.floating):
        is_sound = jnp.abs(jnp.float32(observations)) < _WRECK
    ended = jnp.expand_dims(terminated, range(1, observations.ndim))
    return jnp.where(ended & ~is_sound, jnp.zeros_like(observations), observations)


def record(
    so_far: jax.Array,
    space: Space,
    seen: jax.Array,
    actions: jax.Array,
    rewards: jax.Array,
    *after: jax.Array,
) -> jax.Array:
    """Each copy's first fault, given its step from `seen` to any observation `after`.

    What follows an action that is not finite is the agent's doing, and is recorded as negative.
    """
    before, *later = (_of_observations(space, each) for each in (seen, *after))
    of_rewards = ~jnp.isfinite(rewards) * jnp.int32(Fault.REWARD_NOT_FINITE)
    outcome = jnp.where(
        _all(jnp.isfinite(actions)), functools.reduce(jnp.maximum, later, of_rewards), -1
    )
    return jnp.where(so_far != 0, so_far, jnp.where(before != 0, before, outcome))


def worst(records: Any) -> Any:
    """The environment's own, along the last axis."""
    return records.max(axis=-1, initial=0)


def _of_observations(space: Space, observations: jax.Array) -> jax.Array:
    is_discrete = isinstance(space, Discrete)
    fault = Fault.OBSERVATION_OUTSIDE_SPACE if is_discrete else Fault.OBSERVATION_NOT_FINITE
    return ~_all(is_usable(space, observations)) * jnp.int32(fault)


@jax.vmap
def _all(holds: jax.Array) -> jax.Array:
    return short_axes.fold(jnp.logical_and, holds.ravel())
