"""Large batches, a tile at a time on a CPU, so that a network's activations stay in its cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_TILE, _MOST_UNTILED = 256, 512  # samples


def each(function: Callable[[Any], Any], batch: Any) -> Any:
    """`function(batch)`, where that treats every sample by itself."""

    def joined(tiles: jax.Array, *rest: jax.Array) -> jax.Array:
        return jnp.concatenate([tiles.reshape(-1, *tiles.shape[2:]), *rest])

    def tiled(batch: Any) -> Any:
        tiles, rest = _split(batch)
        return jax.tree.map(joined, jax.lax.map(function, tiles), *map(function, rest))

    return _on_a_cpu(tiled, function, batch)


def mean(function: Callable[[Any], Any], batch: Any) -> Any:
    """`function(batch)`, where that is a mean over the samples, as a loss and its gradient are."""

    def tiled(batch: Any) -> Any:
        def added(total: Any, part: Any) -> Any:
            share = _size(part) / _size(batch)
            return jax.tree.map(lambda a, b: a + share * b, total, function(part))

        tiles, rest = _split(batch)
        total = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, batch))
        total, _ = jax.lax.scan(lambda total, tile: (added(total, tile), None), total, tiles)
        return added(total, *rest) if rest else total

    function = jax.jit(function) if _is_large(batch) else function
    return _on_a_cpu(tiled, function, batch)


def _on_a_cpu(tiled: Callable[[Any], Any], whole: Callable[[Any], Any], batch: Any) -> Any:
    if not _is_large(batch):
        return whole(batch)
    return jax.lax.platform_dependent(batch, cpu=tiled, default=whole)


def _size(batch: Any) -> int:
    return jax.tree.leaves(batch)[0].shape[0]


def _is_large(batch: Any) -> bool:
    return isinstance(_size(batch), int) and _size(batch) > _MOST_UNTILED  # an export's is a symbol


def _split(batch: Any) -> tuple[Any, list[Any]]:
    """The whole tiles along a new axis, and a list of what is left over, if anything."""
    whole = _size(batch) // _TILE * _TILE
    tiles = jax.tree.map(lambda x: x[:whole].reshape(-1, _TILE, *x.shape[1:]), batch)
    return tiles, [jax.tree.map(lambda x: x[whole:], batch)] if whole < _size(batch) else []
