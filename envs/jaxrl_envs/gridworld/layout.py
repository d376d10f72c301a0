"""Reading a map typed as text."""

import functools
import re
from typing import NamedTuple

import numpy as np

from jaxrl_envs.errors import UsageError
from jaxrl_envs.settings import FLOAT32_MAX

MAX_CELLS = 10_000
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left, as (row, column)

_CELL = re.compile(r"[+-](?:[0-9]+(?:\.[0-9]+)?)?|\S")
_LEGEND = "Cells are . (free), # (wall), S (start) and exits with a sign: +, -, +10, -0.5"


class Layout(NamedTuple):
    """A map as arrays. Cells are numbered in reading order, walls included."""

    shape: tuple[int, int]  # rows, columns
    walls: np.ndarray  # [cells]
    exits: np.ndarray  # [cells]
    payoffs: np.ndarray  # [cells] earned on entering an exit
    starts: np.ndarray  # [starts] cell numbers
    neighbours: np.ndarray  # [cells, moves] where each move leads; a blocked one stays put

    @property
    def free(self) -> np.ndarray:
        """The cells in which the agent has a choice to make."""
        return ~self.walls & ~self.exits

    def place(self, cell: int) -> str:
        row, column = divmod(cell, self.shape[1])
        return f"row {row + 1}, column {column + 1}"


@functools.lru_cache(maxsize=64)
def parse(text: str) -> Layout:
    """Rows end at a line break or a slash. Spaces and blank lines mean nothing."""
    lines = text.removeprefix("\ufeff").replace("−", "-").replace("/", "\n").splitlines()
    rows = [row for line in lines if (row := _CELL.findall(line))]
    cells = [cell for row in rows for cell in row]
    if len(cells) > MAX_CELLS:
        raise UsageError(f"The map has {len(cells):,} cells; the limit is {MAX_CELLS:,}")
    for y, row in enumerate(rows, 1):
        for x, cell in enumerate(row, 1):
            if cell[0] not in ".#Ss+-" or abs(_payoff(cell)) > FLOAT32_MAX:
                raise UsageError(f"Row {y}, column {x} of the map is {cell[:20]!r}. {_LEGEND}")
        if len(row) != len(rows[0]):
            raise UsageError(
                f"Row {y} of the map has {len(row)} cells, but row 1 has {len(rows[0])}"
            )
    kinds = np.array([cell[0].upper() for cell in cells], str)
    walls, exits, starts = kinds == "#", np.isin(kinds, ["+", "-"]), np.flatnonzero(kinds == "S")
    if not starts.size or not exits.any():
        raise UsageError(f"The map has no {'exit' if starts.size else 'start'}. {_LEGEND}")
    shape = (len(rows), len(rows[0]))
    payoffs = np.array([_payoff(cell) for cell in cells])
    return Layout(shape, walls, exits, payoffs, starts, _neighbours(shape, walls))


def _payoff(cell: str) -> float:
    if cell[0] not in "+-":
        return 0.0
    return float(cell if len(cell) > 1 else cell + "1")


def _neighbours(shape: tuple[int, int], walls: np.ndarray) -> np.ndarray:
    here = np.arange(walls.size)[:, None]
    row, column = np.divmod(here, shape[1])
    down, right = np.array(MOVES).T
    there = np.ravel_multi_index((row + down, column + right), shape, mode="clip")
    return np.where(walls[there], here, there)
