"""The multilayer perceptron."""

import flax.linen as nn
import jax
import jax.numpy as jnp

# The variance of Flax's default, whose truncated normal takes far longer to compile.
_KERNEL = nn.initializers.lecun_uniform(in_axis=-1, out_axis=-2)


class MLP(nn.Module):
    """Dense layers and ReLUs, from [batch, ...] to [batch, outputs].

    Inside, the batch is the last axis, and kernels are [outputs, inputs]. A CPU then vectorises
    over the batch, which makes gradients and LayerNorm a third faster than with Flax's own layers.
    """

    hidden: tuple[int, ...]
    outputs: int
    layer_norm: bool = False

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        x = inputs.reshape(len(inputs), -1).T
        for layer, width in enumerate(self.hidden):
            x = self._dense(layer, x, width)
            if self.layer_norm:
                x = self._layer_norm(layer, x)
            x = nn.relu(x)
        return self._dense(len(self.hidden), x, self.outputs).T

    def _dense(self, layer: int, x: jax.Array, width: int) -> jax.Array:
        kernel = self.param(f"kernel_{layer}", _KERNEL, (width, len(x)), jnp.float32)
        return kernel @ x + self._column(f"bias_{layer}", 0, width)

    def _layer_norm(self, layer: int, x: jax.Array) -> jax.Array:
        scale, shift = (
            self._column(f"scale_{layer}", 1, len(x)),
            self._column(f"shift_{layer}", 0, len(x)),
        )
        return jax.nn.standardize(x, axis=0, epsilon=1e-6) * scale + shift

    def _column(self, name: str, initial: float, size: int) -> jax.Array:
        return self.param(name, nn.initializers.constant(initial), (size,), jnp.float32)[:, None]
