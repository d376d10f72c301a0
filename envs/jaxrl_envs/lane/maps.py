"""Tile maps: their spelling in one line, the built-in ones, and a bank of them as arrays."""

import functools
import re
from typing import NamedTuple

import numpy as np

from jaxrl_envs.errors import UsageError

MAX_SIDE = 100
TILE_SIZE = 0.585
NORTH, EAST, SOUTH, WEST = (-1, 0), (0, 1), (1, 0), (0, -1)  # in rows and columns

# Each road's letter looks like it. A tile's code is its letter's place here.
LETTERS = " .-|LrJ7"
BEYOND, GROUND, ACROSS, UPRIGHT, FIRST_CURVE = range(5)
JOINS = {
    "-": {WEST, EAST},
    "|": {NORTH, SOUTH},
    "L": {NORTH, EAST},
    "r": {SOUTH, EAST},
    "J": {NORTH, WEST},
    "7": {SOUTH, WEST},
}

# The layouts of gym-duckietown's maps of these names.
LOOPS = {
    "small_loop": "r-7/|.|/L-J",
    "loop_empty": "......../.r----7./.|....|./.|....|./.|..r-J./.L--J.../........",
    "zigzag_dists": (
        "........./.r7.r--7./.|L-J.rJ./.|....|../.|..r-J../.|.rJ..../.|.|...../.L-J...../........."
    ),
    "technical_track": "r-7.../|.|.../|.L7../|..L7./|...L7/L--7.|/...L-J",
    "large_loop": ".r-7/rJ.|/|..|/L7.|/.L-J",
}


class Map(NamedTuple):
    rows: tuple[str, ...]  # from the north
    tile_size: float = TILE_SIZE

    @classmethod
    def from_text(cls, text: str) -> "Map":
        size, _, rows = text.rpartition(":")
        return cls(tuple(rows.split("/")), float(size or TILE_SIZE)).checked()

    def __str__(self) -> str:
        return f"{self.tile_size}:{'/'.join(self.rows)}"

    def checked(self) -> "Map":
        if not 0.3 <= self.tile_size <= 3:
            raise UsageError(f"tile_size is {self.tile_size}, not from 0.3 to 3 metres")
        require_rectangle([len(row) for row in self.rows])
        roads = {
            (row, column): JOINS[letter]
            for row, letters in enumerate(self.rows)
            for column, letter in enumerate(letters)
            if letter in JOINS
        }
        if not roads:
            raise UsageError("it has no road")
        for (row, column), sides in roads.items():
            for name, (down, right) in zip(_SIDES, (NORTH, EAST, SOUTH, WEST), strict=True):
                meets = (-down, -right) in roads.get((row + down, column + right), ())
                if (down, right) in sides and not meets:
                    raise UsageError(f"{place(row, column)}: the road leads nowhere to the {name}")
        return self


_SIDES = ("north", "east", "south", "west")


def is_spelled_out(text: str) -> bool:
    return bool(re.fullmatch(r"(\d+(\.\d*)?:)?[-|LrJ7. ]+(/[-|LrJ7. ]*)+", text)) and "r" in text


def require_rectangle(lengths: list[int]) -> None:
    if max(len(lengths), *lengths) > MAX_SIDE:
        raise UsageError(f"it is larger than the limit of {MAX_SIDE} × {MAX_SIDE} tiles")
    usual = max(lengths, key=lengths.count)
    for row, length in enumerate(lengths):
        if length != usual:
            where = place(row, min(length, usual))
            raise UsageError(f"{where}: the row has {length} tiles, where others have {usual}")


def place(row: int, column: int) -> str:
    return f"row {row + 1}, column {column + 1}"


class Bank(NamedTuple):
    """Maps side by side. Tiles are indexed by x and y, from the south-west, plus a border of 1."""

    tiles: np.ndarray  # [maps, x, y]
    tile_size: np.ndarray  # [maps]
    roads: np.ndarray  # [maps, most roads, 2] x and y, without the border
    road_counts: np.ndarray  # [maps]


@functools.lru_cache(maxsize=16)
def bank_of(maps: tuple[Map, ...]) -> Bank:
    grids = [np.array([[*map(LETTERS.index, row)] for row in m.rows[::-1]]).T for m in maps]
    roads = [np.argwhere(grid > GROUND) for grid in grids]
    counts = np.array([len(each) for each in roads], np.int32)
    width, height = np.max([grid.shape for grid in grids], axis=0)
    return Bank(
        np.array(
            [np.pad(g, ((1, 1 + width - len(g)), (1, 1 + height - len(g.T)))) for g in grids],
            np.int8,
        ),
        np.array([each.tile_size for each in maps], np.float32),
        np.array([np.resize(each, (counts.max(), 2)) for each in roads], np.int32),
        counts,
    )
