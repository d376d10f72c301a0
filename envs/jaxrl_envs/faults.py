"""What an environment may give that nothing can be learned from."""

import enum

import jax
import jax.numpy as jnp

from jaxrl_envs import short_axes
from jaxrl_envs.spaces import Discrete, Space


class Fault(enum.IntEnum):
    """Of several, the highest is remembered."""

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


def of_observations(space: Space, observations: jax.Array) -> jax.Array:
    """For each of a batch."""
    is_discrete = isinstance(space, Discrete)
    fault = Fault.OBSERVATION_OUTSIDE_SPACE if is_discrete else Fault.OBSERVATION_NOT_FINITE
    return ~_all(is_usable(space, observations)) * jnp.int32(fault)


def of_steps(space: Space, actions: jax.Array, rewards: jax.Array, seen: jax.Array) -> jax.Array:
    """For each of a batch. What follows an action that is not finite is the agent's doing."""
    of_rewards = ~jnp.isfinite(rewards) * jnp.int32(Fault.REWARD_NOT_FINITE)
    return jnp.maximum(of_rewards, of_observations(space, seen)) * _all(jnp.isfinite(actions))


@jax.vmap
def _all(holds: jax.Array) -> jax.Array:
    return short_axes.fold(jnp.logical_and, holds.ravel())
