"""A file of positions with a solver's score for every move, and how often a player is right."""

import csv
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_envs
from jaxrl import files
from jaxrl.search.planning import legal_each
from jaxrl_envs import Board, Env, UsageError
from jaxrl_envs.batch import reset_each, step_each
from jaxrl_envs.wrappers import select

MAX_BYTES = 2**26
_NO_MOVE = -1
_ILLEGAL = ("full", "illegal")


class Solved(NamedTuple):
    states: Any  # [positions, ...]
    scores: np.ndarray  # [positions, actions], NaN for an illegal move
    phases: list[str]


def read(path: Path, env: Env) -> Solved:
    if env.board is None:
        raise UsageError(
            f"positions needs a board game, and {type(env.unwrapped).__name__} is none."
        )
    columns = [f"col{action + 1}" for action in range(len(env.board.cells))]
    lines = _read_table(path, ["moves", *columns])
    moves = np.full((len(lines), env.max_steps), _NO_MOVE, np.int32)
    scores = np.empty((len(lines), len(columns)))
    actions = {name: action for action, name in enumerate(env.board.move_names)}
    for index, (number, cells) in enumerate(lines.items()):
        try:
            played = _moves(cells["moves"].lower(), env.board, actions, env.max_steps)
            moves[index, : len(played)] = played
            scores[index] = [_score(name, cells[name].lower()) for name in columns]
        except ValueError as error:
            raise UsageError(f"{path}, line {number}: {error}.") from None

    states, illegal, final, legal = jax.device_get(_replay(env, moves))
    faulty = (illegal | final).any(axis=1) | (legal == np.isnan(scores)).any(axis=1)
    for index in np.flatnonzero(faulty)[:1]:
        if (bad := np.flatnonzero(illegal[index] | final[index])).size:
            fault = (
                f"move {bad[0] + 1} {'is illegal' if illegal[index, bad[0]] else 'ends the game'}"
            )
        else:
            action = np.argmax(legal[index] == np.isnan(scores[index]))
            fault = f"{columns[action]} " + (
                "is a legal move, but has no score"
                if legal[index, action]
                else "is illegal, but has a score"
            )
        raise UsageError(f"{path}, line {list(lines)[index]}: {fault}.")
    return Solved(states, scores, [cells.get("phase", "") for cells in lines.values()])


def accuracy(solved: Solved, choose: Callable[[Any], jax.Array], batch: int) -> dict[str, Any]:
    """A move is right when its score has the sign of the best one's."""
    total = len(solved.scores)
    batches = -(-total // batch)
    # The last batch is filled up from the start, so that one program serves them all.
    indices = (np.arange(batches * -(-total // batches)) % total).reshape(batches, -1)
    actions = [choose(jax.tree.map(lambda x, i=i: x[i], solved.states)) for i in indices]
    chosen = solved.scores[np.arange(total), np.concatenate(actions)[:total]]
    right = np.sign(chosen) == np.sign(np.nanmax(solved.scores, axis=1))
    by_phase: dict[str, list[bool]] = {}
    for phase, is_right in zip(solved.phases, right, strict=True):
        by_phase.setdefault(phase, []).append(is_right)
    return {
        "positions": total,
        "accuracy": float(right.mean()),
        "accuracy_by_phase": {name: float(np.mean(x)) for name, x in by_phase.items() if name},
    }


def _read_table(path: Path, needed: list[str]) -> dict[int, dict[str, str]]:
    """Each line's cells by column, under its number in the file."""
    with files.reading(path):
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB.")
        # Labels apart, all that matters is ASCII.
        lines = path.read_text("utf-8-sig", errors="replace").split("\n")
        if "\0" in lines[0]:
            raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        # A line at a time, so that a stray quote cannot swallow the next.
        cells = (next(csv.reader([line], delimiter="\t"), []) for line in lines)
        numbered = list(enumerate(([cell.strip() for cell in row] for row in cells), 1))
    rows = {number: row for number, row in numbered if any(row)}
    if len(rows) < 2:
        raise UsageError(f"{path} holds no positions.")
    header = [name.lower() for name in rows.pop(min(rows))]
    for name in needed:
        if header.count(name) != 1:
            raise UsageError(
                f"The first line of {path} must name the columns moves and col1 to {needed[-1]}, "
                f"split by tabs, but has {name} {header.count(name)} times."
            )
    width = max(index for index, name in enumerate(header) if name) + 1
    least = max(map(header.index, needed)) + 1
    for number, row in rows.items():
        if len(row) < least or any(row[width:]):
            raise UsageError(f"{path}, line {number}: it has {len(row)} columns, not {width}.")
    return {number: dict(zip(header, row, strict=False)) for number, row in rows.items()}


def _moves(text: str, board: Board, actions: dict[str, int], most: int) -> list[int]:
    if "e+" in text:
        raise ValueError(f"a spreadsheet has rounded its moves to {text[:20]}; format them as text")
    names = re.findall(r"\S" if board.is_numbered else r"\S+", text)
    if len(names) > most:
        raise ValueError(f"it has {len(names):,} moves, and no game has more than {most}")
    for name in names:
        if name not in actions:
            raise ValueError(f"{name[:20]!r} is not a move in this game")
    return [actions[name] for name in names]


def _score(column: str, text: str) -> float:
    if text in _ILLEGAL:
        return math.nan
    if not re.fullmatch(r"[-+−]?\d+(\.\d*)?", text):
        raise ValueError(f"{column} is {text[:20]!r}, which is neither a number nor full")
    return float(text.replace("−", "-"))


@jax.jit
def _replay(env: Env, moves: jax.Array) -> tuple[Any, jax.Array, jax.Array, jax.Array]:
    """The states reached, which moves were illegal and which final, and what is legal now."""
    key = jaxrl_envs.key(0)

    def play(states: Any, action: jax.Array) -> tuple[Any, jax.Array]:
        made, action = action != _NO_MOVE, jnp.maximum(action, 0)
        allowed = legal_each(env, states)[jnp.arange(len(action)), action]
        step = step_each(key, env, states, action)
        states = jax.vmap(select)(made, step.state, states)
        return states, made & jnp.stack([~allowed, step.done])

    start = reset_each(key, env, len(moves))
    states, faults = jax.lax.scan(play, start, moves.T)
    return states, faults[:, 0].T, faults[:, 1].T, legal_each(env, states)
