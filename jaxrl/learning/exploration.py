"""Turning a policy's best guess into an action that explores."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl.learning import schedules
from jaxrl_envs import number, short_axes
from jaxrl_envs.settings import Settings


class EpsilonSettings(Settings):
    epsilon_start: float = number(1.0, "Chance of a random action at the start.", ge=0, le=1)
    epsilon_end: float = number(0.05, "Chance of a random action at the end.", ge=0, le=1)
    epsilon_fraction: float = number(
        0.5, "The share of schedule_steps over which ε falls, linearly.", ge=0, le=1
    )


def epsilon(settings: EpsilonSettings, progress: jax.Array) -> jax.Array:
    start, end = settings.epsilon_start, settings.epsilon_end
    return schedules.linear(start, end, progress, settings.epsilon_fraction)


def greedy(values: jax.Array, legal: jax.Array | None = None) -> jax.Array:
    """For [batch, actions], each row's best action among the `legal`; of equals, the first."""
    chex.assert_rank(values, 2)
    return short_axes.argmax((values if legal is None else jnp.where(legal, values, -jnp.inf)).T)


def epsilon_greedy(
    key: jax.Array, values: jax.Array, epsilon: ArrayLike, legal: jax.Array | None = None
) -> jax.Array:
    """The best action, but with chance `epsilon` any action; in either case a `legal` one."""
    batch, actions = values.shape
    chance, choice = jax.random.uniform(key, (2, batch), jnp.float32)
    if legal is None:
        drawn = (choice * actions).astype(jnp.int32)
    else:
        so_far = jnp.cumsum(legal, axis=1, dtype=jnp.float32)
        drawn = greedy(jnp.float32(so_far > choice[:, None] * so_far[:, -1:]))
    return jnp.where(chance < epsilon, drawn, greedy(values, legal))


def ornstein_uhlenbeck(
    key: jax.Array, noise: jax.Array, theta: ArrayLike, sigma: ArrayLike
) -> jax.Array:
    """The next noise, once the share `theta` has faded. With a `theta` of 1 it is independent."""
    return (1 - theta) * noise + sigma * jax.random.normal(key, noise.shape, noise.dtype)
