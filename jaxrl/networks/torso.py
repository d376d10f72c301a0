"""Convolutions, from images to features."""

import functools
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl.networks.mlp import uniform
from jaxrl_envs import UsageError
from jaxrl_envs.barrier import finished

Layers = tuple[tuple[int, int, int], ...]  # each layer's filters, kernel size and stride
Levels = Callable[[jax.Array], jax.Array]  # from pixels to floats, each by itself


class Torso(nn.Module):
    """From `planes` to [batch, features], without padding. It reads `planes * scale + shift`."""

    layers: Layers
    products: str = "float32"  # the type that it multiplies in

    @nn.compact
    def __call__(self, x: jax.Array, scale: ArrayLike = 1, shift: float = 0) -> jax.Array:
        """`scale` is a number, or [channels, 1, 1, batch]."""

        def levels(pixels: jax.Array) -> jax.Array:
            return jnp.float32(pixels) * scale + shift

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
            x = convolve(x, kernel.astype(self.products), stride, jnp.asarray if layer else levels)
            x = nn.relu(x + bias[:, None, None, None])
        if not self.layers:  # in an image's own order, which stored weights expect
            x = levels(x).transpose(1, 2, 0, 3)
        return x.reshape(-1, x.shape[-1]).T


def planes(images: jax.Array) -> jax.Array:
    """From [batch, (frames,) height, width, channels] to [channels, height, width, batch].

    As in the MLP, the batch goes last. Bytes are turned by themselves: fused with what comes before
    or after, that takes several times as long.
    """
    batch, (height, width, channels) = images.shape[0], images.shape[-3:]
    rows = images.reshape(batch, math.prod(images.shape[1:]))
    x = finished(finished(rows).T) if rows.dtype == jnp.uint8 else rows.T
    x = x.reshape(-1, height, width, channels, batch).transpose(0, 3, 1, 2, 4)
    return x.reshape(-1, height, width, batch)


def convolve(
    x: jax.Array, kernel: jax.Array, stride: int, levels: Levels = jnp.asarray
) -> jax.Array:
    """`levels(x)`, of [channels, height, width, batch], with [filters, size, size, channels].

    The products are in the kernel's type, and the result in float32. Inside a loop, the gradient
    of XLA's CPU convolution is many times slower than a matrix product.
    """

    def typed(x: jax.Array) -> jax.Array:
        return levels(x).astype(kernel.dtype)

    product = functools.partial(as_matrix_product, stride=stride, levels=typed)
    convolved = jax.lax.platform_dependent(
        x,
        kernel,
        **dict.fromkeys(["cpu", "cuda"] if x.dtype == jnp.uint8 else ["cpu"], product),
        default=lambda x, kernel: as_convolution(typed(x), kernel, stride),
    )
    return jnp.float32(convolved)


def as_convolution(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    layout = ("CHWN", "OHWI", "CHWN")
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), "VALID", dimension_numbers=layout
    )


def as_matrix_product(
    x: jax.Array, kernel: jax.Array, stride: int, levels: Levels = jnp.asarray
) -> jax.Array:
    """Pixels become floats last, so that the shifting moves only bytes."""
    filters, size = kernel.shape[:2]
    for axis in (2, 1):  # shifting along one axis at a time takes 2k slices, not k²
        span = x.shape[axis] - size + 1
        x = jnp.concatenate(
            [jax.lax.slice_in_dim(x, i, i + span, stride, axis) for i in range(size)]
        )
    patches = levels(x.reshape(size**2, -1, *x.shape[1:])).reshape(x.shape[0], -1)
    return (kernel.reshape(filters, -1) @ patches).reshape(filters, *x.shape[1:])
