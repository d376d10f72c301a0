"""Running a function with the batch as its last axis, wherever `vmap` has put it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def batch_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` takes and gives arrays that end in a batch axis; the result does without it.

    A CPU vectorises over the last axis, which is wasted on a handful of cars. And a loop in
    `function` can decide once for the whole batch whether to go on.
    """
    batched = jax.custom_batching.custom_vmap(function)

    @batched.def_vmap
    def _(size: int, is_mapped: Any, *arguments: Any) -> tuple[Any, Any]:
        def fold(x: jax.Array, mapped: bool) -> jax.Array:
            x = jnp.moveaxis(x if mapped else jnp.broadcast_to(x, (size, *x.shape)), 0, -2)
            return x.reshape(*x.shape[:-2], -1)

        def unfold(x: jax.Array) -> jax.Array:
            return jnp.moveaxis(x.reshape(*x.shape[:-1], size, -1), -2, 0)

        results = jax.tree.map(unfold, batched(*jax.tree.map(fold, list(arguments), is_mapped)))
        return results, jax.tree.map(lambda _: True, results)

    def single(*arguments: Any) -> Any:
        results = batched(*jax.tree.map(lambda x: x[..., None], arguments))
        return jax.tree.map(lambda x: x[..., 0], results)

    return single
