"""Returns as distributions over fixed values, the *atoms* (Bellemare et al. 2017).

A network's `outputs`, and probabilities, have the atoms as their last axis, after any others.
"""

import math
from typing import Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pydantic

from jaxrl_envs import count, number
from jaxrl_envs.settings import Settings

WIDE = 1e5  # how far the support reaches on either side of 0, unless it is given bounds


class CategoricalSettings(Settings):
    atoms: int = count(
        0, "With 2 or more, a value is a distribution over this many returns.", ge=0, le=1024
    )
    value_min: float = number(
        0.0,
        "With atoms, the lowest. They are evenly spaced, but if both bounds are 0, they are "
        f"spaced logarithmically, out to ±{WIDE:,.0f}.",
    )
    value_max: float = number(0.0, "With atoms, the highest.")

    @pydantic.model_validator(mode="after")
    def _has_a_support(self) -> Self:
        low, high = self.value_min, self.value_max
        if self.atoms == 1:
            raise ValueError("atoms = 1 leaves nothing to learn. Try 51, or 0 for plain values.")
        if low >= high and (low, high) != (0, 0):
            raise ValueError(f"value_min = {low:g} must be less than value_max = {high:g}.")
        return self


def support(settings: CategoricalSettings) -> jax.Array:
    """The atoms, in rising order. Without bounds they are even in sign(x) log(1 + |x|)."""
    low, high = settings.value_min, settings.value_max
    logarithms = np.linspace(-1, 1, settings.atoms) * math.log1p(WIDE)
    wide = np.float32(np.sign(logarithms) * np.expm1(np.abs(logarithms)))
    even = low + (high - low) * jnp.linspace(0, 1, settings.atoms, dtype=jnp.float32)
    return jnp.where(low < high, even, wide)


def logits(outputs: jax.Array, support: jax.Array) -> jax.Array:
    """Outputs of 0 give each atom a probability in proportion to 1 / (1 + |atom|).

    From equal probabilities, the farthest atoms would swamp the mean, and the best action's target
    would feed their noise back in. A last layer whose biases started here would do the same job.
    """
    return outputs - jnp.log1p(jnp.abs(support))


def expected_value(outputs: jax.Array, support: jax.Array) -> jax.Array:
    return (jax.nn.softmax(logits(outputs, support)) * support).sum(axis=-1)


def td_target(
    reward: jax.Array, discount: jax.Array, next_outputs: jax.Array, support: jax.Array
) -> jax.Array:
    """The probabilities of `reward + discount × the next return`, as [batch, atoms]."""
    chex.assert_shape([reward, discount], next_outputs.shape[:-1])
    returns = reward[..., None] + discount[..., None] * support
    return project(returns, jax.nn.softmax(logits(next_outputs, support)), support)


def project(returns: jax.Array, probabilities: jax.Array, support: jax.Array) -> jax.Array:
    """Each return's probability, shared between the atoms on either side of it.

    The shares keep the mean, however the atoms are spaced, but a return beyond the support counts
    as its end. Comparing every return with every atom takes the place of a scatter.
    """
    chex.assert_equal_shape([returns, probabilities])
    slopes = 1 / jnp.diff(support)
    up, down = jnp.pad(slopes, (0, 1))[:, None], -jnp.pad(slopes, (1, 0))[:, None]

    def shares(one: tuple[jax.Array, jax.Array]) -> jax.Array:
        """[atoms, batch], from one return of each sample and its probability."""
        above = one[0] - support[:, None]
        return one[1] * jnp.maximum(1 - jnp.maximum(above * up, above * down), 0)

    def at_once(every: tuple[jax.Array, jax.Array]) -> jax.Array:
        return jax.vmap(shares)(every).sum(axis=0)

    def in_turn(every: tuple[jax.Array, jax.Array]) -> jax.Array:
        """The sum then stays in a CPU's cache."""
        zeros = jnp.zeros((len(support), every[0].shape[1]), jnp.float32)
        return jax.lax.scan(lambda total, one: (total + shares(one), None), zeros, every)[0]

    every = jnp.clip(returns, support[0], support[-1]), probabilities
    every = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]).T, every)
    projected = jax.lax.platform_dependent(every, cpu=in_turn, default=at_once)
    return projected.T.reshape(*returns.shape[:-1], len(support))


def cross_entropy(outputs: jax.Array, target: jax.Array, support: jax.Array) -> jax.Array:
    """The loss of each distribution. Several critics' outputs may share one `target`."""
    target = jnp.broadcast_to(target, outputs.shape)
    return optax.softmax_cross_entropy(logits(outputs, support), target)
