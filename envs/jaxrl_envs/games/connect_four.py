"""Connect Four on bit masks.

A player's stones take two 32-bit words, since JAX has no wider integers by default. A row is a
byte, from the bottom up. Its eighth bit stays empty, so that no line runs round the edge.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_envs.board import Board
from jaxrl_envs.env import Step
from jaxrl_envs.games.game import Game
from jaxrl_envs.settings import count
from jaxrl_envs.spaces import Box, Discrete
from jaxrl_envs.wrappers import select

ROWS, COLUMNS = 6, 7

_FIRST_COLUMN = np.uint32(0x01010101)
_TOP_ROW = np.uint32(0x7F00)  # of the upper word
_DIRECTIONS = (1, 7, 8, 9)  # the distance in bits to the next cell of a line


class Stones(NamedTuple):
    lower: jax.Array  # [] the bottom four rows
    upper: jax.Array  # [] the top two


class Position(NamedTuple):
    own: Stones  # of the player to move
    other: Stones

    @property
    def taken(self) -> Stones:
        return Stones(self.own.lower | self.other.lower, self.own.upper | self.other.upper)


class ConnectFour(Game):
    """Drop stones into seven columns of six, to make four in a row.

    An action is a column, from the left. A win earns 1, and playing in a full column loses.
    """

    max_steps: int = count(ROWS * COLUMNS, "Moves after which a game is cut short, as a draw.")

    @property
    def board(self) -> Board:
        return Board(ROWS, COLUMNS, tuple(range(COLUMNS)), "mirror")

    @property
    def observation_space(self) -> Box:
        return Box(0, 1, (ROWS, COLUMNS, 2), "uint8")

    @property
    def action_space(self) -> Discrete:
        return Discrete(COLUMNS)

    def reset(self, key: jax.Array) -> Position:
        none = Stones(jnp.uint32(0), jnp.uint32(0))
        return Position(none, none)

    def step(self, key: jax.Array, state: Position, action: jax.Array) -> Step:
        column = jnp.uint32(action)
        height = _count(state.taken, _FIRST_COLUMN << column)
        stone = jnp.uint32(1) << (height % 4 * 8 + column)
        own = Stones(
            state.own.lower | jnp.where(height < 4, stone, 0),
            state.own.upper | jnp.where(height < 4, 0, stone),
        )
        illegal, won = height == ROWS, _has_four(own)
        after = select(illegal, state, Position(state.other, own))
        over = won | illegal | (after.taken.upper & _TOP_ROW == _TOP_ROW)
        return self.result(state, after, jnp.where(illegal, -1.0, won), over)

    def observe(self, state: Position) -> jax.Array:
        row, column, plane = np.indices((ROWS, COLUMNS, 2), np.uint32).reshape(3, -1)
        height = ROWS - 1 - row
        words = (jnp.where(height < 4, *stones) for stones in state)
        bits = jnp.where(plane == 0, *words) >> (height % 4 * 8 + column) & 1
        return bits.astype(jnp.uint8).reshape(ROWS, COLUMNS, 2)

    def player(self, state: Position) -> jax.Array:
        return jnp.int32(_count(state.taken, ~np.uint32(0)) & 1)

    def legal_actions(self, state: Position) -> jax.Array:
        return state.taken.upper >> np.arange(8, 8 + COLUMNS, dtype=np.uint32) & 1 == 0


def _count(stones: Stones, mask: jax.Array | np.uint32) -> jax.Array:
    lower, upper = (jax.lax.population_count(word & mask) for word in stones)
    return lower + upper


def _has_four(stones: Stones) -> jax.Array:
    """Every line lies within four successive rows, which fit in one word."""
    found = jnp.uint32(0)
    lower, upper = stones
    for rows in (lower, lower >> 8 | upper << 24, lower >> 16 | upper << 16):
        for step in _DIRECTIONS:
            pairs = rows & rows >> step
            found |= pairs & pairs >> 2 * step
    return found != 0
