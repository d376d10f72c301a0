"""AlphaZero (Silver et al. 2018): play by search, and teach the network what the search found."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.agent import Clock, Metrics
from jaxrl.agents.replaying import ReplayAgent
from jaxrl.agents.searching import Guide, SearchAgent
from jaxrl.networks.inputs import Normaliser, can_normalise
from jaxrl.replay.positions import Positions
from jaxrl.replay.steps import take
from jaxrl.search.planning import legal_each, side
from jaxrl_envs import Batch, Env, count, fixed, number


class SelfPlay(NamedTuple):
    guide: Guide
    optimizer_state: Any
    replay: Positions
    moves: jax.Array  # [num_envs] made in each game under way


class AlphaZero(SearchAgent, ReplayAgent):
    """Self-play guided by tree search, for games and deterministic tasks."""

    replay_capacity: int = count(
        100_000, "Positions kept, rounded up to whole iterations.", le=2**30
    )
    value_weight: float = number(1.0, "The value loss's weight beside the policy's.", ge=0)
    td_lambda: float = number(
        1.0, "1 learns each game's outcome; less mixes in the searches' values.", ge=0, le=1
    )
    augment: bool = fixed(
        True, "Learn from positions turned and flipped by the board's symmetries."
    )
    temperature_moves: int = number(30, "PUCT: later moves of a game are greedy.", ge=0)
    random_opening: int = number(
        0, "Moves over which the chance of a random one falls from 1.", ge=0
    )
    random_move_chance: float = number(0.0, "The least that this chance becomes.", ge=0, le=1)
    random_move_greed: float = number(
        0.0, "Random moves are drawn by exp(greed × their value); 0 is uniform.", ge=0
    )

    def init(self, key: jax.Array) -> SelfPlay:
        space = self.observation_space
        normalised = self.normalize_observations and can_normalise(space) and not self._sees_a_grid
        guide = self.init_guide(key, Normaliser.init(space.shape) if normalised else None)
        steps = self.rollouts_kept * self.rollout_steps
        return SelfPlay(
            guide,
            self.init_optimizer(guide.params),
            Positions.empty(steps, self.num_envs, space, self.num_actions),
            jnp.zeros(self.num_envs, jnp.int32),
        )

    def step(
        self, key: jax.Array, state: SelfPlay, envs: Batch, clock: Clock
    ) -> tuple[SelfPlay, Batch, Metrics]:
        play_key, learn_key = jax.random.split(key)
        guide = state.guide
        (envs, moves), rollout = jax.lax.scan(
            lambda games, key: self.move(key, guide, *games),
            (envs, state.moves),
            jax.random.split(play_key, self.rollout_steps),
        )
        replay = state.replay.add(rollout, clock.iteration, envs.env.max_steps)
        if guide.normaliser is not None:
            guide = guide._replace(
                normaliser=guide.normaliser.update(rollout.observation, clock.mean)
            )

        stored = (jnp.minimum(clock.iteration, self.rollouts_kept - 1) + 1) * self.rollout_steps

        def update(learner: tuple[Guide, Any], key: jax.Array) -> tuple[tuple[Guide, Any], Metrics]:
            guide, optimizer_state = learner
            batch = self.draw_batch(key, replay, stored)
            gradients, metrics = jax.grad(self.loss, has_aux=True)(
                guide.params, guide, envs.env, *batch
            )
            params, optimizer_state, norm = self.descend(
                guide.params, optimizer_state, gradients, clock
            )
            return (guide._replace(params=params), optimizer_state), metrics | {"grad_norm": norm}

        learner, metrics = jax.lax.scan(
            update, (guide, state.optimizer_state), jax.random.split(learn_key, self.updates)
        )
        metrics = jax.tree.map(jnp.mean, metrics)
        metrics["learning_rate"] = self.current_learning_rate(clock)
        return SelfPlay(*learner, replay, moves), envs, metrics

    def move(
        self, key: jax.Array, guide: Guide, envs: Batch, moves: jax.Array
    ) -> tuple[tuple[Batch, jax.Array], Positions]:
        """Search, and play one move in every game."""
        search_key, chance_key, random_key, step_key = jax.random.split(key, 4)
        env, before, rule = envs.env, envs.slots.state, self.rule
        if self.search == "puct":
            rule = rule.replace(temperature=self.temperature * (moves < self.temperature_moves))
        found = self.plan(search_key, guide, env, before, rule)

        in_opening = 1 - moves / jnp.maximum(self.random_opening, 1)
        chance = jnp.maximum(self.random_move_chance, in_opening * (self.random_opening > 0))
        at_random = jax.random.uniform(chance_key, moves.shape, jnp.float32) < chance
        liking = self.random_move_greed * found.action_values / self.value_scale
        drawn = jax.random.categorical(
            random_key, jnp.where(legal_each(env, before), liking, -jnp.inf)
        )
        action = jnp.where(at_random, jnp.int32(drawn), found.action)
        envs, step = envs.step(step_key, action)
        ended = step.terminated | step.truncated

        # How the game goes on after a random move says nothing of the position before it.
        trust = jnp.where(at_random & (action != found.action), 0, self.td_lambda)
        expected = jnp.take_along_axis(found.action_values, action[:, None], axis=1)[:, 0]
        expected = jnp.where(step.terminated, step.reward, expected)
        searched = (1 - trust) * found.value
        position = Positions(
            step.observation,
            found.weights,
            target=searched + trust * expected,
            own_part=searched + trust * jnp.where(ended, expected, step.reward),
            carry=jnp.where(ended, 0, trust * self.gamma * side(env, before, envs.slots.state)),
        )
        return (envs, jnp.where(ended, 0, moves + 1)), position

    def draw_batch(
        self, key: jax.Array, replay: Positions, stored: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        sample_key, turn_key = jax.random.split(key)
        observations, weights, targets = replay.sample(sample_key, stored, self.batch_size)
        if self.augment and self.board:
            cells, actions = (jnp.asarray(x, jnp.int32) for x in self.board.symmetries())
            turn = jax.random.randint(turn_key, (self.batch_size,), 0, len(cells), jnp.int32)
            by_cell = observations.reshape(self.batch_size, cells.shape[1], -1)
            observations = jax.vmap(take)(by_cell, cells[turn]).reshape(observations.shape)
            weights = jax.vmap(take)(weights, actions[turn])
        return observations, weights, targets

    def loss(
        self,
        params: Any,
        guide: Guide,
        env: Env,
        observations: jax.Array,
        weights: jax.Array,
        targets: jax.Array,
    ) -> tuple[jax.Array, Metrics]:
        logits, head = self.outputs(guide._replace(params=params), observations)
        logits = self.without_taken_cells(guide, observations, logits)
        policy_loss = optax.softmax_cross_entropy(logits, weights).mean()
        value_loss = jnp.square((self.value(env, head) - targets) / self.value_scale).mean()
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss}
        return policy_loss + self.value_weight * value_loss, metrics

    def policy(self, state: SelfPlay) -> Guide:
        return state.guide

    def with_policy(self, state: SelfPlay, policy: Guide) -> SelfPlay:
        return state._replace(guide=policy)
