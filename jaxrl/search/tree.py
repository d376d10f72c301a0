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
LEAST_PRIOR = 1e-30  # of a legal action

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

    @classmethod
    def fresh(cls, logits: jax.Array, legal: jax.Array, value: jax.Array) -> Self:
        """From [batch, actions], [batch, actions] and [batch]."""
        prior = jnp.where(legal.T, jnp.maximum(cls.softmax(logits.T, legal.T), LEAST_PRIOR), 0)
        zero, zeros = jnp.zeros(len(value), jnp.float32), jnp.zeros_like(prior)
        return cls(cls.first_best(prior), value, value, zero, zero, zero, prior, zeros, zeros)

    def visited(self, result: "Result") -> Self:
        """After `action` has been tried once more."""
        visits = self.visits + self.is_tried
        q = self.q + (result.gain - self.q) / (self.visits + 1) if result.q is None else result.q
        return self._replace(
            value=self.value + (result.gain - self.value) / (1 + self.total(visits)),
            q=jnp.where(self.is_tried, q, self.q),
            visits=visits,
        )

    # Reductions over the actions, of which an accelerator has its own forms.

    @staticmethod
    def total(x: jax.Array) -> jax.Array:
        return x.sum(axis=0)

    @staticmethod
    def highest(x: jax.Array) -> jax.Array:
        return x.max(axis=0)

    @staticmethod
    def lowest(x: jax.Array) -> jax.Array:
        return x.min(axis=0)

    @staticmethod
    def first_best(scores: jax.Array) -> jax.Array:
        return first_best(scores)

    @classmethod
    def softmax(cls, logits: jax.Array, legal: jax.Array) -> jax.Array:
        return jax.nn.softmax(logits, 0, where=legal)


class Result(NamedTuple):
    """What a node learns of the action that it tried, from its own mover's side."""

    node: jax.Array  # [batch]
    gain: jax.Array  # [batch] the return of this simulation
    q: jax.Array | None = None  # [batch] the action's value now; by default the mean of its gains


class Move(NamedTuple):
    """What an action led to in each tree."""

    state: Any
    reward: jax.Array
    discount: jax.Array  # as in `Nodes`
    terminated: jax.Array
    done: jax.Array


class Simulation(NamedTuple):
    """What any form of the trees needs in order to grow by a node."""

    number: jax.Array  # of the new node
    first_action: jax.Array  # [batch] the one that the roots try
    choose: Callable[[Nodes], jax.Array]  # the one that other nodes try
    move: Callable[[Any, jax.Array, Any], Move]  # from states, actions and their depth
    evaluate: Callable[[Any], tuple[jax.Array, ...]]  # from states to what `Nodes.fresh` takes


def record_size(actions: int) -> int:
    """The scalars of `Nodes`, the priors, and then each action's q and visits as a pair."""
    return _SCALARS + 3 * actions


class Trees(NamedTuple):
    """Node n of tree t is in row n × batch + t. Simulation i adds node i + 1 to every tree."""

    roots: Nodes
    records: jax.Array  # [rows × record_size]
    children: Any  # [rows, actions]
    states: Any  # [rows, ...]

    @classmethod
    def rooted_at(cls, roots: Nodes, states: Any, simulations: int) -> Self:
        actions, batch = roots.prior.shape
        rows = (simulations + 1) * batch
        return cls(
            roots,
            jnp.zeros(rows * record_size(actions), jnp.float32),
            jnp.zeros((rows, actions), jnp.int32),
            padded(states, rows),
        )

    def grown(self, simulation: Simulation) -> Self:
        """Select, expand and back up. A final node is not linked, so no path leads on from it."""
        trees = self._replace(roots=self.roots._replace(action=simulation.first_action))
        parent, action = trees.select()
        before = jax.tree.map(lambda table: take(table, self._row(parent)), self.states)
        move = simulation.move(before, action, 0)
        trees, gain = trees.with_leaves(simulation, parent, move)

        link, child = self.children.at[self._row(parent), action], simulation.number
        trees = trees._replace(
            children=link.set(jnp.where(move.done, ROOT, child), **_TRUSTED, unique_indices=True),
            states=jax.tree.map(
                lambda table, rows: _put(table, rows, child * len(action), 0),
                self.states,
                move.state,
            ),
        )
        return trees.back_up(Result(parent, gain, gain), simulation.choose)

    def select(self) -> tuple[jax.Array, jax.Array]:
        """In each tree, the node that tries an action with no child yet, and that action."""
        Walk = tuple[jax.Array, jax.Array, jax.Array]

        def child_by(node: jax.Array, action: jax.Array) -> Walk:
            return node, action, take(self.children, self._row(node), action)

        def step(walk: Walk) -> Walk:
            node, action, child = walk
            chosen = self.action_at(child)
            goes_on = child != ROOT
            return child_by(jnp.where(goes_on, child, node), jnp.where(goes_on, chosen, action))

        action = jnp.int32(self.roots.action)
        start = child_by(jnp.full_like(action, ROOT), action)
        return jax.lax.while_loop(lambda walk: walk[2].max() != ROOT, step, start)[:2]

    def action_at(self, node: jax.Array) -> jax.Array:
        return jnp.int32(take(self.records, self._row(node) * self._record_size))

    def with_rewards(self, node: jax.Array, reward: jax.Array) -> Self:
        """For the move into `node`, which need not earn the same each time."""
        place = self._row(node) * self._record_size + Nodes._fields.index("reward")
        return self._replace(records=self.records.at[place].set(reward, **_TRUSTED))

    def with_leaves(
        self, simulation: Simulation, parent: jax.Array, move: Move
    ) -> tuple[Self, jax.Array]:
        """With records of the nodes that `move` has reached, and what the parents gain by it."""
        new = Nodes.fresh(*simulation.evaluate(move.state))._replace(
            parent=jnp.float32(parent), reward=move.reward, discount=move.discount
        )
        known = jnp.concatenate([jnp.stack(new[:_SCALARS]), new.prior]).T
        records = _put(
            self.records,
            jnp.pad(known, ((0, 0), (0, 2 * len(new.prior)))).ravel(),
            simulation.number * len(parent) * self._record_size,
            0,
        )
        gain = move.reward + jnp.where(move.terminated, 0, move.discount * new.value)
        return self._replace(records=records), gain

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
            read = take(records, start + offsets[:, None])
            nodes = Nodes(*read[:_SCALARS], *jnp.split(read[_SCALARS:], 3)).visited(result)
            visits, mean = (jnp.where(nodes.is_tried, x, 0).sum(0) for x in (nodes.visits, nodes.q))
            edge = start + pairs[0] + 2 * jnp.int32(nodes.action)
            records = _put_pairs(
                records,
                jnp.concatenate([start, edge]),
                jnp.concatenate([choose(nodes), mean if result.q is None else result.q]),
                jnp.concatenate([nodes.value, visits]),
            )
            gain, q = (nodes.reward + nodes.discount * x for x in (result.gain, nodes.value))
            above = Result(jnp.int32(nodes.parent), gain, None if result.q is None else q)
            return records, _unless_at_root(result, above)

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
        fewer = jax.tree.map(lambda x: take(x, kept), result)
        records, rest = self._climb(records, fewer, take(trees, kept), choose)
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


def padded(states: Any, rows: int) -> Any:
    return jax.tree.map(
        lambda x: jnp.pad(x, [(0, rows - len(x))] + [(0, 0)] * (x.ndim - 1)), states
    )


_TRUSTED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
_put = jax.lax.dynamic_update_slice_in_dim


def take(table: jax.Array, *index: jax.Array) -> jax.Array:
    return table.at[index].get(**_TRUSTED)


def _put_pairs(table: jax.Array, at: jax.Array, first: jax.Array, second: jax.Array) -> jax.Array:
    layout = jax.lax.ScatterDimensionNumbers((1,), (), (0,))
    pairs = jnp.stack([first, second], axis=1)
    return jax.lax.scatter(table, at[:, None], pairs, layout, mode="promise_in_bounds")


def _unless_at_root(old: Result, new: Result) -> Result:
    return Result(*jax.tree.map(lambda a, b: jnp.where(old.node == ROOT, a, b), old, new))
