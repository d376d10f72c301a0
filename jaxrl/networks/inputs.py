"""From observations to what a network reads."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_envs import Box, Space, numbering
from jaxrl_envs.spaces import ArraySpace, Classes, map_parts

CLIP = 10.0  # standard deviations; a feature that has barely varied must not explode
_EPSILON = 1e-8


class Normaliser(NamedTuple):
    """The running mean and variance of batches of equal size."""

    mean: jax.Array  # [*observation]
    variance: jax.Array  # [*observation]
    batches: jax.Array  # [] a float, which stops growing where an integer would overflow

    @classmethod
    def init(cls, shape: tuple[int, ...]) -> "Normaliser":
        return cls(jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32), jnp.float32(0))

    def update(self, observations: jax.Array, shard_mean: Callable[[Any], Any]) -> "Normaliser":
        """Merge in a batch with any leading axes (Chan, Golub and LeVeque 1979)."""
        batch = observations.reshape(-1, *self.mean.shape).astype(jnp.float32)
        # Measured from one sample, both moments take one pass, and a constant's are exact.
        offsets = batch - batch[0]
        offset, squares = offsets.mean(axis=0), jnp.square(offsets).mean(axis=0)
        mean = shard_mean(own_mean := batch[0] + offset)
        variance = shard_mean(jnp.maximum(squares - offset**2, 0) + (own_mean - mean) ** 2)
        weight, shift = 1 / (self.batches + 1), mean - self.mean
        return Normaliser(
            self.mean + weight * shift,
            (1 - weight) * (self.variance + weight * shift**2) + weight * variance,
            self.batches + 1,
        )

    @property
    def scale(self) -> jax.Array:
        """A feature that has never varied keeps its own scale, since it has shown no other."""
        varied = has_varied(self.mean, self.variance)
        return jnp.where(varied, jax.lax.rsqrt(self.variance + _EPSILON), 1)

    def apply(self, observations: jax.Array, clip: float = CLIP) -> jax.Array:
        scaled = (observations - self.mean) * self.scale
        return jnp.clip(scaled, -clip, clip) if clip else scaled


def has_varied(mean: jax.Array, variance: jax.Array) -> jax.Array:
    """By more than the rounding of a constant would."""
    return variance > (1e-6 * mean) ** 2


def blank(space: Space) -> Any:
    """A batch of one observation, to initialise a network with."""
    return map_parts(lambda part: jnp.zeros((1, *part.shape), part.dtype), space)


def can_normalise(space: ArraySpace) -> bool:
    """Classes and bytes have a scale already."""
    return isinstance(space, Box) and space.dtype != "uint8"


def features(
    space: ArraySpace, observations: jax.Array, normaliser: Normaliser | None, clip: float = CLIP
) -> jax.Array:
    """Floats: one-hot for classes, 0 to 1 for bytes, and otherwise normalised if asked."""
    if isinstance(space, Classes):
        return numbering.one_hot(space, observations)
    values = observations.astype(jnp.float32)
    if space.dtype == "uint8":
        return values / np.maximum(np.float32(space.high), 1)
    return values if normaliser is None else normaliser.apply(values, clip)


def joined(batches: Any) -> jax.Array:
    """[batch, features]: the arrays of a pytree, flat and side by side."""
    return jnp.concatenate([x.reshape(x.shape[0], -1) for x in jax.tree.leaves(batches)], axis=1)
