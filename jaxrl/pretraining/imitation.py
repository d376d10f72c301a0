"""AlphaGo's start (Silver et al. 2016): predict the moves and the winners of recorded games."""

import os
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import pydantic

from jaxrl.agents.agent import Clock
from jaxrl.agents.alphazero import AlphaZero
from jaxrl.learning import loops, optimizer, schedules
from jaxrl.learning.episodes import Episodes
from jaxrl.learning.loops import Metrics
from jaxrl.learning.packing import Packed
from jaxrl.networks.two_headed import PolicyValueNet
from jaxrl.pretraining import records
from jaxrl.pretraining.records import NO_MOVE, Games, side_of
from jaxrl.replay.positions import Positions
from jaxrl.search.planning import legal_each
from jaxrl_envs import Batch, Env, UsageError, fixed, numbering
from jaxrl_envs.batch import reset_each, step_each
from jaxrl_envs.wrappers import select


class Replaying(NamedTuple):
    game: jax.Array  # [num_envs] which one each copy of the environment follows
    turn: jax.Array  # [num_envs] the moves made in it


class Student(NamedTuple):
    net: PolicyValueNet
    optimizer_state: Any
    replay: Positions
    replaying: Replaying


def _unused(name: str) -> Any:
    """A setting that only self-play has."""
    return pydantic.Field(default=AlphaZero.model_fields[name].default, exclude=True)


def _data() -> Any:
    """An input of the compiled program, which is no setting."""
    return pydantic.Field(default=None, exclude=True, json_schema_extra={"traced": True})


class Imitation(AlphaZero):
    """Pretraining: learn AlphaZero's network from recorded games.

    A step is one recorded move. Games are replayed into the buffer as self-play would fill it, so
    only their moves need to fit in memory, and not their observations.
    """

    games: str = fixed("", "A file or folder of recorded games: SGF, or lists of moves.")
    held_out: float = fixed(0.05, "The share of the games kept to test on.", ge=0, lt=1)
    komi_margin: float = fixed(2.0, "SGF with a komi further from the game's is skipped.", ge=0)

    lessons: Any = _data()
    tests: Any = _data()

    gamma: float = _unused("gamma")
    simulations: int = _unused("simulations")
    prior_temperature: float = _unused("prior_temperature")
    td_lambda: float = _unused("td_lambda")
    temperature_moves: int = _unused("temperature_moves")
    random_opening: int = _unused("random_opening")
    random_move_chance: float = _unused("random_move_chance")
    random_move_greed: float = _unused("random_move_greed")

    @pydantic.field_validator("games", mode="before")
    @classmethod
    def _from_anywhere(cls, value: Any) -> Any:
        return (
            str(Path(value).expanduser())
            if value and isinstance(value, os.PathLike | str)
            else value
        )

    def init(self, key: jax.Array) -> Any:
        fresh, zeros = super().init(key), jnp.zeros(self.num_envs, jnp.int32)
        return Student(fresh.net, fresh.optimizer_state, fresh.replay, Replaying(zeros, zeros))

    def step(
        self, key: jax.Array, state: Any, envs: Batch, clock: Clock
    ) -> tuple[Any, Batch, Metrics]:
        env, (replay_key, learn_key) = envs.env, jax.random.split(key)
        (states, replaying), rollout = jax.lax.scan(
            lambda games, key: self.recorded_move(key, env, *games),
            (envs.state.env_state, state.replaying),
            jax.random.split(replay_key, self.rollout_steps),
        )
        replay = state.replay.add(rollout, clock.iteration, 0)  # every target is final
        net = self.model.track(state.net, rollout.observation, clock.mean)
        stored = jnp.minimum(clock.iteration + 1, self.rollouts_kept) * self.rollout_steps
        rate = schedules.learning_rate(self.optimizing, clock.progress)

        def update(learner: tuple[Packed, Any], key: jax.Array) -> tuple[Any, Metrics]:
            (params, moments), batch = learner, self.draw_batch(key, replay, stored)
            gradient, metrics = jax.grad(self.loss, has_aux=True)(params.unpack(), net, env, *batch)
            gradient = clock.mean(params.like(gradient))
            params, moments, norm = optimizer.step(self.optimizing, rate, params, moments, gradient)
            return (params, moments), metrics | {"grad_norm": norm}

        (params, moments), metrics = loops.repeat(
            update,
            (optimizer.pack(self.optimizing, net.params), state.optimizer_state),
            jax.random.split(learn_key, self.sampling.updates),
        )
        state = Student(net._replace(params=params.unpack()), moments, replay, replaying)
        envs = envs._replace(state=envs.state._replace(env_state=states))
        return state, envs, metrics | {"learning_rate": rate}

    def recorded_move(
        self, key: jax.Array, env: Env, states: Any, replaying: Replaying
    ) -> tuple[tuple[Any, Replaying], Positions]:
        """Play one move of each game. A copy that has none under way draws the next."""
        (draw_key, step_key, reset_key), (game, turn) = jax.random.split(key, 3), replaying
        moves, results = map(jnp.asarray, self.lessons)
        drawn = jax.random.randint(draw_key, game.shape, 0, len(results), jnp.int32)
        game = jnp.where(turn == 0, drawn, game)
        action, outcome = jnp.int32(moves[game, turn]), results[game] * side_of(env, states)
        weights = jax.nn.one_hot(action, self.num_actions, dtype=jnp.float32)
        seen = jax.vmap(env.observe)(states)
        position = Positions(seen, weights, outcome, outcome, jnp.zeros_like(outcome))

        step = step_each(step_key, env, states, numbering.value_of(self.action_space, action))
        is_over = moves[game, turn + 1] == NO_MOVE  # perhaps by resignation
        states = jax.vmap(select)(is_over, reset_each(reset_key, env, len(game)), step.state)
        return (states, Replaying(game, jnp.where(is_over, 0, turn + 1))), position

    def play_episodes(
        self, key: jax.Array, policy: PolicyValueNet, env: Env, episodes: int
    ) -> Episodes:
        match_key, test_key = jax.random.split(key)
        played = super().play_episodes(match_key, policy, env, episodes)
        if self.tests is None:
            return played
        drawn = jax.random.randint(test_key, (episodes,), 0, len(self.tests.results), jnp.int32)
        tests = Games(*(jnp.asarray(x)[drawn] for x in self.tests))
        return played._replace(measures={**played.measures, **self.marks(key, policy, env, tests)})

    def marks(self, key: jax.Array, net: PolicyValueNet, env: Env, games: Games) -> Metrics:
        """For each game, how well the bare network foresees its moves and its result."""

        def mark(states: Any, action: jax.Array) -> tuple[Any, jax.Array]:
            logits, head = self.model.apply(net, jax.vmap(env.observe)(states))
            guess = jnp.argmax(jnp.where(legal_each(env, states), logits, -jnp.inf), axis=1)
            error = self.value(env, head) - games.results * side_of(env, states)
            played = numbering.value_of(self.action_space, jnp.maximum(action, 0))
            marks = jnp.where(action == NO_MOVE, 0, jnp.stack([guess == action, error**2]))
            return step_each(key, env, states, played).state, marks

        start = reset_each(key, env, len(games.results))
        _, marks = jax.lax.scan(mark, start, jnp.int32(games.moves.T))
        right, wrong = marks.sum(axis=0) / jnp.float32(games.moves != NO_MOVE).sum(axis=1)
        return {"held_out_accuracy": right, "held_out_value_loss": wrong}

    def for_env(self, env: Env) -> Self:
        agent = super().for_env(env)
        agent.check(env)
        lessons, tests = self._records(env).split(self.held_out)
        return agent.replace(lessons=lessons, tests=tests)

    def check(self, env: Env) -> None:
        name = type(env.unwrapped).__name__
        if not env.competitive:
            raise UsageError(f"imitation learns games between opponents, and {name} is none.")
        super().check(env)
        if env.has_chance:
            raise UsageError(f"{name} has chance, which a list of moves does not record.")
        if not self.games:
            raise UsageError("imitation needs recorded games. Add games=FILE or games=FOLDER.")

    def keep_games(self, env: Env, path: Path) -> str:
        (found := self._records(env)).write(path)
        about, held = found.about, 0 if self.tests is None else len(self.tests.results)
        read = f"Read {about.games:,} games with {about.moves:,} moves, and held {held:,} out."
        return read + about.causes()

    def _records(self, env: Env) -> records.Records:
        return records.read(Path(self.games), env, self.komi_margin)
