"""Recorded games: read from files, replayed under the rules, and kept in a run folder."""

import dataclasses
import functools
import hashlib
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

import jaxrl_envs
from jaxrl import files, go
from jaxrl.files import archives
from jaxrl.go import Unusable
from jaxrl.pretraining import move_lists
from jaxrl.search.planning import legal_each
from jaxrl_envs import Env, UsageError, numbering
from jaxrl_envs.batch import reset_each, step_each

NO_MOVE = -1
MAX_FILE_BYTES = 2**28
MAX_CELLS = 2**27  # games × the longest one's moves
_REPLAYED_AT_ONCE = 256
_SUFFIXES = (".sgf", ".txt", ".csv", ".tsv")


class Games(NamedTuple):
    moves: Any  # [games, longest + 1] the actions' numbers, and then NO_MOVE
    results: Any  # [games] for whoever moved first


class Skipped(pydantic.BaseModel):
    games: int = 0
    first: str  # where to find one


class About(pydantic.BaseModel):
    source: str
    game: str
    sha256: str = ""  # of the moves and results
    games: int = 0
    moves: int = 0
    skipped: dict[str, Skipped] = {}  # by cause

    def skip(self, cause: str, place: str) -> None:
        self.skipped.setdefault(cause, Skipped(first=place)).games += 1

    def causes(self) -> str:
        ranked = sorted(self.skipped.items(), key=lambda each: -each[1].games)
        return "".join(
            f"\n  Skipped games {cause}: {x.games:,}, such as {x.first!r}." for cause, x in ranked
        )


@dataclasses.dataclass(frozen=True)
class Records:
    games: Games
    about: About

    def write(self, path: Path) -> None:
        """With what was skipped beside it, for people to read."""
        archives.write(path, self.about.model_dump(), self.games._asdict())
        files.write_text(path.with_suffix(".json"), files.json_text(self.about.model_dump()))

    def split(self, share: float) -> tuple[Games, Games | None]:
        """Those to learn from, and any held out. Copies of a game stay together."""
        lots = np.array([zlib.crc32(row[row != NO_MOVE].tobytes()) for row in self.games.moves])
        held = lots < share * 2**32
        if held.all() or not held.any():
            return self.games, None
        return Games(*(x[~held] for x in self.games)), Games(*(x[held] for x in self.games))


class _Written(NamedTuple):
    place: str
    actions: np.ndarray
    result: float | None


def read(path: Path, env: Env, komi_margin: float) -> Records:
    """From a file, a folder of files, or the copy that a run has kept."""
    sources = [path]
    if files.local_path(path).is_dir():
        found = (each for each in path.rglob("[!.]*") if each.suffix.lower() in _SUFFIXES)
        if not (sources := sorted(filter(Path.is_file, found))):
            raise UsageError(f"{path} holds no file that ends in {', '.join(_SUFFIXES)}.")
    elif not path.is_file():
        raise UsageError(f"games = {str(path)!r}: there is no such file or folder.")
    stamps = tuple((each, (stat := each.stat()).st_ctime_ns, stat.st_size) for each in sources)
    return _read(path, stamps, env, komi_margin)


@functools.lru_cache(maxsize=2)  # every trial of a sweep asks for it
def _read(
    path: Path, stamps: tuple[tuple[Path, int, int], ...], env: Env, komi_margin: float
) -> Records:
    about = About(source=str(path), game=_name_of(env))
    if path.suffix == ".npz":
        return _kept_copy(path, about.game)
    written: list[_Written] = []
    longest = 0
    for file, _, size in stamps:
        if size > MAX_FILE_BYTES:
            raise UsageError(f"{file} is over the limit of {MAX_FILE_BYTES >> 20} MB. Split it.")
        for game in _games_in(file, str(file.relative_to(path.parent)), env, komi_margin, about):
            written.append(game)
            if len(written) * (longest := max(longest, len(game.actions))) > MAX_CELLS:
                raise UsageError(
                    f"{path} holds too many games: their number times the longest one's moves is "
                    f"over the limit of {MAX_CELLS:,}."
                )
    games = _replayed(written, env, about)
    if not len(games.results):
        raise UsageError(f"{path} holds no usable game of {about.game}.{about.causes()}")
    about.games, about.moves = len(games.results), int((games.moves != NO_MOVE).sum())
    about.sha256 = _digest(games)
    return Records(games, about)


def _kept_copy(path: Path, game: str) -> Records:
    with files.reading(path):
        described, arrays = archives.read(path)
        records = Records(Games(**arrays), About.model_validate(described))
    if records.about.sha256 != _digest(records.games):
        raise UsageError(f"{path} is damaged: its games are not those that were kept.")
    if records.about.game != game:
        raise UsageError(f"{path} holds games of {records.about.game}, and not of {game}.")
    return records


def _games_in(
    file: Path, name: str, env: Env, komi_margin: float, about: About
) -> Iterator[_Written]:
    entries: Iterator[tuple[int, Any]]
    interpret: Callable[[Any], tuple[list[int], float | None]]
    if file.suffix.lower() == ".sgf":
        rules = go.require(env, f"SGF, as in {file},")
        from jaxrl.go import sgf

        unit, entries = "game", enumerate(sgf.main_lines(file.read_bytes()), 1)
        interpret = functools.partial(sgf.actions_and_result, rules=rules, komi_margin=komi_margin)
    else:
        unit, entries = "line", move_lists.lines(file.read_bytes())
        interpret = functools.partial(
            move_lists.actions_and_result,
            actions=move_lists.actions_by_name(env),
            are_digits=bool(env.board and env.board.is_numbered),
            most_moves=env.max_steps,
        )
    for number, entry in entries:
        place = f"{name}, {unit} {number}"
        try:
            if isinstance(entry, Unusable):
                raise entry
            actions, result = interpret(entry)
            if not 0 < len(actions) <= env.max_steps:
                raise Unusable("that are longer than env.max_steps" if actions else "with no moves")
            yield _Written(place, np.array(actions, np.int32), result)
        except Unusable as cause:
            about.skip(str(cause), place)


def _replayed(written: list[_Written], env: Env, about: About) -> Games:
    """Those that the rules allow. One that is played to its end needs no written result."""
    longest = max((len(game.actions) for game in written), default=0)
    rows = -(-len(written) // _REPLAYED_AT_ONCE) * _REPLAYED_AT_ONCE
    moves = np.full((rows, longest + 1), NO_MOVE, np.int32)
    for row, game in zip(moves, written, strict=False):
        row[: len(game.actions)] = game.actions
    batches = moves.reshape(-1, _REPLAYED_AT_ONCE, longest + 1)
    found = (each for x in batches for each in zip(*jax.device_get(_replay(env, x)), strict=True))
    # The players of Go agree on dead stones, which the environment would count as alive.
    rules_decide, results = go.rules_of(env) is None, {}
    for index, (game, (illegal, ended_at, outcome)) in enumerate(zip(written, found, strict=False)):
        if illegal:
            about.skip("with an illegal move", game.place)
        elif 0 < ended_at < len(game.actions):
            about.skip("that go on after their end", game.place)
        elif not ended_at and game.result is None:
            about.skip("that are unfinished and have no result", game.place)
        elif ended_at and rules_decide and game.result not in (None, outcome):
            about.skip("whose result is not that of their moves", game.place)
        else:
            results[index] = outcome if game.result is None else game.result
    return Games(moves[list(results)], np.array(list(results.values()), np.float32))


@jax.jit
def _replay(env: Env, moves: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Whether a move was illegal, after how many the game ended if it did, and the outcome."""
    key, size = jaxrl_envs.key(0), len(moves)

    def play(turn: jax.Array, so_far: tuple[Any, ...]) -> tuple[Any, ...]:
        states, illegal, ended_at, total = so_far
        made, action = (moves[:, turn] != NO_MOVE) & (ended_at == 0), jnp.maximum(moves[:, turn], 0)
        illegal |= made & ~legal_each(env, states)[jnp.arange(size), action]
        step = step_each(key, env, states, numbering.value_of(env.action_space, action))
        total += jnp.where(made, side_of(env, states) * step.reward, 0)
        return step.state, illegal, jnp.where(made & step.done, turn + 1, ended_at), total

    zeros = jnp.zeros(size, jnp.int32)
    start = reset_each(key, env, size), zeros > 0, zeros, jnp.float32(zeros)
    longest = (moves != NO_MOVE).sum(axis=1, dtype=jnp.int32).max()
    _, illegal, ended_at, total = jax.lax.fori_loop(np.int32(0), longest, play, start)
    return illegal, ended_at, jnp.sign(total)


def side_of(env: Env, states: Any) -> jax.Array:
    """1 where the first player is to move, and otherwise −1."""
    return jnp.float32(1 - 2 * jax.vmap(env.player)(states))


def _name_of(env: Env) -> str:
    rules = go.rules_of(env)
    return f"{rules.size}×{rules.size} Go" if rules else type(env.unwrapped).__name__


def _digest(games: Games) -> str:
    return hashlib.sha256(games.moves.tobytes() + games.results.tobytes()).hexdigest()
