"""A game of Go on the host. It allows all that any common rule set does, and either side may move.

A point is (row, column) from the lower left, as in GTP and sgfmill.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from sgfmill.boards import Board

Point = tuple[int, int]
BLACK, WHITE = "b", "w"
OTHER = {BLACK: WHITE, WHITE: BLACK}


class Move(NamedTuple):
    colour: str
    point: Point | None  # None is a pass


class IllegalMove(ValueError):
    """Its text completes "the move …"."""


@dataclasses.dataclass(frozen=True)
class Game:
    boards: tuple[Any, ...]  # the first, and the one after each move
    moves: tuple[Move, ...] = ()

    @classmethod
    def new(cls, size: int, handicap: Iterable[Point] = ()) -> Self:
        board = Board(size)
        board.apply_setup(list(handicap), [], [])
        return cls((board,))

    @property
    def board(self) -> Any:
        return self.boards[-1]

    @property
    def is_passed_out(self) -> bool:
        return [move.point for move in self.moves[-2:]] == [None, None]

    def after(self, move: Move) -> Self:
        board = self.board.copy()
        if move.point:
            if board.get(*move.point):
                raise IllegalMove("is on a stone")
            board.play(*move.point, move.colour)
            if board.board == self.board.board:
                raise IllegalMove("is the suicide of one stone")
            if self.moves and board.get(*move.point) and board.board == self.boards[-2].board:
                raise IllegalMove("retakes a ko at once")
        return type(self)((*self.boards, board), (*self.moves, move))

    def undone(self) -> Self:
        return type(self)(self.boards[:-1], self.moves[:-1])

    def is_safe(self, move: Move) -> bool:
        """Whether every common rule set allows it: it is no suicide, and repeats no position."""
        if not move.point:
            return True
        try:
            board = self.after(move).board
        except IllegalMove:
            return False
        return bool(board.get(*move.point)) and all(board.board != x.board for x in self.boards)

    def lead(self, komi: float, dead: Iterable[Point] = ()) -> float:
        """Black's, counting stones and the empty regions that touch only one colour."""
        board = self.board.copy()
        board.apply_setup([], [], list(dead))
        return float(board.area_score() - komi)


def result_of(lead: float) -> str:
    """As GTP and SGF write it."""
    return f"{'B' if lead > 0 else 'W'}+{abs(lead):g}" if lead else "0"


def action_of(point: Point | None, size: int) -> int:
    """The environment's actions are the points in reading order, and then the pass."""
    return (size - 1 - point[0]) * size + point[1] if point else size**2


def point_of(action: int, size: int) -> Point | None:
    return (size - 1 - action // size, action % size) if action < size**2 else None
