"""Numbering the values of a space that has only so many, as a table or a network's outputs do.

The numbers run from 0, in the order of NumPy's `ravel`: the last element changes fastest.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_envs.spaces import ArraySpace, Classes, Discrete, Space, parts

MAX_ACTIONS = 2**16  # joint ones, as each takes an output and a place in a mask


def size(space: Space) -> float:
    """How many values it has: a whole number, or infinity if that is beyond 2⁶²."""
    if any(np.dtype(part.dtype).kind == "f" for part in parts(space).values()):
        return math.inf
    sizes = np.concatenate([sizes_of(part).ravel() for part in parts(space).values()])
    return math.prod(map(int, sizes)) if np.log2(sizes).sum() < 62 else math.inf


def sizes_of(space: ArraySpace) -> np.ndarray:
    """How many values each element has."""
    low, high = space.bounds()
    return high.astype(float) - low + 1


def number_of(space: Space, values: Any) -> jax.Array:
    """The number of each value, along any leading axes."""
    if isinstance(space, Discrete):
        return values - space.start if space.start else values
    numbers: Any = 0
    for part, array in zip(parts(space).values(), jax.tree.leaves(values), strict=True):
        digits = (jnp.int32(array) - np.int32(part.bounds()[0])) * _strides(part)
        numbers = numbers * int(size(part)) + digits.sum(range(-len(part.shape), 0), jnp.int32)
    return numbers


def value_of(space: ArraySpace, numbers: jax.Array) -> jax.Array:
    """The inverse of `number_of`."""
    if isinstance(space, Discrete):
        return numbers + space.start if space.start else numbers
    each = jnp.int32(numbers).reshape(*numbers.shape, *[1] * len(space.shape))
    strides, sizes = (
        np.int32(x).reshape((1,) * numbers.ndim + space.shape)
        for x in (_strides(space), sizes_of(space))
    )
    digits = jax.lax.rem(jax.lax.div(each, strides), sizes)
    return (digits + np.int32(space.bounds()[0])).astype(space.dtype)


def one_hot(space: Classes, values: jax.Array) -> jax.Array:
    """Along a last axis, each element's one-hot vector in turn."""
    if isinstance(space, Discrete):
        return jax.nn.one_hot(number_of(space, values), space.n, dtype=jnp.float32)
    sizes, leading = np.ravel(space.nvec), values.shape[: values.ndim - len(space.shape)]
    classes = (values - space.bounds()[0]).reshape(*leading, len(sizes))
    # Elements of one size take one operation, as a board may have hundreds.
    stretches = jnp.split(classes, starts := np.flatnonzero(np.diff(sizes)) + 1, axis=-1)
    vectors = [
        jax.nn.one_hot(stretch, n, dtype=jnp.float32).reshape(*leading, stretch.shape[-1] * n)
        for stretch, n in zip(stretches, sizes[[0, *starts]].tolist(), strict=True)
    ]
    return jnp.concatenate(vectors, axis=-1)


def flat_mask(space: ArraySpace, legal: Any, leading: tuple[int, ...] = ()) -> Any:
    """A mask over the numbers, from one over joint actions or a tuple with one for each element.

    What fits neither form is left as it is, for a check to name.
    """
    if legal is None or isinstance(space, Discrete) or size(space) > MAX_ACTIONS:
        return legal
    sizes = tuple(map(int, sizes_of(space).ravel()))
    if isinstance(legal, tuple | list) and [*map(np.shape, legal)] == [
        (*leading, n) for n in sizes
    ]:
        return functools.reduce(
            lambda a, b: (a[..., None] & b[..., None, :]).reshape(*leading, -1), legal
        )
    return legal.reshape(*leading, -1) if getattr(legal, "shape", 0) == leading + sizes else legal


def _strides(space: ArraySpace) -> np.ndarray:
    sizes = sizes_of(space).ravel()
    return (np.cumprod(sizes[::-1])[::-1] / sizes).astype(np.int32).reshape(space.shape)
