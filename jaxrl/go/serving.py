"""The engine's side of the Go Text Protocol, version 2 (Farnebäck 2002)."""

import inspect
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator

from sgfmill.ascii_boards import render_board
from sgfmill.common import format_vertex, move_from_vertex

import jaxrl
from jaxrl.go import Rules
from jaxrl.go.game import BLACK, WHITE, Game, IllegalMove, Move, Point, result_of
from jaxrl.go.player import Player

_COLOURS = {"b": BLACK, "black": BLACK, "w": WHITE, "white": WHITE}
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ufeff]")
_COMMANDS = (
    *("protocol_version", "name", "version", "known_command", "list_commands", "quit"),
    *("boardsize", "clear_board", "komi", "play", "genmove", "reg_genmove", "undo", "showboard"),
    *("fixed_handicap", "place_free_handicap", "set_free_handicap"),
    *("final_score", "final_status_list"),
)


class _Failure(Exception):
    """Controllers know its texts, which are the protocol's."""


def answers(lines: Iterable[str], session: "Session") -> Iterator[str]:
    """The response to each command, up to `quit`."""
    for line in lines:
        if not (words := _CONTROL_CHARACTERS.sub("", line).partition("#")[0].split()):
            continue
        number = words.pop(0) if re.fullmatch("[0-9]+", words[0]) else ""
        name, *arguments = words or [""]
        try:
            yield f"={number} {_run(session, name, arguments) or ''}\n\n"
        except _Failure as failure:
            yield f"?{number} {failure}\n\n"
        else:
            if name == "quit":
                return


def _run(session: "Session", name: str, arguments: list[str]) -> str | None:
    if name not in _COMMANDS:
        raise _Failure("unknown command")
    try:
        inspect.signature(command := getattr(session, name)).bind(*arguments)
    except TypeError:
        raise _Failure("syntax error") from None
    return command(*arguments)


class Session:
    """Each public method is the command of that name. One that fails changes nothing."""

    def __init__(
        self, trained: Rules, player_at: Callable[[float], Player], resign_below: float
    ) -> None:
        self._trained, self._player_at, self._resign_below = trained, player_at, resign_below
        self._size, self._komi = trained
        self._game = Game.new(self._size)

    def protocol_version(self) -> str:
        return "2"

    def name(self) -> str:
        return "jaxrl"

    def version(self) -> str:
        return jaxrl.__version__

    def known_command(self, name: str) -> str:
        return str(name in _COMMANDS).lower()

    def list_commands(self) -> str:
        return "\n".join(_COMMANDS)

    def quit(self) -> None: ...

    def boardsize(self, size: str) -> None:
        if _whole_number(size) != self._size:
            print(f"This network plays only on {self._size}×{self._size}.", file=sys.stderr)
            raise _Failure("unacceptable size")
        self.clear_board()

    def clear_board(self) -> None:
        self._game = Game.new(self._size)

    def komi(self, text: str) -> None:
        try:
            komi = float(text)
        except ValueError:
            komi = math.nan
        if not math.isfinite(komi):
            raise _Failure("syntax error")
        if komi not in (self._komi, self._trained.komi):
            print(
                f"Finished games count with komi {komi:g}, but the network judges positions as if "
                f"it were {self._trained.komi:g}.",
                file=sys.stderr,
            )
        self._komi = komi

    def play(self, colour: str, vertex: str) -> None:
        try:
            self._game = self._game.after(Move(_colour(colour), self._point(vertex)))
        except IllegalMove:
            raise _Failure("illegal move") from None

    def genmove(self, colour: str) -> str:
        if (vertex := self.reg_genmove(colour)) != "resign":
            self.play(colour, vertex)
        return vertex

    def reg_genmove(self, colour: str) -> str:
        game, mover = self._game, _colour(colour)
        move, value = self._player_at(self._komi).choose(game, mover)
        # Its values mean little early on, or in a game unlike those that it has learned from.
        is_familiar = self._komi == self._trained.komi and game.boards[0].is_empty()
        may_resign = is_familiar and len(game.moves) >= self._size**2 // 3
        is_lost = max(value, -1) < self._resign_below
        return "resign" if may_resign and is_lost else format_vertex(move.point)

    def undo(self) -> None:
        if not self._game.moves:
            raise _Failure("cannot undo")
        self._game = self._game.undone()

    def showboard(self) -> str:
        return "\n" + render_board(self._game.board)

    def fixed_handicap(self, stones: str) -> str:
        if not 2 <= (count := _whole_number(stones)) <= _most_handicap(self._size):
            raise _Failure("invalid number of stones")
        vertices = list(map(format_vertex, _star_points(self._size, count)))
        self.set_free_handicap(*vertices)
        return " ".join(vertices)

    def place_free_handicap(self, stones: str) -> str:
        """The protocol lets an engine place fewer than were asked for."""
        if (count := _whole_number(stones)) >= self._size**2:
            raise _Failure("invalid number of stones")
        return self.fixed_handicap(str(min(count, _most_handicap(self._size))))

    def set_free_handicap(self, *vertices: str) -> None:
        if not self._game.board.is_empty():
            raise _Failure("board not empty")
        points = {point for point in map(self._point, vertices) if point}
        if len(points) != len(vertices) or not 2 <= len(points) < self._size**2:
            raise _Failure("bad vertex list")
        self._game = Game.new(self._size, points)

    def final_score(self) -> str:
        return result_of(self._game.lead(self._komi))

    def final_status_list(self, status: str) -> str:
        """It captures what it holds to be dead, so it calls all that is left alive."""
        if status.lower() not in ("alive", "dead", "seki"):
            raise _Failure("syntax error")
        stones = self._game.board.list_occupied_points() if status.lower() == "alive" else []
        return " ".join(format_vertex(point) for _, point in stones)

    def _point(self, vertex: str) -> Point | None:
        try:
            return move_from_vertex(vertex, self._size)
        except ValueError:
            raise _Failure("invalid coordinate") from None


def _colour(text: str) -> str:
    if text.lower() not in _COLOURS:
        raise _Failure("invalid color")
    return _COLOURS[text.lower()]


def _whole_number(text: str) -> int:
    if not re.fullmatch("[0-9]{1,10}", text):
        raise _Failure("syntax error")
    return int(text)


def _most_handicap(size: int) -> int:
    return 0 if size < 7 else 4 if size == 7 or size % 2 == 0 else 9


def _star_points(size: int, count: int) -> list[Point]:
    low = 3 if size >= 12 else 2
    middle, high = size // 2, size - 1 - low
    corners = [(low, low), (high, high), (high, low), (low, high)]
    sides = [(middle, low), (middle, high), (low, middle), (high, middle)]
    centre = [(middle, middle)] * (count > 4 and count % 2)
    return (corners + sides)[: count - len(centre)] + centre
