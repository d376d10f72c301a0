"""How a batch of search trees is stored and walked.

A node keeps the action that it will try next, so going down a tree only follows pointers. All its
numbers lie side by side, so going up reads one record a level and writes four numbers. The roots
are in every path, and stay outside the tables.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

ROOT = 0  # it is nobody's child, so as a child it stands for none

_SCALARS = 6
_NARROWING, _NARROWEST = 4, 32


class Nodes(NamedTuple):
    """One node of each tree. Values are for the player to move there; every field is float32."""

    action: jax.Array  # [batch] the one to try next
    value: jax.Array  # [batch] the mean of the estimate and of every return through the node
    estimate: jax.Array  # [batch] the evaluator's value
    parent: jax.Array  # [batch]
    reward: jax.Array  # [batch] of the move from the parent, for whoever made it
    discount: jax.Array  # [batch] of that move: 0 if it ended the game, negative if sides changed
    prior: jax.Array  # [actions, batch] 0 for an illegal action, and only for those
    q: jax.Array  # [actions, batch]
    visits: jax.Array  # [actions, batch]

    @property
    def legal(self) -> jax.Array:
        return self.prior > 0

    @property
    def is_tried(self) -> jax.Array:
        """[actions, batch], true at `action`."""
        return jnp.arange(len(self.prior), dtype=jnp.float32)[:, None] == self.action

    def visited(self, result: "Result") -> Self:
        """After `action` has been tried once more."""
        visits = self.visits + self.is_tried
        return self._replace(
            value=self.value + (result.gain - self.value) / (1 + visits.sum(axis=0)),
            q=jnp.where(self.is_tried, result.q, self.q),
            visits=visits,
        )


class Result(NamedTuple):
    """What a node learns of the action that it tried, from its own mover's side."""

    node: jax.Array  # [batch]
    gain: jax.Array  # [batch] the return of this simulation
    q: jax.Array  # [batch] the action's value now


def record_size(actions: int) -> int:
    """The scalars of `Nodes`, the priors, and then each action's q and visits as a pair."""
    return _SCALARS + 3 * actions


class Trees(NamedTuple):
    """Node n of tree t is in row n × batch + t. Simulation i adds node i + 1 to every tree."""

    roots: Nodes
    records: jax.Array  # [rows × record_size]
    children: jax.Array  # [rows, actions]
    states: Any  # [rows, ...]

    @classmethod
    def rooted_at(cls, roots: Nodes, states: Any, simulations: int) -> Self:
        actions, batch = roots.prior.shape
        rows = (simulations + 1) * batch
        return cls(
            roots,
            jnp.zeros(rows * record_size(actions), jnp.float32),
            jnp.zeros((rows, actions), jnp.int32),
            jax.tree.map(
                lambda x: jnp.pad(x, [(0, rows - batch)] + [(0, 0)] * (x.ndim - 1)), states
            ),
        )

    def select(self) -> tuple[jax.Array, jax.Array]:
        """In each tree, the node that tries an action with no child yet, and that action."""
        Walk = tuple[jax.Array, jax.Array, jax.Array]

        def child_by(node: jax.Array, action: jax.Array) -> Walk:
            return node, action, _take(self.children, self._row(node), action)

        def step(walk: Walk) -> Walk:
            node, action, child = walk
            chosen = jnp.int32(_take(self.records, self._row(child) * self._record_size))
            goes_on = child != ROOT
            return child_by(jnp.where(goes_on, child, node), jnp.where(goes_on, chosen, action))

        action = jnp.int32(self.roots.action)
        start = child_by(jnp.full_like(action, ROOT), action)
        return jax.lax.while_loop(lambda walk: walk[2].max() != ROOT, step, start)[:2]

    def states_at(self, node: jax.Array) -> Any:
        return jax.tree.map(lambda table: _take(table, self._row(node)), self.states)

    def expand(
        self, number: jax.Array, new: Nodes, states: Any, action: jax.Array, is_final: jax.Array
    ) -> Self:
        """Add node `number`. A final one is not linked, so no path leads on from it."""
        first, put = number * len(action), jax.lax.dynamic_update_slice_in_dim
        known = jnp.concatenate([jnp.stack(new[:_SCALARS]), new.prior]).T
        records = put(
            self.records,
            jnp.pad(known, ((0, 0), (0, 2 * len(new.prior)))).ravel(),
            first * self._record_size,
            0,
        )
        link = self.children.at[self._row(jnp.int32(new.parent)), action]
        return self._replace(
            records=records,
            children=link.set(jnp.where(is_final, ROOT, number), **_TRUSTED, unique_indices=True),
            states=jax.tree.map(
                lambda table, rows: put(table, rows, first, 0), self.states, states
            ),
        )

    def back_up(self, result: Result, choose: Callable[[Nodes], jax.Array]) -> Self:
        """Pass results up to the roots. Each node on the way chooses its next action."""
        trees = jnp.arange(len(result.node), dtype=jnp.int32)
        records, result = self._climb(self.records, result, trees, choose)
        return self._replace(roots=self.roots.visited(result), records=records)

    def _climb(
        self,
        records: jax.Array,
        result: Result,
        trees: jax.Array,
        choose: Callable[[Nodes], jax.Array],
    ) -> tuple[jax.Array, Result]:
        actions, batch = self.roots.prior.shape
        pairs = _SCALARS + actions + 2 * np.arange(actions, dtype=np.int32)

        def step(walk: tuple[jax.Array, Result]) -> tuple[jax.Array, Result]:
            records, result = walk
            # A walk that has ended scribbles on the record of its root, which nothing reads.
            start = (result.node * batch + trees) * self._record_size
            offsets = np.r_[: pairs[0], pairs, pairs + 1].astype(np.int32)
            read = _take(records, start + offsets[:, None])
            nodes = Nodes(*read[:_SCALARS], *jnp.split(read[_SCALARS:], 3)).visited(result)
            visits = jnp.where(nodes.is_tried, nodes.visits, 0).sum(axis=0)
            edge = start + pairs[0] + 2 * jnp.int32(nodes.action)
            records = _put_pairs(
                records,
                jnp.concatenate([start, edge]),
                jnp.concatenate([choose(nodes), result.q]),
                jnp.concatenate([nodes.value, visits]),
            )
            gain, q = (nodes.reward + nodes.discount * x for x in (result.gain, nodes.value))
            return records, _unless_at_root(result, Result(jnp.int32(nodes.parent), gain, q))

        narrower = len(trees) // _NARROWING if len(trees) >= _NARROWING * _NARROWEST else 0
        records, result = jax.lax.while_loop(
            lambda walk: jnp.sum(walk[1].node != ROOT) > narrower, step, (records, result)
        )
        if not narrower:
            return records, result

        # Most paths are far shorter than the longest, so the rest go on as a smaller batch.
        # Its spare places repeat the first walk, and write what that one writes.
        going = result.node != ROOT
        place = jnp.where(going, jnp.cumsum(going, dtype=jnp.int32) - 1, narrower)
        walks = jnp.arange(len(trees), dtype=jnp.int32)
        kept = jnp.zeros(narrower, jnp.int32).at[place].set(walks, mode="drop")
        fewer = Result(*(_take(x, kept) for x in result))
        records, rest = self._climb(records, fewer, _take(trees, kept), choose)
        return records, _unless_at_root(
            result, jax.tree.map(lambda x: x.at[place].get(mode="clip"), rest)
        )

    @property
    def _record_size(self) -> int:
        return record_size(len(self.roots.prior))

    def _row(self, node: jax.Array) -> jax.Array:
        return node * len(node) + jnp.arange(len(node), dtype=jnp.int32)


def first_best(scores: jax.Array) -> jax.Array:
    """`argmax` over the first axis, as two plain reductions, which a CPU vectorises."""
    actions = jnp.arange(len(scores), dtype=jnp.float32)[:, None]
    return jnp.where(scores < scores.max(axis=0), len(scores) - 1, actions).min(axis=0)


_TRUSTED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def _take(table: jax.Array, *index: jax.Array) -> jax.Array:
    return table.at[index].get(**_TRUSTED)


def _put_pairs(table: jax.Array, at: jax.Array, first: jax.Array, second: jax.Array) -> jax.Array:
    layout = jax.lax.ScatterDimensionNumbers((1,), (), (0,))
    pairs = jnp.stack([first, second], axis=1)
    return jax.lax.scatter(table, at[:, None], pairs, layout, mode="promise_in_bounds")


def _unless_at_root(old: Result, new: Result) -> Result:
    return Result(*(jnp.where(old.node == ROOT, a, b) for a, b in zip(old, new, strict=True)))
