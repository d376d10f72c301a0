"""Which observations are images, and which of their axes are which."""

from typing import Literal

import jax
import jax.numpy as jnp

from jaxrl.networks.torso import Layers
from jaxrl_envs import fixed
from jaxrl_envs.spaces import ArraySpace

ChannelAxis = Literal["auto", "first", "last"]
CHANNEL_AXIS = fixed(
    "auto", "Whether an image's channels come before or after its height and width."
)


def is_image(space: ArraySpace) -> bool:
    """Bytes with channels, and perhaps a stack of them."""
    return space.dtype == "uint8" and len(space.shape) in (3, 4)


def channels_come_first(shape: tuple[int, ...], axis: ChannelAxis) -> bool:
    """They do if the first of the last three axes is too short to be a side beside the others."""
    if axis != "auto":
        return axis == "first"
    first, middle, last = shape[-3:]
    side = min(middle, last)
    return first < side and (middle == last or first <= 4 or 2 * first <= side)


def channels_last(images: jax.Array, axis: ChannelAxis) -> jax.Array:
    """A batch as [batch, (frames,) height, width, channels]. A grey one gains the last axis."""
    if images.ndim == 3:
        return images[..., None]
    return jnp.moveaxis(images, -3, -1) if channels_come_first(images.shape, axis) else images


def suited_layers(space: ArraySpace, axis: ChannelAxis) -> Layers:
    """A small torso for images of this size, and none for anything else."""
    if not is_image(space):
        return ()
    side = min(space.shape[-2:] if channels_come_first(space.shape, axis) else space.shape[-3:-1])
    if side >= 64:
        return (16, 8, 4), (32, 4, 2), (32, 3, 2)
    if side >= 20:
        return (16, 4, 4), (16, 3, 1 + (side > 40))
    return ((16, 3, 1),) if side >= 3 else ()
