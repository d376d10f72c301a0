"""An array as a kernel holds it: a few padded matrices, which are all that Mosaic can work on.

A short axis, such as that of four observations or two actions, is unrolled, so that each of its
elements is a *part* of its own. The batch runs down a part's rows, 64 samples at a time, and any
other long axis along its columns. A weight matrix has no batch, and so takes rows and columns.

A part that is the same in every row, or in every column, has only one. Padding may hold anything,
so whatever sums over it masks it first.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_envs.short_axes import SHORT

ROWS, COLUMNS = 64, 16  # a tensor core's operands are padded to multiples of these
WIDEST = 256  # and this is the widest product that it gives
BATCH = 2 * WIDEST  # functions are traced on this many samples, so a size tells the batch's axis

Shape = tuple[int, ...]


class Tiled(NamedTuple):
    shape: Shape
    parts: dict[Shape, Any]  # by their index, which is 0 along a long axis
    turned: bool = False  # a weight matrix whose second axis runs down the rows

    @classmethod
    def of(
        cls, shape: Sequence[int], part: Callable[[Shape], Any], turned: bool = False
    ) -> "Tiled":
        unrolled = (size if size <= SHORT else 1 for size in shape)
        return cls(tuple(shape), {index: part(index) for index in np.ndindex(*unrolled)}, turned)

    def at(self, index: Sequence[int]) -> Any:
        """The part that holds an element, broadcasting as NumPy does."""
        aligned = zip(index[len(index) - len(self.shape) :], self.shape, strict=True)
        return self.parts[tuple(i if 1 < size <= SHORT else 0 for i, size in aligned)]

    @property
    def axes(self) -> tuple[int | None, int | None]:
        """Those that run down the rows, and along the columns."""
        batch = [axis for axis, size in enumerate(self.shape) if size == BATCH]
        wide = [axis for axis, size in enumerate(self.shape) if SHORT < size != BATCH]
        match batch, wide[::-1] if self.turned else wide:
            case ([rows], [columns]) | ([], [rows, columns]):
                return rows, columns
            case ([] | [_], []) | ([], [_]):
                return next(iter(batch), None), next(iter(wide), None)
        raise NotImplementedError(f"no tile holds an array of shape {self.shape}")

    @property
    def part_shape(self) -> tuple[int, int]:
        rows, columns = (1 if axis is None else self.shape[axis] for axis in self.axes)
        return ROWS if rows == BATCH else padded(rows, ROWS), padded(columns, COLUMNS)


def padded(size: int, multiple: int) -> int:
    return 1 if size == 1 else -(-size // multiple) * multiple


def positions(shape: Shape, dimension: int) -> jax.Array:
    """Of a part's rows or columns."""
    line = (shape[0], 1) if dimension == 0 else (1, shape[1])
    return jax.lax.broadcasted_iota(jnp.int32, line, dimension)


def resized(part: jax.Array, columns: int) -> jax.Array:
    rows, had = part.shape
    if had == 1 or had >= columns:
        return part[:, :columns] if had > columns else part
    return jnp.concatenate([part, jnp.zeros((rows, columns - had), part.dtype)], axis=1)


def elementwise(function: Callable[..., Any], *arrays: Tiled) -> Tiled:
    def part(index: Shape) -> Any:
        return function(*jnp.broadcast_arrays(*(x.at(index) for x in arrays)))

    ways = {x.turned for x in arrays if any(min(p.shape) > 1 for p in x.parts.values())}
    if len(ways) > 1:
        raise NotImplementedError("a matrix meets a transposed one")
    return Tiled.of(np.broadcast_shapes(*(x.shape for x in arrays)), part, any(ways))


def rearranged(x: Tiled, shape: Sequence[int], places: Sequence[int | None]) -> Tiled:
    """With each axis at its new place in `shape`. One of size 1 may be dropped, or broadcast."""
    wide = [to for to, size in zip(places, x.shape, strict=True) if to is not None and size > SHORT]
    is_swapped = BATCH not in shape and wide != sorted(wide)
    return Tiled.of(
        shape, lambda i: x.at([0 if to is None else i[to] for to in places]), x.turned != is_swapped
    )


def sliced(x: Tiled, axis: int, start: int, stop: int) -> Tiled:
    size, shape = x.shape[axis], _with(x.shape, axis, stop - start)
    if (start, stop) == (0, size):
        return x
    if size <= SHORT:
        return Tiled.of(shape, lambda i: x.at(_with(i, axis, start + i[axis])), x.turned)
    _require_columns(x, axis)
    if start == 0 and stop > SHORT:
        return Tiled.of(shape, lambda i: resized(x.at(i), padded(stop, COLUMNS)))
    if stop - start > 1:
        return joined([sliced(x, axis, i, i + 1) for i in range(start, stop)], axis)

    def column(part: jax.Array) -> jax.Array:
        if part.shape[1] == 1:
            return part
        return jnp.where(positions(part.shape, 1) == start, part, 0).sum(axis=1, keepdims=True)

    return Tiled.of(shape, lambda i: column(x.at(i)))


def joined(arrays: Sequence[Tiled], axis: int) -> Tiled:
    """A concatenation. Along the columns, all but the first array go in one element at a time."""
    first, *others = arrays = [x for x in arrays if x.shape[axis]]
    shape = _with(first.shape, axis, sum(x.shape[axis] for x in arrays))
    kept = first.shape[axis] if first.shape[axis] > SHORT else 0
    singles = [
        sliced(x, axis, i, i + 1)
        for x in (others if kept else arrays)
        for i in range(x.shape[axis])
    ]
    if shape[axis] <= SHORT:
        return Tiled.of(shape, lambda i: singles[i[axis]].at(i), first.turned)
    _require_columns(Tiled(shape, {}), axis)
    columns = padded(shape[axis], COLUMNS)

    def part(index: Shape) -> jax.Array:
        def put(part: jax.Array, k: int) -> jax.Array:
            return jnp.where(positions((1, columns), 1) == kept + k, singles[k].at(index), part)

        start = resized((first if kept else singles[0]).at(index), columns)
        return functools.reduce(put, range(len(singles)), start)

    return Tiled.of(shape, part)


def _with(values: Shape, axis: int, value: int) -> Shape:
    return (*values[:axis], value, *values[axis + 1 :])


def _require_columns(x: Tiled, axis: int) -> None:
    rows, columns = x.axes
    if axis != columns or (rows is not None and x.shape[rows] != BATCH):
        raise NotImplementedError(f"no tile can be cut or joined along axis {axis} of {x.shape}")
