"""Tic-tac-toe on bit masks."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_envs.board import Board
from jaxrl_envs.env import Step
from jaxrl_envs.games.game import Game
from jaxrl_envs.settings import count
from jaxrl_envs.spaces import Box, Discrete

# In octal, each digit is a row.
_LINES = (0o007, 0o070, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124)
_FULL = 0o777


class Marks(NamedTuple):
    own: jax.Array  # [] a bit for each cell that the player to move holds
    other: jax.Array  # []


class TicTacToe(Game):
    """Three in a row on a 3×3 board.

    An action is a cell, in reading order. A win earns 1, and playing in a taken cell loses.
    """

    max_steps: int = count(9, "Moves after which a game is cut short, as a draw.")

    @property
    def board(self) -> Board:
        return Board(3, 3, tuple(range(9)), "square")

    @property
    def observation_space(self) -> Box:
        return Box(0, 1, (3, 3, 2), "uint8")

    @property
    def action_space(self) -> Discrete:
        return Discrete(9)

    def reset(self, key: jax.Array) -> Marks:
        return Marks(jnp.int32(0), jnp.int32(0))

    def step(self, key: jax.Array, state: Marks, action: jax.Array) -> Step:
        cell = jnp.int32(1) << action
        illegal = (cell & (state.own | state.other)) != 0
        own = jnp.where(illegal, state.own, state.own | cell)
        won = functools.reduce(jnp.logical_or, [own & line == line for line in _LINES])
        over = won | illegal | (own | state.other == _FULL)
        after = Marks(jnp.where(illegal, own, state.other), jnp.where(illegal, state.other, own))
        return self.result(state, after, jnp.where(illegal, -1.0, won), over)

    def observe(self, state: Marks) -> jax.Array:
        planes = jnp.stack(state) >> jnp.arange(9, dtype=jnp.int32)[:, None] & 1
        return planes.reshape(3, 3, 2).astype(jnp.uint8)

    def player(self, state: Marks) -> jax.Array:
        return jax.lax.population_count(state.own | state.other) & 1

    def legal_actions(self, state: Marks) -> jax.Array:
        return (state.own | state.other) >> jnp.arange(9, dtype=jnp.int32) & 1 == 0
