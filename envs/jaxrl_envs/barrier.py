"""Keeping XLA's CPU compiler from fusing a piece of work into each reader of its result.

It drops `optimization_barrier` before it fuses, unless it is given `KEEP_BARRIERS`. Where fusing
would be ruinous, a loop of unknown length stops it under any options.
"""

from typing import TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")

KEEP_BARRIERS = "cse_barrier_expander"  # the pass to disable


def computed_once(tree: T) -> T:
    return jax.lax.platform_dependent(tree, cpu=jax.lax.optimization_barrier, default=lambda x: x)


def finished(pixels: jax.Array) -> jax.Array:
    """The same unsigned integers, through a loop that never runs."""

    def is_due(pixels: jax.Array) -> jax.Array:
        return jnp.int32(pixels.ravel()[:1] >> 1).sum() < 0

    return jax.lax.platform_dependent(
        pixels, cpu=lambda x: jax.lax.while_loop(is_due, jnp.invert, x), default=lambda x: x
    )
