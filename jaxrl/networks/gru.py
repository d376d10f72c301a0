"""The gated recurrent unit (Cho et al. 2014), in the form that Flax and PyTorch give it.

Unlike Flax's cell, it multiplies a whole sequence's inputs at once, outside the loop over time.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.networks.mlp import uniform

_LONGEST_HOLD = 20  # steps for which the slowest unit keeps its value, before training


class GRU(NamedTuple):
    """Along the last axis of each lie the reset gate, the update gate and the candidate."""

    input_kernel: jax.Array  # [features, 3 × size]
    input_bias: jax.Array
    memory_kernel: jax.Array  # [size, 3 × size]
    candidate_bias: jax.Array  # [size]

    @classmethod
    def init(cls, key: jax.Array, features: int, size: int) -> "GRU":
        """Units start out holding on for different times (Tallec and Ollivier 2018)."""
        input_key, memory_key = jax.random.split(key)
        zeros = jnp.zeros(size, jnp.float32)
        holding = jnp.linspace(0, jnp.log(_LONGEST_HOLD), size, dtype=jnp.float32)
        return cls(
            uniform(input_key, (features, 3 * size), (3 / features) ** 0.5),
            jnp.concatenate([zeros, holding, zeros]),
            uniform(memory_key, (size, 3 * size), (3 / size) ** 0.5),
            zeros,
        )

    def step(self, memory: jax.Array, features: jax.Array) -> jax.Array:
        """The [batch, size] memory once it has taken in [batch, features]."""
        return self._gated(memory, features @ self.input_kernel + self.input_bias)

    def along(self, memory: jax.Array, features: jax.Array, ended: jax.Array) -> jax.Array:
        """The memory at each of [steps, batch], which is wiped after a step that `ended`."""

        def step(memory: jax.Array, now: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            memory = self._gated(memory, now[0])
            return jnp.where(now[1][:, None], 0, memory), memory

        inputs = features @ self.input_kernel + self.input_bias
        return jax.lax.scan(step, memory, (inputs, ended))[1]

    def _gated(self, memory: jax.Array, inputs: jax.Array) -> jax.Array:
        new, old = (jnp.split(x, 3, axis=1) for x in (inputs, memory @ self.memory_kernel))
        reset, update = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
        candidate = jnp.tanh(new[2] + reset * (old[2] + self.candidate_bias))
        return (1 - update) * candidate + update * memory
