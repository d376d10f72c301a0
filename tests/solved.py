"""Tic-tac-toe solved in plain Python. A position is the mover's cells and the other's, as bits."""

import functools
import math

import numpy as np

from jaxrl_envs.games.tic_tac_toe import Marks

_GRID = np.arange(9).reshape(3, 3)
_LINES = [sum(1 << int(cell) for cell in line) for line in (*_GRID, *_GRID.T, [0, 4, 8], [2, 4, 6])]


def has_line(cells):
    return any(cells & line == line for line in _LINES)


def is_over(own, other):
    return has_line(other) or own | other == 511


@functools.cache
def minimax(own, other):
    """The value of each move, and NaN for an illegal one."""

    def value(mine):
        return float(has_line(mine)) if is_over(other, mine) else -np.nanmax(minimax(other, mine))

    return [math.nan if (own | other) >> cell & 1 else value(own | 1 << cell) for cell in range(9)]


@functools.cache
def tic_tac_toe_positions():
    """All 4,520 that can arise and are not final."""
    found, level = [], {(0, 0)}
    while level:
        found += sorted(level)
        after = {(b, a | 1 << c) for a, b in level for c in range(9) if not (a | b) >> c & 1}
        level = {position for position in after if not is_over(*position)}
    return found


def marks(positions):
    return Marks(*np.array(positions, np.int32).T)


def can_lose(move_in, own=0, other=0, its_turn=True):
    """Whether any sequence of moves beats a player, given as a move for each position."""
    if is_over(own, other):
        return its_turn and has_line(other)
    free = [cell for cell in range(9) if not (own | other) >> cell & 1]
    cells = [move_in[own, other]] if its_turn else free
    return any(c not in free or can_lose(move_in, other, own | 1 << c, not its_turn) for c in cells)
