"""Keeping XLA's CPU compiler from fusing a piece of work into each reader of its result.

It drops `optimization_barrier` before it fuses, but it cannot see into a loop of unknown length.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")


def finished(pixels: jax.Array) -> jax.Array:
    """The same unsigned integers, through a loop that never runs."""

    def is_due(pixels: jax.Array) -> jax.Array:
        return jnp.int32(pixels.ravel()[:1] >> 1).sum() < 0

    return jax.lax.platform_dependent(
        pixels, cpu=lambda x: jax.lax.while_loop(is_due, jnp.invert, x), default=lambda x: x
    )


def apart(change: Callable[[jax.Array, T], T], index: jax.Array, state: T) -> T:
    """`change(index, state)`, in a loop that runs once."""
    return jax.lax.platform_dependent(
        state,
        cpu=lambda state: jax.lax.fori_loop(index, index + 1, change, state),
        default=lambda state: change(index, state),
    )
