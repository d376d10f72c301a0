"""pgx:ID, for its games between two players who see everything and roll no dice."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pgx

from jaxrl_envs.adapters.common import subclass
from jaxrl_envs.board import NO_CELL, Board
from jaxrl_envs.env import Step
from jaxrl_envs.errors import UsageError, unknown
from jaxrl_envs.games import Game
from jaxrl_envs.settings import count
from jaxrl_envs.spaces import Box, Discrete


def _grid(side: int, symmetry: Any = "square", other_move: str = "pass") -> Board:
    return Board(side, side, (*range(side * side), NO_CELL), symmetry, other_move)


# The longest game that pgx allows, and the board of those that are played with stones.
_GAMES = {
    "animal_shogi": (256, None),
    "chess": (512, None),
    "connect_four": (42, Board(6, 7, tuple(range(7)), "mirror")),
    "gardner_chess": (256, None),
    "go_9x9": (162, _grid(9)),
    "go_19x19": (722, _grid(19)),
    "hex": (122, _grid(11, "half_turn", "swap")),
    "othello": (128, _grid(8)),
    "shogi": (512, None),
    "tic_tac_toe": (9, Board(3, 3, tuple(range(9)), "square")),
}
_REFUSED = {
    "2048": "it has one player, and chance",
    "backgammon": "it has dice",
    **dict.fromkeys(
        ("bridge_bidding", "kuhn_poker", "leduc_holdem", "mahjong", "sparrow_mahjong"),
        "each player's hand is hidden, and a search would see it",
    ),
    **{
        name: "it has one player; gymnax has MinAtar too"
        for name in pgx.available_envs()
        if name.startswith("minatar")
    },
}


_in_32_bits = jax.enable_x64(False)  # pgx mixes its types under `jax_enable_x64`


class Played(NamedTuple):
    inner: Any  # without its observation, which a search would have to keep for every node
    first: jax.Array  # [] pgx's number for whoever moved first, which it draws at random


class Pgx(Game):
    """The class is named for the game."""

    @property
    def board(self) -> Board | None:
        return _GAMES[self._name][1]

    @property
    def observation_space(self) -> Box:
        seen = _example(self._name).observation
        return Box(0, 1, seen.shape, "uint8") if seen.dtype == bool else Box(0, np.inf, seen.shape)

    @property
    def action_space(self) -> Discrete:
        return Discrete(_example(self._name).legal_action_mask.size)

    @_in_32_bits
    def reset(self, key: jax.Array) -> Played:
        inner = _make(self._name).init(key)
        return Played(_stripped(inner), jnp.int32(inner.current_player))

    @_in_32_bits
    def step(self, key: jax.Array, state: Played, action: jax.Array) -> Step:
        inner = _make(self._name).step(self._whole(state), action)
        after = Played(_stripped(inner), state.first)
        over = inner.terminated | inner.truncated
        return self.result(state, after, inner.rewards[state.inner.current_player], over)

    @_in_32_bits
    def observe(self, state: Played) -> jax.Array:
        seen = _make(self._name).observe(self._whole(state))
        return seen.astype(self.observation_space.dtype)

    def player(self, state: Played) -> jax.Array:
        return jnp.int32(state.inner.current_player != state.first)

    def legal_actions(self, state: Played) -> jax.Array:
        return state.inner.legal_action_mask

    @property
    def _name(self) -> str:
        return type(self).__name__.removeprefix("pgx:")

    def _whole(self, state: Played) -> Any:
        inner = jax.tree.map(jnp.asarray, state.inner)
        return inner.replace(observation=jnp.zeros_like(_example(self._name).observation))


@functools.cache
def factory(name: str) -> type[Pgx]:
    if name != name.lower():
        return factory(name.lower())
    if name in _REFUSED:
        raise UsageError(
            f"pgx:{name} is not a two-player game of perfect information: {_REFUSED[name]}."
        )
    if name not in _GAMES:
        raise unknown("pgx game", name, _GAMES)
    limit = count(_GAMES[name][0], "Moves after which a game is cut short, as a draw.")
    return subclass(Pgx, f"pgx:{name}", {"max_steps": (int, limit)})


@functools.cache
@_in_32_bits
def _make(name: str) -> Any:
    with jax.ensure_compile_time_eval():  # pgx makes arrays as it imports a game
        return pgx.make(name)


@functools.cache
@_in_32_bits
def _example(name: str) -> Any:
    game = _make(name)
    return jax.eval_shape(lambda: game.init(jax.random.key(0)))


def _stripped(inner: Any) -> Any:
    return jax.tree.map(jnp.asarray, inner.replace(observation=None))
