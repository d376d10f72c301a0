"""Convolutions, from images to features."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.mlp import uniform
from jaxrl_envs import Space, UsageError

Layers = tuple[tuple[int, int, int], ...]  # each layer's filters, kernel size and stride


class Torso(nn.Module):
    """From [batch, (frames,) height, width, channels] to [batch, features], without padding.

    As in the MLP, the batch is the last axis inside.
    """

    layers: Layers

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        if not self.layers:
            return images
        batch, (height, width, channels) = images.shape[0], images.shape[-3:]
        x = images.reshape(batch, -1, height, width, channels).transpose(1, 4, 2, 3, 0)
        x = x.reshape(-1, height, width, batch)
        for layer, (filters, size, stride) in enumerate(self.layers):
            if size > min(x.shape[1:3]):
                raise UsageError(
                    f"conv: layer {layer + 1} has a kernel of {size}, but its input is only "
                    f"{x.shape[1]} × {x.shape[2]}."
                )
            shape = (filters, size, size, x.shape[0])
            kernel = self.param(
                f"kernel_{layer}", uniform, shape, (6 / (size**2 * x.shape[0])) ** 0.5
            )
            bias = self.param(f"bias_{layer}", uniform, (filters,), 0)
            x = nn.relu(convolve(x, kernel, stride) + bias[:, None, None, None])
        return x.reshape(-1, batch).T


def convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """[channels, height, width, batch] with [filters, size, size, channels].

    Inside a loop, the gradient of XLA's CPU convolution is many times slower than a matrix product.
    """
    return jax.lax.platform_dependent(
        x,
        kernel,
        cpu=functools.partial(as_matrix_product, stride=stride),
        default=functools.partial(as_convolution, stride=stride),
    )


def as_convolution(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    layout = ("CHWN", "OHWI", "CHWN")
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), "VALID", dimension_numbers=layout
    )


def as_matrix_product(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    filters, size = kernel.shape[:2]
    for axis in (2, 1):  # shifting along one axis at a time takes 2k slices, not k²
        span = x.shape[axis] - size + 1
        x = jnp.concatenate(
            [jax.lax.slice_in_dim(x, i, i + span, stride, axis) for i in range(size)]
        )
    product = kernel.reshape(filters, -1) @ x.reshape(x.shape[0], -1)
    return product.reshape(filters, *x.shape[1:])


def is_image(space: Space) -> bool:
    return space.dtype == "uint8" and len(space.shape) in (3, 4)


def suited_layers(space: Space) -> Layers:
    """A small torso for images of this size, and none for anything else."""
    side = min(space.shape[-3:-1]) if is_image(space) else 0
    if side >= 64:
        return (16, 8, 4), (32, 4, 2), (32, 3, 2)
    if side >= 20:
        return (16, 4, 4), (16, 3, 1 + (side > 40))
    return ((16, 3, 1),) if side >= 3 else ()
