"""Where a kernel keeps its numbers: in buffers of float32 that are 16 wide.

A matrix is stored as strips of 16 columns, one below another, and any other part as whole rows.
The forward pass reads a network part by part. The optimiser reads the same rows as a few large
chunks, which keep every thread busy. Padding is zero, and every optimiser leaves it so.
"""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.kernels.tiled import BATCH, COLUMNS, ROWS, Shape, Tiled, padded
from jaxrl.learning.packing import Packed
from jaxrl_envs.short_axes import SHORT

STATE, MOMENTS, GRADIENT = "state", "moments", "gradient"
CHUNK = 4 * ROWS  # rows that are moved or stepped at once: 32 numbers for each thread
_ZEROS = np.zeros(COLUMNS, np.int32)


class Place(NamedTuple):
    """Of one part."""

    buffer: str | int  # or the number of an array of samples
    row: int
    shape: tuple[int, int]
    dtype: Any = np.float32
    is_sum: bool = False  # what is stored here is added
    chunk: int = 0  # its number in its network

    @property
    def rows(self) -> int:
        return -(-math.prod(self.shape) // COLUMNS)


@dataclasses.dataclass(frozen=True)
class Stored:
    """An array whose parts are places. Unlike a `Tiled`, it is a leaf of a pytree."""

    places: Tiled
    dtype: Any = np.float32

    @property
    def like(self) -> Any:
        return jax.ShapeDtypeStruct(self.places.shape, self.dtype)


class Memory:
    """Lays arrays out, and gathers them into one input of the kernel and back from its output."""

    def __init__(self) -> None:
        self.sources: list[Any] = []
        # For each row of a buffer, its elements' numbers among all the sources', from 1. 0 is zero.
        self._rows: dict[str, list[np.ndarray]] = collections.defaultdict(list)

    def rows(self, buffer: str) -> int:
        return len(self._rows[buffer]) + -len(self._rows[buffer]) % ROWS

    def array(self, array: Any, is_sum: bool = False) -> Stored:
        return self._put(STATE, self._numbered([array]).reshape(array.shape), array.dtype, is_sum)

    def parameters(
        self, packed: Packed, buffer: str = STATE, is_sum: bool = False
    ) -> tuple[Packed, Packed]:
        """Two views of the same rows: with every leaf apart, and as chunks."""
        order = sorted(range(len(packed.types)), key=packed.apart.__getitem__)
        ends = np.cumsum([math.prod(packed.types[leaf][0]) for leaf in order])
        start, pieces = len(self._rows[buffer]), np.split(self._numbered(packed.arrays), ends[:-1])
        leaves = {
            leaf: self._put(buffer, piece.reshape(packed.types[leaf][0]), np.float32, is_sum)
            for leaf, piece in zip(order, pieces, strict=True)
        }
        self._rows[buffer] += [_ZEROS] * ((start - len(self._rows[buffer])) % ROWS)
        chunks = in_chunks(buffer, start, len(self._rows[buffer]))
        apart = [Stored(Tiled((0,), {})), *(leaves[leaf] for leaf in sorted(leaves))]
        return (
            packed.replace(arrays=apart, apart=(True,) * len(leaves)),
            packed.replace(arrays=[Stored(Tiled(each.shape, {(0, 0): each})) for each in chunks]),
        )

    def gathered(self) -> jax.Array:
        """[rows, COLUMNS]: the state, and then the moments."""
        bits = [_as_floats(jnp.ravel(x)) for x in (np.float32(0), *self.sources)]
        return jnp.concatenate(bits).at[self._numbers()].get(mode="promise_in_bounds")

    def scattered(self, buffer: jax.Array) -> list[jax.Array]:
        """The sources, from what `gathered` would give."""
        numbers = self._numbers().ravel()
        where = np.zeros(numbers.max() + 1, np.int32)
        where[numbers] = np.arange(len(numbers))
        pieces = np.split(where[1:], np.cumsum([x.size for x in self.sources])[:-1])
        found = (buffer.ravel().at[piece].get(mode="promise_in_bounds") for piece in pieces)
        return [_from_floats(x, like) for x, like in zip(found, self.sources, strict=True)]

    def _numbers(self) -> np.ndarray:
        spare = [_ZEROS] * (self.rows(STATE) - len(self._rows[STATE]))
        return np.stack([*self._rows[STATE], *spare, *self._rows[MOMENTS]])

    def _numbered(self, arrays: Sequence[Any]) -> np.ndarray:
        first = 1 + sum(x.size for x in self.sources)
        self.sources += arrays
        return np.arange(first, first + sum(x.size for x in arrays), dtype=np.int32)

    def _put(self, buffer: str, numbers: np.ndarray, dtype: Any, is_sum: bool) -> Stored:
        rows, columns = Tiled(numbers.shape, {}).part_shape

        def place(index: Shape) -> Place:
            own = (
                i if numbers.shape[axis] <= SHORT else slice(None) for axis, i in enumerate(index)
            )
            given = np.atleast_2d(numbers[tuple(own)])
            part = np.zeros((rows, max(columns, COLUMNS)), np.int32)
            part[: len(given), : given.shape[1]] = given
            start = len(self._rows[buffer])
            self._rows[buffer] += list(np.concatenate(np.hsplit(part, part.shape[1] // COLUMNS)))
            return Place(buffer, start, (rows, columns), dtype, is_sum)

        return Stored(Tiled.of(numbers.shape, place), dtype)


def in_chunks(buffer: str, start: int, stop: int) -> list[Place]:
    return [
        Place(buffer, row, (min(CHUNK, stop - row), COLUMNS), chunk=number)
        for number, row in enumerate(range(start, stop, CHUNK))
    ]


def places_of(tree: Any) -> list[Place]:
    return [place for x in jax.tree.leaves(tree) for place in x.places.parts.values()]


class Samples(NamedTuple):
    """An iteration's batches, which stay in the GPU's main memory."""

    # Each [updates, tiles, ...]. The first holds all parts of one column, and the others one each.
    arrays: list[jax.Array]
    tile: Any  # a batch of `Stored` arrays, each flat but for the batch's axis
    is_sample: Stored | None  # unless no row is padding
    batch_size: int

    @classmethod
    def of(cls, batches: Any) -> "Samples":
        updates, size = jax.tree.leaves(batches)[0].shape[:2]
        narrow: list[jax.Array] = []
        wide: list[jax.Array] = []

        def stored(leaf: jax.Array) -> Stored:
            flat, dtype = jnp.float32(leaf).reshape(updates, size, -1), leaf.dtype
            shape, width = (BATCH, flat.shape[2])[: leaf.ndim - 1], flat.shape[2]
            columns = width if width <= SHORT else padded(width, COLUMNS)
            flat = jnp.pad(flat, ((0, 0), (0, -size % ROWS), (0, columns - width)))
            tiles, first = flat.reshape(updates, -1, ROWS, columns), sum(x.shape[2] for x in narrow)
            if width > SHORT:
                wide.append(tiles)
                places = Tiled.of(shape, lambda _: Place(len(wide), 0, (ROWS, columns), dtype))
            else:
                narrow.append(tiles.swapaxes(2, 3))
                places = Tiled.of(shape, lambda i: Place(0, first + sum(i), (ROWS, 1), dtype))
            return Stored(places, dtype)

        tile = jax.tree.map(stored, batches)
        is_sample = stored(jnp.ones((updates, size), bool)) if size % ROWS else None
        return cls([jnp.concatenate(narrow, axis=2), *wide], tile, is_sample, size)


def _as_floats(x: jax.Array) -> jax.Array:
    """Whole numbers keep their bits, since a count can outgrow a float."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        return jnp.float32(x)
    return jax.lax.bitcast_convert_type(jnp.int32(x), jnp.float32)


def _from_floats(x: jax.Array, like: Any) -> jax.Array:
    is_float = jnp.issubdtype(like.dtype, jnp.floating)
    x = x if is_float else jax.lax.bitcast_convert_type(x, jnp.int32)
    return x.astype(like.dtype).reshape(like.shape)
