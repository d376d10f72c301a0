"""A trained policy's move in any position, even one that its own rules could not have reached."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pgx.go

import jaxrl_envs
from jaxrl.agents.abilities import Searches
from jaxrl.engine.member import Member, Stream
from jaxrl.go.game import BLACK, OTHER, Game, Move, action_of, point_of
from jaxrl.search import Plan
from jaxrl_envs import Box, Env

# In boardfuls of moves. Setting up a position takes under two, which leaves room to search.
_LONGEST_REPLAY, _LONGEST_GAME = 2, 3
_MOVES_REMEMBERED = 8


class Player:
    """Its searches count finished games with `komi`, whatever the network was trained at."""

    def __init__(self, member: Member, parameters: Any, komi: float) -> None:
        space = member.env.observation_space
        assert isinstance(space, Box)
        self._size, _, planes = space.shape
        longest = _LONGEST_GAME * self._size**2
        rules = pgx.go.Go(
            size=self._size, komi=komi, history_length=planes // 2, max_terminal_steps=longest
        )
        env = jaxrl_envs.make(rules, max_steps=longest)
        self._member, self._parameters = jax.device_put(
            (member._replace(env=env).as_arrays(), parameters)
        )

    def choose(self, game: Game, colour: str, game_number: int = 0) -> tuple[Move, float]:
        """The move, and the value that it expects, from −1 for a loss to 1."""
        state = self.state_of(game, colour)
        turn = np.array([game_number, len(game.moves)], np.uint32)
        found = jax.device_get(_plan(self._member, self._parameters, state, turn))
        # pgx lets a position be repeated, as a loss. A referee would not.
        ranking = [found.action, *np.lexsort((-found.weights, -found.visits))]
        moves = (Move(colour, point_of(int(action), self._size)) for action in ranking)
        return next(filter(game.is_safe, moves)), float(found.value)

    def state_of(self, game: Game, colour: str) -> Any:
        """The environment's state, with as much of the history as its rules can replay."""
        count, room = len(game.moves), _LONGEST_REPLAY * self._size**2
        for start in (0, *range(max(count - _MOVES_REMEMBERED, 1), count + 1)):
            actions = list(self._actions(game, start, colour))
            if len(actions) <= room:
                padded = np.pad(np.array(actions, np.int32), (0, room - len(actions)))
                state, has_ended = _replay(self._member.env, padded, len(actions))
                if not has_ended:
                    return state
        raise AssertionError("Stones that all have liberties can be placed in any order.")

    def _actions(self, game: Game, start: int, colour: str) -> Iterator[int]:
        """Those that set up an earlier board and play on, with passes only where turns need one."""
        stones = [Move(*each) for each in game.boards[start].list_occupied_points()]
        due = BLACK
        for move in (*stones, *(move for move in game.moves[start:] if move.point)):
            if move.colour != due:
                yield action_of(None, self._size)
            yield action_of(move.point, self._size)
            due = OTHER[move.colour]
        if colour != due:
            yield action_of(None, self._size)


@jax.jit
def _replay(env: Env, actions: jax.Array, count: jax.Array) -> tuple[Any, jax.Array]:
    """An illegal move ends the game too."""
    key = jaxrl_envs.key(0)

    def play(index: jax.Array, so_far: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        step = env.step(key, so_far[0], actions[index])
        return step.state, so_far[1] | step.done

    return jax.lax.fori_loop(0, count, play, (env.reset(key), jnp.bool_(False)))


@jax.jit
def _plan(member: Member, parameters: Any, state: Any, turn: jax.Array) -> Plan:
    assert isinstance(member.agent, Searches)
    key, states = member.key(Stream.TESTING, *turn), jax.tree.map(lambda x: x[None], state)
    return jax.tree.map(lambda x: x[0], member.agent.plan(key, parameters, member.env, states))
