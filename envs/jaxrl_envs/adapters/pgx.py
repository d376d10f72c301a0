"""pgx's games: those for one player, and those for two who see everything."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pgx

from jaxrl_envs.adapters import common, pictures
from jaxrl_envs.adapters.common import Adapter
from jaxrl_envs.adapters.snapshots import Snapshot
from jaxrl_envs.animation import Animation
from jaxrl_envs.board import NO_CELL, Board
from jaxrl_envs.env import Env, Step
from jaxrl_envs.errors import UsageError
from jaxrl_envs.games import Game
from jaxrl_envs.settings import count
from jaxrl_envs.spaces import Box, Discrete


def _grid(side: int, symmetry: Any = "square", other_move: str = "pass") -> Board:
    return Board(side, side, (*range(side * side), NO_CELL), symmetry, other_move)


# Of games that come in one size: the longest that pgx allows, and any board for stones.
_GAMES = {
    "animal_shogi": (256, None),
    "backgammon": (1000, None),  # pgx sets no limit
    "chess": (512, None),
    "connect_four": (42, Board(6, 7, tuple(range(7)), "mirror")),
    "gardner_chess": (256, None),
    "othello": (128, _grid(8)),
    "shogi": (512, None),
    "tic_tac_toe": (9, Board(3, 3, tuple(range(9)), "square")),
}
_ALONE = ("2048", *(name for name in pgx.available_envs() if name.startswith("minatar")))
REFUSED = dict.fromkeys(
    ("bridge_bidding", "kuhn_poker", "leduc_holdem", "mahjong", "sparrow_mahjong"),
    "each player's hand is hidden, and a search would see it",
)
NAMES = (*_GAMES, "go_9x9", "go_19x19", "hex", *_ALONE, *REFUSED)

_in_32_bits = jax.enable_x64(False)  # pgx mixes its types under `jax_enable_x64`


class Played(NamedTuple):
    inner: Any  # in pgx's own games, without the observation that a search would keep for each node
    first: jax.Array  # [] pgx's number for whoever moved first, which it draws at random


class Pgx(Adapter):
    """What games for any number of players share."""

    @property
    def observation_space(self) -> Box:
        seen = _example(type(self)).observation
        if seen.dtype == bool:
            return Box(0, 1, seen.shape, "uint8")
        has_signs = not self._is_pgx_own or _game(type(self)).id == "backgammon"
        return Box(-np.inf if has_signs else 0, np.inf, seen.shape)

    @property
    def action_space(self) -> Discrete:
        return Discrete(_example(type(self)).legal_action_mask.size)

    @_in_32_bits
    def reset(self, key: jax.Array) -> Played:
        inner = _game(type(self)).init(self._their(key))
        return Played(self._kept(inner), jnp.int32(inner.current_player))

    @_in_32_bits
    def observe(self, state: Played) -> jax.Array:
        seen = _game(type(self)).observe(self._whole(state))
        return seen.astype(self.observation_space.dtype)

    def legal_actions(self, state: Played) -> jax.Array:
        return state.inner.legal_action_mask

    @_in_32_bits
    def _moved(self, key: jax.Array, state: Played, action: jax.Array) -> Played:
        inner = _game(type(self)).step(self._whole(state), action, self._their(key))
        return common.like(state, Played(self._kept(inner), state.first))

    @property
    def _is_pgx_own(self) -> bool:
        return _is_pgx_own(_game(type(self)))

    def _kept(self, inner: Any) -> Any:
        """A user's game may keep its observation nowhere else."""
        return jax.tree.map(
            jnp.asarray, inner.replace(observation=None) if self._is_pgx_own else inner
        )

    def _whole(self, state: Played) -> Any:
        inner = jax.tree.map(jnp.asarray, state.inner)
        blank = jnp.zeros_like(_example(type(self)).observation)
        return inner.replace(observation=blank) if self._is_pgx_own else inner


class Alone(Pgx):
    """A game for one player."""

    def step(self, key: jax.Array, state: Played, action: jax.Array) -> Step:
        after = self._moved(key, state, action)
        return Step(after, after.inner.rewards[0], after.inner.terminated, after.inner.truncated)

    @property
    def animation(self) -> Animation:
        return Animation(12)

    def render(self, state: Played) -> np.ndarray:
        seen = np.asarray(self.observe(state))
        if self._is_pgx_own and _game(type(self)).id == "2048":
            return pictures.of_tiles(seen.argmax(axis=-1))
        return pictures.of_observation(seen)


class Duel(Pgx, Game):
    """A game for two, of which pgx's observation makes no picture."""

    render = Env.render

    def step(self, key: jax.Array, state: Played, action: jax.Array) -> Step:
        after = self._moved(key, state, action)
        reward = after.inner.rewards[state.inner.current_player]
        return self.result(state, after, reward, after.inner.terminated | after.inner.truncated)

    def player(self, state: Played) -> jax.Array:
        return jnp.int32(state.inner.current_player != state.first)


class Stones(Duel):
    """One of pgx's own that is played with stones, on a board of any size."""

    render = Game.render

    @property
    def board(self) -> Board | None:
        return _rules(_game(type(self)))[1]

    @property
    def komi(self) -> float | None:
        """In Go, the points that White is given."""
        game = _game(type(self))
        return float(game._game.komi) if game.id.startswith("go_") else None


class UsersDuel(Duel):
    def render(self, state: Played) -> np.ndarray:
        return pictures.of_observation(self.observe(state))


@functools.cache
def factory(name: str) -> type[Pgx]:
    if name != (proper := common.spelt("pgx", name, NAMES, REFUSED)):
        return factory(proper)
    base, settings = _kind(_make(name))
    return common.subclass(base, f"pgx:{name}", settings)


@functools.cache
def factory_of(snapshot: Snapshot) -> type[Pgx]:
    game = snapshot.copy()
    if game.id in REFUSED:
        raise UsageError(f"{type(game).__name__} is not supported: {REFUSED[game.id]}.")
    if game.num_players > 2:
        raise UsageError(f"{type(game).__name__} has {game.num_players} players; two is the most.")
    base, settings = _kind(game)
    return common.holding(base, snapshot, game, settings, bare=game, unrecorded=game)


def _kind(game: Any) -> tuple[type[Pgx], dict[str, Any]]:
    """Its adapter, and that one's settings."""
    if game.num_players == 1:
        return Alone, common.limit(common.LONG)
    moves, board = _rules(game)
    limit = count(moves, "Moves after which a game is cut short, as a draw.")
    base = Stones if board else Duel if _is_pgx_own(game) else UsersDuel
    return base, {"max_steps": (int, limit)}


def _rules(game: Any) -> tuple[int, Board | None]:
    """A subclass may have changed them, so it is given no symmetries."""
    if not _is_pgx_own(game):
        return 1000, None
    if game.id.startswith("go_"):
        side = int(game.id.rpartition("x")[2])
        return 2 * side**2, _grid(side)
    if game.id == "hex":
        return game.size**2 + 1, _grid(game.size, "half_turn", "swap")
    return _GAMES.get(game.id, (1000, None))


def _is_pgx_own(game: Any) -> bool:
    return type(game).__module__.startswith("pgx.")


def _game(adapter: type[Pgx]) -> Any:
    return _make(adapter.__name__.removeprefix("pgx:")) if adapter.held is None else adapter.held


@functools.cache
@_in_32_bits
def _make(name: str) -> Any:
    with jax.ensure_compile_time_eval():  # pgx makes arrays as it imports a game
        return pgx.make(name)


@functools.cache
@_in_32_bits
def _example(adapter: Any) -> Any:
    game = _game(adapter)
    return jax.eval_shape(lambda: game.init(jax.random.PRNGKey(0)))
