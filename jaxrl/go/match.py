"""A match between a policy and a GTP engine, with a record of each game."""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sgfmill.common import format_vertex, move_from_vertex

from jaxrl import files
from jaxrl.go import Rules, sgf
from jaxrl.go.engine import Engine, Refusal
from jaxrl.go.game import BLACK, OTHER, WHITE, Game, IllegalMove, Move, Point, point_of, result_of
from jaxrl.go.player import Player
from jaxrl_envs import UsageError


class Outcome(NamedTuple):
    earned: float  # by the policy: 1, 0 or −1
    moves: int  # after the opening
    hung_on_dead_stones: bool = False  # whether leaving them would have changed the winner
    is_disputed: bool = False  # whether the engine's own count has another winner


class Match:
    def __init__(self, player: Player, engine: Engine, rules: Rules, most_moves: int) -> None:
        self._player, self._engine, self._rules = player, engine, rules
        self._most_moves, self._game = most_moves, Game.new(rules.size)
        self.engine_name = " ".join(f"{engine.ask('name')} {engine.ask('version')}".split())[:100]
        self.engine_name = "".join(filter(str.isprintable, self.engine_name))
        engine.ask(f"boardsize {rules.size}")

    def play(self, number: int, seed: int, opening_moves: int, folder: Path) -> Outcome:
        """The policy is Black in even games, and White from the same opening in the next."""
        ours, result, path = (BLACK, WHITE)[number % 2], "Void", folder / f"{number + 1:04}.sgf"
        try:
            self._open(np.random.default_rng([seed, number // 2]), opening_moves)
            opened = len(self._game.moves)
            if self._engine_resigns(ours, number):
                result = f"{ours.upper()}+R"
                return Outcome(1, len(self._game.moves) - opened)
            lead = self._game.lead(self._rules.komi, self._dead_stones())
            result, winner = result_of(lead), np.sign(lead)
            differs = winner != np.sign(self._game.lead(self._rules.komi))
            earned = winner if ours == BLACK else -winner
            return Outcome(earned, len(self._game.moves) - opened, differs, self._disputes(result))
        except UsageError as error:
            raise UsageError(f"{error} Game {number + 1} is saved that far, as {path}.") from None
        finally:
            names = {ours: "jaxrl", OTHER[ours]: self.engine_name}
            with files.replacing(path) as file:
                file.write(sgf.written(self._game, self._rules, names, result))

    def _open(self, random: np.random.Generator, moves: int) -> None:
        size, self._game = self._rules.size, Game.new(self._rules.size)
        self._engine.ask("clear_board")
        self._engine.ask(f"komi {self._rules.komi:g}")
        for _ in range(min(moves, self._most_moves)):
            actions = [*random.permutation(size**2).tolist(), size**2]
            choices = (Move(self._mover, point_of(action, size)) for action in actions)
            self._tell(next(filter(self._game.is_safe, choices)))

    def _engine_resigns(self, ours: str, number: int) -> bool:
        """Plays to the end."""
        while not self._game.is_passed_out and len(self._game.moves) < self._most_moves:
            if (colour := self._mover) == ours:
                self._tell(self._player.choose(self._game, colour, number)[0])
            elif (answer := self._engine.ask(f"genmove {colour}")).lower() == "resign":
                return True
            else:
                try:
                    self._game = self._game.after(Move(colour, self._point(answer)))
                except IllegalMove as fault:
                    raise UsageError(f"The engine's move {answer} {fault}.") from None
        return False

    def _tell(self, move: Move) -> None:
        self._game = self._game.after(move)
        self._engine.ask(f"play {move.colour} {format_vertex(move.point)}")

    def _dead_stones(self) -> list[Point]:
        """Engines pass with dead stones on the board. To count those would flatter the policy."""
        try:
            listed = self._engine.ask("final_status_list dead")
        except Refusal:
            return []
        return [point for point in map(self._point, listed.split()) if point]

    def _disputes(self, result: str) -> bool:
        """An engine may count a region as its own before it has closed the border."""
        try:
            theirs = self._engine.ask("final_score")[:1].upper()
        except Refusal:
            return False
        return theirs in ("B", "W", "0") and theirs != result[0]

    def _point(self, vertex: str) -> Point | None:
        try:
            return move_from_vertex(vertex, self._rules.size)
        except ValueError:
            raise UsageError(f"The engine's {vertex[:40]!r} is no point of the board.") from None

    @property
    def _mover(self) -> str:
        return (BLACK, WHITE)[len(self._game.moves) % 2]


def folder_for(asked: str, run: Path) -> Path:
    """It is made at once, so that one that cannot be written to costs no game."""
    if not asked:
        places = (run / "matches" / str(number) for number in itertools.count(1))
        folder = next(place for place in places if not place.exists())
    elif any((folder := files.local_path(asked)).glob("*.sgf")):
        raise UsageError(f"{folder} holds games already, which are never overwritten.")
    try:
        folder.mkdir(parents=True, exist_ok=bool(asked))
    except OSError as error:
        raise UsageError(f"Cannot make {folder}: {error.strerror}. Set sgf=FOLDER.") from None
    return folder
