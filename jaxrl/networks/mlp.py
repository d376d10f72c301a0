"""The multilayer perceptron."""

from collections.abc import Callable
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import pydantic

Size = Annotated[int, pydantic.Field(ge=1, le=2**20)]
Widths = Annotated[tuple[Size, ...], pydantic.Field(max_length=100)]
Mean = Callable[[Any], Any]  # over the shards of a data-parallel run

_STATISTICS_DECAY = 0.99


class MLP(nn.Module):
    """Dense layers and ReLUs, from [batch, ...] to [batch, outputs].

    Inside, the batch is the last axis, and kernels are [outputs, inputs]. A CPU then vectorises
    over the batch, which makes gradients and LayerNorm faster than with Flax's own layers.
    """

    hidden: tuple[int, ...]
    outputs: int
    layer_norm: bool = False
    batch_norm: bool = False  # of the inputs, and of each layer before the actions join
    action_layer: int = 0  # the layer whose inputs the actions join, if there are any
    output_limit: float | None = None  # initialises as Lillicrap et al. do, the last layer by this
    products: str = "float32"  # the type that the hidden layers multiply in

    @nn.compact
    def __call__(
        self, inputs: jax.Array, actions: jax.Array | None = None, training: Mean | None = None
    ) -> jax.Array:
        """With `training`, batch normalisation uses this batch's statistics, not running ones."""
        x, batch_norm = inputs.reshape(inputs.shape[0], -1).T, self.batch_norm
        if batch_norm:
            x = self._affine("inputs", self._batch_norm("inputs", x, training))
        for layer, width in enumerate((*self.hidden, self.outputs)):
            if actions is not None and layer == self.action_layer:
                x, batch_norm = jnp.concatenate([x, actions.T]), False
            x = self._dense(layer, x, width)
            if layer == len(self.hidden):
                break
            if batch_norm:
                x = self._affine(layer, self._batch_norm(layer, x, training))
            elif self.layer_norm:
                x = self._affine(layer, jax.nn.standardize(x, axis=0, epsilon=1e-6))
            x = nn.relu(x)
        return x.T

    def _dense(self, layer: int, x: jax.Array, width: int) -> jax.Array:
        fan_in = x.shape[0]
        limits = (3 / fan_in) ** 0.5, 0.0  # LeCun's variance
        if self.output_limit is not None:
            limits = (self.output_limit if layer == len(self.hidden) else fan_in**-0.5,) * 2
        kernel = self.param(f"kernel_{layer}", uniform, (width, fan_in), limits[0])
        if layer < len(self.hidden):  # bfloat16 could not tell two close values apart
            kernel, x = kernel.astype(self.products), x.astype(self.products)
        return (
            jnp.float32(kernel @ x)
            + self.param(f"bias_{layer}", uniform, (width,), limits[1])[:, None]
        )

    def _affine(self, layer: int | str, x: jax.Array) -> jax.Array:
        scale = self.param(f"scale_{layer}", nn.initializers.ones, x.shape[:1], jnp.float32)
        shift = self.param(f"shift_{layer}", nn.initializers.zeros, x.shape[:1], jnp.float32)
        return x * scale[:, None] + shift[:, None]

    def _batch_norm(self, layer: int | str, x: jax.Array, training: Mean | None) -> jax.Array:
        means = self.variable("statistics", f"mean_{layer}", jnp.zeros, x.shape[:1], jnp.float32)
        variances = self.variable(
            "statistics", f"variance_{layer}", jnp.ones, x.shape[:1], jnp.float32
        )
        mean, variance = means.value, variances.value
        if training:
            mean = training(x.mean(axis=1))
            variance = training(jnp.square(x - mean[:, None]).mean(axis=1))
            means.value += (1 - _STATISTICS_DECAY) * (mean - means.value)
            variances.value += (1 - _STATISTICS_DECAY) * (variance - variances.value)
        return (x - mean[:, None]) * jax.lax.rsqrt(variance + 1e-5)[:, None]


def uniform(key: jax.Array, shape: tuple[int, ...], limit: float) -> jax.Array:
    """Flax's default, a truncated normal, takes far longer to compile."""
    if limit == 0:
        return jnp.zeros(shape, jnp.float32)
    return jax.random.uniform(key, shape, jnp.float32, -limit, limit)
