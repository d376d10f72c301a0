"""The geometry of a game in which stones are put on a grid."""

import dataclasses
import string
from typing import Literal

import numpy as np

NO_CELL = -1


@dataclasses.dataclass(frozen=True)
class Board:
    """The grid of a game of stones, whose cells are numbered in reading order.

    Observations are rows × columns × planes: the mover's stones, the opponent's, then any more.
    """

    rows: int  # the grid's height
    columns: int  # the grid's width
    cells: tuple[int, ...]  # for each action, the cell that must be empty, or −1 if there is none
    # the board's symmetry
    symmetry: Literal["none", "mirror", "half_turn", "square"] = "none"
    other_move: str = "pass"  # the name of the action without a cell

    def symmetries(self) -> tuple[np.ndarray, np.ndarray]:
        """For each way to turn or flip the board: where each cell and each action comes from."""
        grid = np.arange(self.rows * self.columns).reshape(self.rows, self.columns)
        images = {
            "none": [grid],
            "mirror": [grid, grid[:, ::-1]],
            "half_turn": [grid, grid[::-1, ::-1]],
            "square": [np.rot90(side, turns) for side in (grid, grid.T) for turns in range(4)],
        }[self.symmetry]
        action_of = {cell: action for action, cell in enumerate(self.cells)}
        actions = [
            [action_of[cell if cell == NO_CELL else int(image.flat[cell])] for cell in self.cells]
            for image in images
        ]
        return np.array([image.ravel() for image in images]), np.array(actions)

    @property
    def is_numbered(self) -> bool:
        """Whether a move is one digit, from 1. Otherwise it is a column and a row, as in c4."""
        return len(self.cells) < 10

    @property
    def move_names(self) -> list[str]:
        """What each action is called in `jaxrl play` and in files of positions."""
        if self.is_numbered:
            return [str(action + 1) for action in range(len(self.cells))]
        return [
            self.other_move
            if cell == NO_CELL
            else f"{string.ascii_lowercase[cell % self.columns]}{cell // self.columns + 1}"
            for cell in self.cells
        ]

    def owners(self, observation: np.ndarray, player: int) -> np.ndarray:
        """For each cell of what `player` observes, the player whose stone is there, or −1."""
        own, other = np.asarray(observation)[..., 0], np.asarray(observation)[..., 1]
        return np.where(own, player, np.where(other, 1 - player, -1))
