"""Playing against a stored policy: in the terminal, or through the Go Text Protocol."""

import functools
import string
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.agents.abilities import Searches
from jaxrl.api.inspection import Source, open_run
from jaxrl.engine.member import Member, Stream
from jaxrl.evaluation.subject import SubjectSettings, require_go_player
from jaxrl.search import Plan
from jaxrl_envs import Board, Step, UsageError, fixed

_MARKS = "XO."
_SIMULATIONS, _MOVES_SHOWN = 256, 7
_COMMANDS = "hint, undo or quit"


class PlaySettings(SubjectSettings):
    first: bool = fixed(True, "Whether you move first.")


class GTPSettings(SubjectSettings):
    resign_below: float = fixed(
        -0.95, "It resigns once it expects less than this; at -1, never.", ge=-1, le=1
    )


def play(
    path: Source,
    /,
    member: int | None = None,
    *,
    snapshot: int | None = None,
    env_params: Mapping[str, Any] | None = None,
    trust: Iterable[Any] = (),
    **settings: Any,
) -> float | None:
    """Play one game on standard input and output. Settings: `first`, `simulations`, `search`.

    It gives your return, or None if you left before the end.
    """
    chosen = PlaySettings(**settings)
    run, member = open_run(path, trust=trust).choose(member)
    subject, policy = chosen.subject(run, member, snapshot, env_params)
    board = subject.env.board
    if not (subject.env.competitive and board and isinstance(subject.agent, Searches)):
        raise UsageError(
            "play needs alphazero on a game of stones on a grid, such as connect_four, not "
            f"{run.population.title}."
        )
    subject = _thinking_longer(subject, chosen)
    return _TerminalGame(subject, policy.parameters, board, human=int(not chosen.first)).play()


def gtp(
    path: Source,
    /,
    member: int | None = None,
    *,
    snapshot: int | None = None,
    trust: Iterable[Any] = (),
    **settings: Any,
) -> None:
    """Be a Go engine, which speaks the Go Text Protocol on standard input and output.

    It returns at `quit`, or when the input ends. Settings: `simulations`, `search`, `resign_below`.
    """
    chosen = GTPSettings(**settings)
    run, member = open_run(path, trust=trust).choose(member)
    subject, policy = chosen.subject(run, member, snapshot, None)
    rules = require_go_player(subject, "gtp")
    from jaxrl.go import player, serving

    at_komi = functools.partial(player.Player, _thinking_longer(subject, chosen), policy.parameters)
    session = serving.Session(rules, functools.cache(at_komi), chosen.resign_below)
    for answer in serving.answers(sys.stdin, session):
        print(answer, end="", flush=True)


def _thinking_longer(subject: Member, chosen: SubjectSettings) -> Member:
    if chosen.simulations is not None:
        return subject
    return subject._replace(agent=subject.agent.replace(eval_simulations=_SIMULATIONS))


class _TerminalGame:
    def __init__(self, member: Member, parameters: Any, board: Board, human: int) -> None:
        self._member, self._parameters, self._board, self._human = member, parameters, board, human
        self._names = board.move_names

    def play(self) -> float | None:
        names, total = self._names, 0.0
        state = self._member.env.reset(self._member.key(Stream.TESTING))
        earlier: list[tuple[Any, float]] = []
        print(
            f"You are {_MARKS[self._human]}. Type a move ({names[0]} to {names[-1]}), {_COMMANDS}."
        )
        while True:
            if (mover := int(_view(self._member, state)[1])) != self._human:
                action = self._think(state, f"{_MARKS[mover]} plays")
            elif (answer := self._ask(state, can_undo=bool(earlier))) == "quit":
                return None
            elif answer == "undo":
                state, total = earlier.pop()
                continue
            else:
                earlier.append((state, total))
                action = names.index(answer)
            step = jax.device_get(_step(self._member, state, action))
            state = step.state
            total += float(step.reward) * (1 if mover == self._human else -1)
            if step.terminated or step.truncated:
                self._show(state)
                print("You win." if total > 0 else "You lose." if total < 0 else "It is a draw.")
                return total

    def _ask(self, state: Any, can_undo: bool) -> str:
        """A legal move, undo or quit."""
        self._show(state)
        legal = _view(self._member, state)[2]
        open_moves = [n for i, n in enumerate(self._names) if legal is None or legal[i]]
        while True:
            try:
                answer = "".join(input("Your move: ").lower().split())
            except (EOFError, KeyboardInterrupt):
                print()
                return "quit"
            except UnicodeDecodeError:
                answer = "?"
            if answer in open_moves or (answer == "undo" and can_undo):
                return answer
            if answer in ("q", "quit", "exit"):
                return "quit"
            if answer == "hint":
                self._think(state, "It would play")
            elif answer == "undo":
                print("You have made no move yet.")
            else:
                fault = "is not legal here" if answer in self._names else "is not a move"
                print(
                    f"{answer[:20]!r} {fault}. Type one of {' '.join(open_moves)}, or {_COMMANDS}."
                )

    def _think(self, state: Any, lead: str) -> int:
        found = jax.device_get(_plan(self._member, self._parameters, state))
        print(
            f"\n{lead} {self._names[found.action]}, and expects {found.value:+.2f} "
            "(+1 wins, -1 loses)."
        )
        order = np.lexsort((-found.weights, -found.visits))
        shown = sorted(order[(found.weights[order] > 0) | (found.visits[order] > 0)][:_MOVES_SHOWN])
        rows = {
            "move": [self._names[action] for action in shown],
            "policy": [f"{found.weights[action]:.0%}" for action in shown],
        }
        if found.visits.any():
            rows["visits"] = [str(found.visits[action]) for action in shown]
            rows["value"] = [f"{found.action_values[action]:+.2f}" for action in shown]
        for title, cells in rows.items():
            print(f"  {title:<6}", *(f"{cell:>6}" for cell in cells))
        return int(found.action)

    def _show(self, state: Any) -> None:
        board, (observation, player, _) = self._board, _view(self._member, state)
        rows = [[_MARKS[owner] for owner in row] for row in board.owners(observation, int(player))]
        if len(board.cells) == board.columns:
            rows.append(self._names)
        elif board.is_numbered:
            for cell, name in zip(board.cells, self._names, strict=True):
                row, column = divmod(cell, board.columns)
                rows[row][column] = rows[row][column].replace(_MARKS[-1], name)
        else:
            rows = [[f"{number:>2}", *row] for number, row in enumerate(rows, 1)]
            rows.append(["  ", *string.ascii_lowercase[: board.columns]])
        print("", *("  " + " ".join(row) for row in rows), "", sep="\n")


@jax.jit
def _view(member: Member, state: Any) -> tuple[Any, Any, Any]:
    return member.env.observe(state), member.env.player(state), member.env.legal_actions(state)


@jax.jit
def _step(member: Member, state: Any, action: jax.Array) -> Step:
    return member.env.step(member.key(Stream.TESTING), state, action).completed()


@jax.jit
def _plan(member: Member, parameters: Any, state: Any) -> Plan:
    assert isinstance(member.agent, Searches)
    states = jax.tree.map(lambda x: x[None], state)
    found = member.agent.plan(member.key(Stream.TESTING), parameters, member.env, states)
    return Plan(*(field[0] for field in found))
