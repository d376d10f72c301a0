"""Large batches, a tile at a time on a CPU, so that a network's activations stay in its cache.

`width` is that of the network's widest layer, or 0 if it may not treat every sample by itself.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_TILES = (256, *range(320, 127, -1))  # samples; the first that leaves none over is taken
_MOST_UNTILED = 2**16  # activations in a layer


def each(function: Callable[[Any], Any], batch: Any, width: int) -> Any:
    """`function(batch)`, where that treats every sample by itself."""

    def tiled(batch: Any) -> Any:
        tiles, rest = _split(batch)
        return jax.tree.map(_joined, jax.lax.map(function, tiles), *map(function, rest))

    if not _is_large(batch, width):
        return function(batch)
    return jax.lax.platform_dependent(batch, cpu=tiled, default=function)


def mean(function: Callable[[Any], Any], batch: Any, width: int) -> Any:
    """`function(batch)`, where that is a mean over the samples, as a loss and its gradient are."""
    return mean_and_each(lambda batch: (function(batch), None), batch, width)[0]


def mean_and_each(function: Callable[[Any], tuple[Any, Any]], batch: Any, width: int) -> Any:
    """`function(batch)`, where that gives some means, and then some results for each sample."""

    def tiled(batch: Any) -> tuple[Any, Any]:
        def added(total: Any, part: Any) -> tuple[Any, Any]:
            share, (means, rows) = _size(part) / _size(batch), function(part)
            return jax.tree.map(lambda a, b: a + share * b, total, means), rows

        tiles, rest = _split(batch)
        total = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, batch)[0])
        total, rows = jax.lax.scan(added, total, tiles)
        total, *more = added(total, *rest) if rest else (total,)
        return total, jax.tree.map(_joined, rows, *more)

    if not _is_large(batch, width):
        return function(batch)
    function = jax.jit(function)
    return jax.lax.platform_dependent(batch, cpu=tiled, default=function)


def _joined(tiles: jax.Array, *rest: jax.Array) -> jax.Array:
    return jnp.concatenate([tiles.reshape(-1, *tiles.shape[2:]), *rest])


def _size(batch: Any) -> int:
    return jax.tree.leaves(batch)[0].shape[0]


def _is_large(batch: Any, width: int) -> bool:
    size = _size(batch)  # an export's is a symbol
    return isinstance(size, int) and size > 2 * _TILES[0] and size * width > _MOST_UNTILED


def _split(batch: Any) -> tuple[Any, list[Any]]:
    """The whole tiles along a new axis, and a list of what is left over, if anything."""
    tile = next((size for size in _TILES if _size(batch) % size == 0), _TILES[0])
    whole = _size(batch) // tile * tile
    tiles = jax.tree.map(lambda x: x[:whole].reshape(-1, tile, *x.shape[1:]), batch)
    return tiles, [jax.tree.map(lambda x: x[whole:], batch)] if whole < _size(batch) else []
