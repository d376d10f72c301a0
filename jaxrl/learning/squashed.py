"""SAC's policy: a Gaussian that tanh squashes to between −1 and 1 (Haarnoja et al. 2018).

An actor's outputs are [batch, 2 × action_size]: the means, and then what gives the deviations.
"""

import math

import chex
import jax
import jax.numpy as jnp

# A deviation's logarithm runs from −5 to 2. It is 0 where the actor's output is, as at the start.
_MIDDLE, _HALF_RANGE = -1.5, 3.5
_SHIFT = math.atanh(-_MIDDLE / _HALF_RANGE)


def greedy(outputs: jax.Array) -> jax.Array:
    """The action without noise."""
    return jnp.tanh(outputs[:, : outputs.shape[1] // 2])


def sample(outputs: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The actions that standard normal `noise` gives, and the logarithm of each one's density."""
    chex.assert_shape(outputs, (len(noise), 2 * noise.shape[1]))
    mean, spread = jnp.split(outputs, 2, axis=1)
    log_std = _MIDDLE + _HALF_RANGE * jnp.tanh(spread + _SHIFT)
    drawn = mean + jnp.exp(log_std) * noise
    gaussian = -(jnp.square(noise) + math.log(2 * math.pi)) / 2 - log_std
    # This is log(1 − tanh²), in a form that stays finite where tanh rounds to ±1.
    log_slope = 2 * (math.log(2) - jnp.abs(drawn) - jnp.log(1 + jnp.exp(-2 * jnp.abs(drawn))))
    return jnp.tanh(drawn), (gaussian - log_slope).sum(axis=1)
