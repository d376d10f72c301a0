"""Parameters as a few arrays, so that a step of the optimiser is a few kernels."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

LARGE = 4096  # elements; from here on, copying an array costs more than its own kernels


class Packed(struct.PyTreeNode):
    """A pytree of arrays: the small ones as a single vector, and then the others."""

    arrays: list[jax.Array]
    structure: Any = struct.field(pytree_node=False)
    types: tuple[tuple[tuple[int, ...], Any], ...] = struct.field(pytree_node=False)
    apart: tuple[bool, ...] = struct.field(pytree_node=False)  # the leaves outside the vector

    @classmethod
    def of(cls, tree: Any, apart: Sequence[bool]) -> Self:
        leaves, structure = jax.tree.flatten(tree)
        small = [leaf.ravel() for leaf, alone in zip(leaves, apart, strict=True) if not alone]
        vector = jnp.concatenate(small) if small else jnp.zeros(0, jnp.float32)
        types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        return cls([vector, *itertools.compress(leaves, apart)], structure, types, tuple(apart))

    def like(self, tree: Any) -> Self:
        """Another tree of the same shapes, such as a gradient, packed in the same way."""
        return self.of(tree, self.apart)

    def unpack(self) -> Any:
        vector, others, start, leaves = self.arrays[0], iter(self.arrays[1:]), 0, []
        for (shape, dtype), alone in zip(self.types, self.apart, strict=True):
            stop = start if alone else start + math.prod(shape)
            leaf = next(others) if alone else jax.lax.slice(vector, (start,), (stop,))
            leaves.append(leaf.reshape(shape).astype(dtype))
            start = stop
        return self.structure.unflatten(leaves)
