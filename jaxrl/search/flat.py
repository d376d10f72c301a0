"""Search trees for an accelerator, on which a simulation has no loop.

Each pass of a loop of unknown length waits for the host. So every node holds the whole way to
itself from the root, and all nodes are read and updated at once. That is more arithmetic than
following pointers, and far fewer kernels.
"""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl.search.tree import Nodes, Result, Simulation, padded, take
from jaxrl_envs import short_axes

_OFF_THE_WAY, _CLOSED = -1, -2  # in place of an action
_MOST_WORK = 2**25  # numbers that a simulation reads, beyond which following pointers is kept


class FusingNodes(Nodes):
    """With few actions, reducing over them takes no kernel of its own."""

    total = staticmethod(functools.partial(short_axes.fold, jnp.add))
    highest = staticmethod(functools.partial(short_axes.fold, jnp.maximum))

    @staticmethod
    def lowest(x: jax.Array) -> jax.Array:
        return -short_axes.fold(jnp.maximum, -x)

    @staticmethod
    def first_best(scores: jax.Array) -> jax.Array:
        return jnp.float32(short_axes.argmax(scores))

    @classmethod
    def softmax(cls, logits: jax.Array, legal: jax.Array) -> jax.Array:
        logits = jnp.where(legal, logits, -jnp.inf)
        weights = jnp.exp(logits - cls.highest(logits))
        return weights / cls.total(weights)


def is_small_enough(roots: Nodes, simulations: int) -> bool:
    (actions, batch), size = roots.prior.shape, simulations + 1
    return actions < 2**15 and size * (size + actions) * batch <= _MOST_WORK


class FlatTrees(NamedTuple):
    """Node n of tree t is in place n × batch + t. Simulation i adds node i + 1 to every tree."""

    nodes: FusingNodes
    ways: jax.Array  # [to, from, batch] the action that leads from one node towards another
    returns: jax.Array  # [to, 2, from, batch] the discounted rewards on that way, and its discount
    states: Any  # [nodes × batch, ...]

    @classmethod
    def rooted_at(cls, roots: Nodes, states: Any, simulations: int) -> Self:
        size, batch = simulations + 1, len(roots.value)
        # As broadcasts, since XLA would work out anything else as one huge constant.
        ways = jnp.int16([_OFF_THE_WAY] + [_CLOSED] * simulations)
        return cls(
            FusingNodes(*(jnp.tile(x, size) for x in roots)),
            jnp.broadcast_to(ways[:, None, None], (size, size, batch)),
            jnp.broadcast_to(jnp.float32([0, 1])[:, None, None], (size, 2, size, batch)),
            padded(states, size * batch),
        )

    @property
    def roots(self) -> Nodes:
        return FusingNodes(*(x[..., : self.ways.shape[-1]] for x in self.nodes))

    def grown(self, simulation: Simulation) -> Self:
        (size, _, batch), nodes = self.ways.shape, self.nodes
        numbers = jnp.arange(size, dtype=jnp.int32)[:, None]
        chosen = simulation.choose(nodes).reshape(size, batch)
        chosen = jnp.int16(jnp.where(numbers == 0, simulation.first_action, chosen))

        # A node is on the path if all before it choose the way to it. The newest ends the path.
        on_path = ((self.ways == chosen) | (self.ways == _OFF_THE_WAY)).all(axis=1)
        way = jnp.where(on_path, chosen, _OFF_THE_WAY)
        edge = jnp.where(on_path, numbers * len(nodes.prior) + chosen, 0).max(axis=0)
        parent, action = jnp.divmod(edge, len(nodes.prior))

        rows = parent * batch + jnp.arange(batch, dtype=jnp.int32)
        move = simulation.move(jax.tree.map(lambda x: take(x, rows), self.states), action, 0)
        new = FusingNodes.fresh(*simulation.evaluate(move.state))

        earned, discount = jnp.take_along_axis(
            self.returns, parent[None, None, None], 0, mode="promise_in_bounds"
        )[0]
        earned = jnp.where(on_path, earned + discount * move.reward, 0)
        discount = jnp.where(on_path, discount * move.discount, 1)
        gain = earned + jnp.where(move.terminated, 0, discount * new.value)
        gain = jnp.where(on_path.ravel(), gain.ravel(), nodes.value)
        visited = nodes._replace(action=jnp.float32(way.ravel())).visited(Result(parent, gain))

        def put(table: jax.Array, part: jax.Array) -> jax.Array:
            start = simulation.number * len(part)
            return jax.lax.dynamic_update_slice_in_dim(
                table, part, start, 0, allow_negative_indices=False
            )

        is_new = jnp.repeat(numbers[:, 0] == simulation.number, batch)
        renewed = {
            name: jnp.where(is_new, jnp.tile(getattr(new, name), size), getattr(visited, name))
            for name in ("value", "estimate", "prior")
        }
        return self._replace(
            nodes=nodes._replace(q=visited.q, visits=visited.visits, **renewed),
            ways=put(self.ways, jnp.where(move.done, _CLOSED, way)[None]),
            returns=put(self.returns, jnp.stack([earned, discount])[None]),
            states=jax.tree.map(put, self.states, move.state),
        )
