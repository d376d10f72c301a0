"""The targets that values are moved toward."""

import chex
import jax
import jax.numpy as jnp

from jaxrl_envs import short_axes


def of_actions(values: jax.Array, actions: jax.Array) -> jax.Array:
    """Each row's value of its action. Unlike indexing, this leaves no scatter in the gradient.

    A value may itself be an array, such as a distribution.
    """
    chex.assert_shape(values, (len(actions), None, ...))
    chosen = jnp.arange(values.shape[1], dtype=actions.dtype)[:, None] == actions
    chosen = jnp.expand_dims(chosen, range(2, values.ndim))
    return short_axes.fold(jnp.add, jnp.where(chosen, values.swapaxes(0, 1), 0))


def next_value(
    values: jax.Array, chooser: jax.Array | None = None, legal: jax.Array | None = None
) -> jax.Array:
    """Each row's best value, or that of the action that `chooser` prefers (van Hasselt 2016).

    Only `legal` actions count, and a row that has none is worth 0.
    """
    chex.assert_rank(values, 2)
    if legal is not None:
        chooser = jnp.where(legal, values if chooser is None else chooser, -jnp.inf)
        values = jnp.where(legal, values, 0)
    if chooser is None:
        return short_axes.fold(jnp.maximum, values.T)
    chex.assert_equal_shape([values, chooser])
    return of_actions(values, short_axes.argmax(chooser.T))


def of_lowest(values: jax.Array, outputs: jax.Array) -> jax.Array:
    """From [critics, batch, ...], each sample's outputs of the critic whose value is lowest."""
    chex.assert_equal_shape_prefix([values, outputs], 2)
    is_lowest = jnp.arange(len(values))[:, None] == short_axes.argmax(-values)
    return short_axes.fold(jnp.add, jnp.where(is_lowest[..., None], outputs, 0))


def td_target(reward: jax.Array, discount: jax.Array, next_value: jax.Array) -> jax.Array:
    """`discount` is 0 where the episode terminated, and γⁿ after n steps otherwise."""
    chex.assert_equal_shape([reward, discount, next_value])
    return reward + discount * next_value


def smoothed(actions: jax.Array, noise: jax.Array, limit: float) -> jax.Array:
    """TD3's target actions (Fujimoto et al. 2018), which stay between −1 and 1."""
    chex.assert_equal_shape([actions, noise])
    return jnp.clip(actions + jnp.clip(noise, -limit, limit), -1, 1)
