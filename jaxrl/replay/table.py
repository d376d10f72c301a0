"""Fields by slot, with all the narrow ones side by side in one array of rows.

Storing a step is then one write, and a CPU reads all of a step in one line of its cache.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_envs.spaces import ArraySpace, Classes

Columns = dict[str, jax.Array]  # `rows`, and an array for each field that is not in them

_NARROW = 32  # numbers
_EXACT = 2**24  # float32 holds every integer up to this


@dataclasses.dataclass(frozen=True)
class Table:
    fields: Mapping[str, ArraySpace]

    @functools.cached_property
    def _places(self) -> dict[str, slice]:
        """Of the fields in `rows`, which are those that are narrow and that float32 can hold."""
        places, start = {}, 0
        for name, space in self.fields.items():
            is_small = isinstance(space, Classes) and np.abs(space.bounds()).max() < _EXACT
            width = math.prod(space.shape)
            if (is_small or np.can_cast(space.dtype, np.float32)) and width <= _NARROW:
                places[name] = slice(start, start := start + width)
        return places

    def empty(self, slots: int) -> Columns:
        zeros = {name: jnp.zeros((1, *x.shape), x.dtype) for name, x in self.fields.items()}
        return {
            name: jnp.zeros((slots, *column.shape[1:]), column.dtype)
            for name, column in self.columns(zeros).items()
        }

    def columns(self, values: Mapping[str, jax.Array]) -> Columns:
        """The table that holds exactly `values`, of which each is [slots, ...]."""
        typed = {name: values[name].astype(space.dtype) for name, space in self.fields.items()}
        narrow = [typed.pop(name).reshape(len(values[name]), -1) for name in self._places]
        return {"rows": jnp.concatenate(narrow, axis=1, dtype=jnp.float32), **typed}

    def changed(self, columns: Columns, name: str, slots: jax.Array, new: jax.Array) -> Columns:
        """With other values in some slots of a field that is one number."""
        rows = columns["rows"].at[slots, self._places[name].start].set(jnp.float32(new))
        return columns | {"rows": rows}

    def read(self, columns: Columns, name: str, slots: jax.Array) -> jax.Array:
        if name not in self._places:
            return take(columns[name], slots)
        space, place = self.fields[name], self._places[name]
        if space.shape or slots.size == slots.shape[-1]:
            values = take(columns["rows"], slots)[..., place]
        else:  # of a whole window's rows, only this number is wanted
            values = take(columns["rows"], (slots, place.start))
        return values.reshape(*slots.shape, *space.shape).astype(space.dtype)


def take(column: jax.Array, slots: Any) -> jax.Array:
    return column.at[slots].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.custom_jvp  # as the writer's rule for `vmap` has no reverse derivative
def write(column: jax.Array, new: jax.Array, start: jax.Array) -> jax.Array:
    """`new` in place of as many slots from `start`."""
    return _writer(0)(column, new, start)


@write.defjvp
def _(operands: tuple[jax.Array, ...], tangents: tuple[Any, ...]) -> tuple[jax.Array, Any]:
    written = write(*operands)
    if not jnp.issubdtype(written.dtype, jnp.inexact):
        return written, tangents[0]
    return written, jax.lax.dynamic_update_slice_in_dim(tangents[0], tangents[1], operands[2], 0)


@functools.cache
def _writer(axis: int) -> Any:
    """`dynamic_update_slice` that stays one under `vmap`, where JAX would make it a scatter."""

    def update(column: jax.Array, new: jax.Array, start: jax.Array) -> jax.Array:
        return jax.lax.dynamic_update_slice_in_dim(column, new, start, axis)

    writer = jax.custom_batching.custom_vmap(update)

    @writer.def_vmap
    def _(size: int, batched: list[bool], *operands: jax.Array) -> tuple[jax.Array, bool]:
        column, new = (
            array if is_batched else jnp.broadcast_to(array, (size, *array.shape))
            for array, is_batched in zip(operands[:2], batched[:2], strict=True)
        )
        write = jax.vmap(update) if batched[2] else _writer(axis + 1)
        return write(column, new, operands[2]), True

    return writer
