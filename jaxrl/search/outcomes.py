"""Search trees for environments with chance, in which an action has a child for each outcome.

A simulation plays every move on its way down anew. It goes on from the child that has the same
state, and ends at a state that the action has not led to before. Outcomes are thus met as often as
they happen, and an action's value is the mean of the returns through it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl.search.tree import ROOT, Move, Nodes, Result, Simulation, Trees
from jaxrl_envs.wrappers import select

_NO_EDGE = -1


class _Walk(NamedTuple):
    trees: Trees
    going: jax.Array  # [batch]
    node: jax.Array  # [batch]
    action: jax.Array  # [batch]
    move: Move  # the latest
    depth: jax.Array  # []


class ChanceTrees(NamedTuple):
    trees: Trees  # of which only the roots keep their states, and no node its children
    edges: jax.Array  # [nodes, batch] the parent and the action that led to each, as one number
    fingerprints: jax.Array  # [nodes, batch] of their states

    @classmethod
    def rooted_at(cls, roots: Nodes, states: Any, simulations: int) -> Self:
        shape = (simulations + 1, len(roots.value))
        trees = Trees.rooted_at(roots, None, simulations)._replace(children=None, states=states)
        return cls(trees, jnp.full(shape, _NO_EDGE, jnp.int32), jnp.zeros(shape, jnp.uint32))

    @property
    def roots(self) -> Nodes:
        return self.trees.roots

    def grown(self, simulation: Simulation, fingerprint: Callable[[Any], jax.Array]) -> Self:
        numbers = jnp.arange(len(self.edges), dtype=jnp.int32)[:, None]

        def edge_of(walk: _Walk) -> jax.Array:
            return walk.node * len(self.roots.prior) + walk.action

        def step(walk: _Walk) -> _Walk:
            move = simulation.move(walk.move.state, walk.action, walk.depth)
            is_same = (self.edges == edge_of(walk)) & (self.fingerprints == fingerprint(move.state))
            child = jnp.where(is_same & walk.going & ~move.done, numbers, ROOT).max(axis=0)
            going = child != ROOT
            return _Walk(
                walk.trees.with_rewards(child, move.reward),
                going,
                jnp.where(going, child, walk.node),
                jnp.where(going, walk.trees.action_at(child), walk.action),
                jax.vmap(select)(walk.going, move, walk.move),
                walk.depth + 1,
            )

        trees = self.trees._replace(roots=self.roots._replace(action=simulation.first_action))
        action = jnp.int32(simulation.first_action)
        zero, no = jnp.zeros(action.shape, jnp.float32), jnp.zeros(action.shape, bool)
        no_move = Move(trees.states, zero, zero, no, no)
        start = _Walk(trees, ~no, jnp.full_like(action, ROOT), action, no_move, jnp.int32(0))
        walk = jax.lax.while_loop(lambda walk: walk.going.any(), step, start)

        trees, gain = walk.trees.with_leaves(simulation, walk.node, walk.move)
        return self._replace(
            trees=trees.back_up(Result(walk.node, gain), simulation.choose),
            edges=self.edges.at[simulation.number].set(
                jnp.where(walk.move.done, _NO_EDGE, edge_of(walk))
            ),
            fingerprints=self.fingerprints.at[simulation.number].set(fingerprint(walk.move.state)),
        )
