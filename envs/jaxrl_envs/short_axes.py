"""Reducing over a short axis, as element-wise operations.

On a GPU a reduction is a kernel of its own, while these join whichever kernel reads them.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

SHORT = 8

_REDUCTIONS: dict[Any, Any] = {jnp.add: jnp.sum, jnp.maximum: jnp.max, jnp.logical_and: jnp.all}


def fold(combine: Callable[[jax.Array, jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """Reduce the first axis by `jnp.add`, `jnp.maximum` or `jnp.logical_and`."""
    if not 0 < len(x) <= SHORT:
        return _REDUCTIONS[combine](x, axis=0)
    return functools.reduce(combine, (jax.lax.index_in_dim(x, i, 0, False) for i in range(len(x))))


def argmax(x: jax.Array) -> jax.Array:
    """Along the first axis; of equals, the first."""
    if len(x) > SHORT:
        return jnp.int32(x.argmax(axis=0))
    rows = [jax.lax.index_in_dim(x, i, 0, False) for i in range(len(x))]
    best, index = rows[0], jnp.zeros(x.shape[1:], jnp.int32)
    for i, row in enumerate(rows[1:], 1):
        best, index = jnp.maximum(best, row), jnp.where(row > best, i, index)
    return index
