"""Masses by slot, from which slots are drawn in proportion, in logarithmic time.

A tree is a list of *levels*. The first has the masses, and each later one has the sums of `FAN`
entries of the one before. Sums are always added up afresh, so no rounding error accumulates.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.replay.table import take
from jaxrl_envs.barrier import computed_once

FAN = 16  # a line of a CPU's cache; a binary tree would take a GPU four times the launches

Tree = list[jax.Array]


def level_sizes(slots: int) -> list[int]:
    nodes = -(-slots // FAN)
    return [nodes * FAN, *(level_sizes(nodes) if nodes > 1 else [])]


def draw(tree: Tree, key: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    """Independent slots, and their masses. Only a tree without any mass gives a slot of none.

    Each level has a random number of its own, since one float32 cannot tell 2²⁴ slots apart.
    """
    node, children = jnp.zeros(size, jnp.int32), np.arange(FAN, dtype=np.int32)
    shares = jax.random.uniform(key, (len(tree), size), jnp.float32)
    for level, share in zip(tree[::-1], shares, strict=True):
        masses = _children(level, node)
        before = jnp.matmul(masses, np.float32(children[:, None] < children), precision="highest")
        point = share[:, None] * (before[:, -1:] + masses[:, -1:])
        node = node * FAN + jnp.where((before <= point) & (masses > 0), children, 0).max(axis=1)
    # The slots depend on the masses, so that those are read before any write to these slots.
    # Otherwise XLA would copy the whole level.
    drawn = computed_once(take(tree[0], node))
    return jnp.where(drawn > 0, node, 0), drawn


def assign(tree: Tree, slots: jax.Array, masses: jax.Array) -> Tree:
    """A slot that is named several times gets the greatest of its masses, on any device."""
    slots, masses = _twice_if_alone(slots), _twice_if_alone(masses)
    changed = [_at(tree[0], slots, 0).at[slots].max(masses, mode="promise_in_bounds")]
    for level in tree[1:]:
        slots //= FAN
        changed.append(_at(level, slots, _children(changed[-1], slots).sum(axis=1)))
    return changed


def assign_run(tree: Tree, slots: jax.Array, masses: jax.Array) -> Tree:
    """`assign` for neighbouring slots, which may wrap around once. They share most of the sums."""
    changed = [_at(tree[0], _twice_if_alone(slots), _twice_if_alone(masses))]
    ends = jnp.stack([slots[-1], slots.min(), slots.max()])
    for height, level in enumerate(tree[1:], 1):
        nodes = jnp.concatenate([slots[:: FAN**height], ends]) // FAN**height
        changed.append(_at(level, nodes, _children(changed[-1], nodes).sum(axis=1)))
    return changed


def _children(level: jax.Array, nodes: jax.Array) -> jax.Array:
    return take(level.reshape(-1, FAN), nodes)


def _at(level: jax.Array, places: jax.Array, values: jax.Array | float) -> jax.Array:
    """Where a place is named twice, both values are the same, so their order does not matter."""
    return level.at[places].set(values, mode="promise_in_bounds", wrap_negative_indices=False)


def _twice_if_alone(x: jax.Array) -> jax.Array:
    """XLA's CPU compiler copies a whole array to write one element."""
    return jnp.tile(x, 2) if len(x) == 1 else x
