"""A stochastic policy's distribution over actions, as a function of its network's outputs.

A *draw* is an action in the distribution's own terms, which `action` turns into the environment's.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_envs import numbering, short_axes
from jaxrl_envs.spaces import ArraySpace

_NEVER = -1e30  # a logit; with −∞, the entropy would be 0 × ∞
_HALF_LOG_2PI = math.log(2 * math.pi) / 2


@dataclasses.dataclass(frozen=True)
class Categorical:
    """Each element of an action is drawn by itself, so outputs grow with their sum, not product.

    A mask is over whole actions. With one, the draw is a whole action's number, by summed logits.
    """

    space: ArraySpace

    @functools.cached_property
    def _sizes(self) -> list[int]:
        return [int(size) for size in numbering.sizes_of(self.space).ravel()]

    @property
    def outputs(self) -> int:
        return max(self._sizes) * len(self._sizes)

    def init(self, spread: Any) -> None:
        return None

    def draw(self, key: jax.Array, outputs: jax.Array, _: None, legal: Any) -> jax.Array:
        logits = self._logits(outputs, legal)
        return short_axes.argmax(logits + jax.random.gumbel(key, logits.shape, jnp.float32)).T

    def likeliest(self, outputs: jax.Array) -> jax.Array:
        return short_axes.argmax(self._logits(outputs, None)).T

    def log_chance_and_entropy(
        self, outputs: jax.Array, _: None, legal: Any, draws: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        logits = self._logits(outputs, legal)
        logits -= jax.lax.stop_gradient(short_axes.fold(jnp.maximum, logits))
        weights = jnp.exp(logits)
        total = short_axes.fold(jnp.add, weights)
        is_drawn = jnp.arange(len(logits), dtype=jnp.int32)[:, None, None] == draws.T
        drawn = short_axes.fold(jnp.add, jnp.where(is_drawn, logits, 0))
        mean = short_axes.fold(jnp.add, weights * logits) / total
        log_chance, entropy = drawn - jnp.log(total), jnp.log(total) - mean
        return short_axes.fold(jnp.add, log_chance), short_axes.fold(jnp.add, entropy)

    def action(self, draws: jax.Array, legal: Any = None) -> jax.Array:
        if legal is not None:
            return numbering.value_of(self.space, draws[:, 0])
        values = draws.reshape(-1, *self.space.shape) + np.int32(self.space.bounds()[0])
        return values.astype(self.space.dtype)

    def preferences(self, outputs: jax.Array) -> jax.Array:
        """[batch, whole actions]: the sum of their elements' logits."""
        logits = self._logits(outputs, None)
        each = (logits[:size, element] for element, size in enumerate(self._sizes))
        return functools.reduce(
            lambda a, b: (a[:, None] + b[None]).reshape(len(a) * len(b), -1), each
        ).T

    def _logits(self, outputs: jax.Array, legal: Any) -> jax.Array:
        """[values, elements, batch]."""
        if legal is not None:
            return jnp.where(legal, self.preferences(outputs), _NEVER).T[:, None]
        logits = outputs.T.reshape(max(self._sizes), len(self._sizes), -1)
        exists = np.arange(len(logits))[:, None, None] < np.array(self._sizes)[:, None]
        return logits if exists.all() else jnp.where(exists, logits, _NEVER)


@dataclasses.dataclass(frozen=True)
class Gaussian:
    """Its log σ are parameters of their own. Bounded actions are measured from −1 to 1.

    A draw beyond a bound is clipped only for the environment, so its density stays exact.
    """

    space: ArraySpace

    @property
    def outputs(self) -> int:
        return math.prod(self.space.shape)

    def init(self, spread: Any) -> jax.Array:
        """A `spread` of 0 stands for one that gives the whole noise vector a length of about 2."""
        spread = jnp.where(spread > 0, spread, 2 / math.sqrt(max(self.outputs, 1)))
        return jnp.full(self.outputs, jnp.log(spread), jnp.float32)

    def draw(self, key: jax.Array, means: jax.Array, log_std: jax.Array, _: None) -> jax.Array:
        return means + jnp.exp(log_std) * jax.random.normal(key, means.shape, jnp.float32)

    def likeliest(self, means: jax.Array) -> jax.Array:
        return means

    def log_chance_and_entropy(
        self, means: jax.Array, log_std: jax.Array, _: None, draws: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        squares = short_axes.fold(jnp.add, jnp.square((draws - means) * jnp.exp(-log_std)).T)
        width = short_axes.fold(jnp.add, log_std + _HALF_LOG_2PI)
        return -squares / 2 - width, jnp.full_like(squares, width + self.outputs / 2)

    def action(self, draws: jax.Array, _: None = None) -> jax.Array:
        low, high = self.space.bounds()
        is_bounded = np.isfinite(low) & np.isfinite(high)
        start, end = np.where(is_bounded, low, -1), np.where(is_bounded, high, 1)
        middle, reach = np.float32(start / 2 + end / 2), np.float32(end / 2 - start / 2)
        stretched = middle + reach * draws.reshape(-1, *self.space.shape)
        return jnp.clip(stretched, low, high).astype(self.space.dtype)

    def preferences(self, means: jax.Array) -> None:
        return None


def over(space: ArraySpace) -> Any:
    """The `Gaussian` or `Categorical` that suits a space of actions."""
    return Gaussian(space) if np.issubdtype(space.dtype, np.floating) else Categorical(space)
