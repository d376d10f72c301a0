"""From a camera's frames to a few numbers each."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.networks.mlp import MLP
from jaxrl.networks.torso import Layers, Torso, planes


class Encoder(nn.Module):
    """From [batch, height, width, 3] bytes to [batch, outputs]. It ignores the sky."""

    conv: Layers
    hidden: tuple[int, ...]
    outputs: int
    products: str = "float32"

    @nn.compact
    def __call__(self, frames: jax.Array) -> jax.Array:
        ground = planes(below_horizon(frames))
        # Scaling each colour by itself takes out the light's strength and tint.
        mean = jnp.float32(ground).mean(axis=(1, 2), keepdims=True)
        features = Torso(self.conv, self.products, name="torso")(ground, 1 / (mean + 8), -1)
        head = MLP(self.hidden, self.outputs, layer_norm=True, products=self.products, name="head")
        return head(features)


def below_horizon(frames: jax.Array) -> jax.Array:
    """All but the top third."""
    return frames[:, frames.shape[1] // 3 :]


class FrozenEncoder(struct.PyTreeNode):
    """A trained encoder, from [..., *frame_shape] bytes to [..., len(scales)]."""

    params: Any
    module: Encoder = struct.field(pytree_node=False)
    scales: tuple[float, ...] = struct.field(pytree_node=False)  # of the outputs that are kept
    frame_shape: tuple[int, ...] = struct.field(pytree_node=False)

    def __call__(self, frames: jax.Array) -> jax.Array:
        flat = frames.reshape(-1, *self.frame_shape)
        outputs = jnp.asarray(self.module.apply({"params": self.params}, flat))
        encodings = outputs[:, : len(self.scales)] * np.array(self.scales, np.float32)
        return encodings.reshape(*frames.shape[: -len(self.frame_shape)], len(self.scales))
