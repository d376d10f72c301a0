"""AlphaZero (Silver et al. 2018): play by search, and teach the network what the search found."""

from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import pydantic

from jaxrl.agents.agent import Agent, Clock
from jaxrl.learning import exploration, loops, losses, optimizer, schedules
from jaxrl.learning.episodes import Episodes, play_match
from jaxrl.learning.loops import Metrics
from jaxrl.learning.packing import Packed
from jaxrl.networks.two_headed import PolicyValueNet, TwoHeaded, TwoHeadedSettings, is_a_grid
from jaxrl.replay.buffer import MAX_CAPACITY, UpdateSettings
from jaxrl.replay.positions import Positions
from jaxrl.replay.table import take
from jaxrl.search import PUCT, Gumbel, Plan, Rule, opponents, plan
from jaxrl.search.planning import MAX_SIMULATIONS, legal_each, require_searchable, side
from jaxrl.search.rules import GumbelSettings, PUCTSettings
from jaxrl_envs import Batch, Board, Env, UsageError, count, fixed, group, number, numbering


class SelfPlay(NamedTuple):
    net: PolicyValueNet
    optimizer_state: Any
    replay: Positions
    moves: jax.Array  # [num_envs] made in each game under way


class AlphaZero(Agent):
    """Self-play guided by tree search, for games and for tasks with discrete actions."""

    gamma: float = number(1.0, "Discount.", ge=0, le=1)
    search: Literal["gumbel", "puct"] = fixed("gumbel", "Gumbel needs fewer simulations.")
    simulations: int = count(32, "Simulations for each move of training.", le=MAX_SIMULATIONS)
    prior_temperature: float = number(
        1.0, "Divides the logits in training's searches. Above 1, equal moves stay in play.", gt=0
    )
    eval_simulations: int = count(
        32, "The same for evaluation; 0 is the bare network.", ge=0, le=MAX_SIMULATIONS
    )
    opponent: str = fixed("random", "In a game, evaluation plays random or mcts:SIMULATIONS.")
    gumbel: GumbelSettings = group()
    puct: PUCTSettings = group()

    architecture: TwoHeadedSettings = group()
    value_scale: float = number(
        1.0, "The size of the largest returns; in a game, their limit.", gt=0
    )
    optimizing: optimizer.OptimizerSettings = group()
    sampling: UpdateSettings = group()
    replay_capacity: int = count(
        100_000, "Positions kept, rounded up to whole iterations.", le=MAX_CAPACITY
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

    board: Board | None = pydantic.Field(default=None, exclude=True)

    sharded_settings: ClassVar[tuple[str, ...]] = ("num_envs", "batch_size")
    sharded_capacities: ClassVar[tuple[str, ...]] = ("replay_capacity",)
    loops_on_data: ClassVar[bool] = True

    @pydantic.field_validator("opponent")
    @classmethod
    def _is_known(cls, name: str) -> str:
        opponents.simulations_of(name)
        return name.lower()

    def init(self, key: jax.Array) -> SelfPlay:
        net = self.model.init(key, self.board)
        steps = self.rollouts_kept * self.rollout_steps
        return SelfPlay(
            net,
            optimizer.init(self.optimizing, optimizer.pack(self.optimizing, net.params)),
            Positions.empty(steps, self.num_envs, self.observation_space, self.num_actions),
            jnp.zeros(self.num_envs, jnp.int32),
        )

    def step(
        self, key: jax.Array, state: SelfPlay, envs: Batch, clock: Clock
    ) -> tuple[SelfPlay, Batch, Metrics]:
        play_key, learn_key = jax.random.split(key)
        net = state.net
        (envs, moves), rollout = jax.lax.scan(
            lambda games, key: self.move(key, net, *games),
            (envs, state.moves),
            jax.random.split(play_key, self.rollout_steps),
        )
        replay = state.replay.add(rollout, clock.iteration, envs.env.max_steps)
        net = self.model.track(net, rollout.observation, clock.mean)

        stored = (jnp.minimum(clock.iteration, self.rollouts_kept - 1) + 1) * self.rollout_steps
        rate = schedules.learning_rate(self.optimizing, clock.progress)

        def update(learner: tuple[Packed, Any], key: jax.Array) -> tuple[Any, Metrics]:
            params, moments = learner
            gradient, metrics = jax.grad(self.loss, has_aux=True)(
                params.unpack(), net, envs.env, *self.draw_batch(key, replay, stored)
            )
            gradient = clock.mean(params.like(gradient))
            params, moments, norm = optimizer.step(self.optimizing, rate, params, moments, gradient)
            return (params, moments), metrics | {"grad_norm": norm}

        start = optimizer.pack(self.optimizing, net.params), state.optimizer_state
        keys = jax.random.split(learn_key, self.sampling.updates)
        (params, moments), metrics = loops.repeat(update, start, keys)
        state = SelfPlay(net._replace(params=params.unpack()), moments, replay, moves)
        return state, envs, metrics | {"learning_rate": rate}

    def move(
        self, key: jax.Array, net: PolicyValueNet, envs: Batch, moves: jax.Array
    ) -> tuple[tuple[Batch, jax.Array], Positions]:
        """Search, and play one move in every game."""
        search_key, chance_key, random_key, step_key = jax.random.split(key, 4)
        env, before, rule = envs.env, envs.state.env_state, self.rule
        if self.search == "puct":
            rule = rule.replace(
                temperature=self.puct.temperature * (moves < self.temperature_moves)
            )
        found = self.plan(search_key, net, env, before, rule)

        in_opening = 1 - moves / jnp.maximum(self.random_opening, 1)
        chance = jnp.maximum(self.random_move_chance, in_opening * (self.random_opening > 0))
        at_random = jax.random.uniform(chance_key, moves.shape, jnp.float32) < chance
        liking = self.random_move_greed * found.action_values / self.value_scale
        drawn = jax.random.categorical(
            random_key, jnp.where(legal_each(env, before), liking, -jnp.inf)
        )
        best = numbering.number_of(self.action_space, found.action)
        action = jnp.where(at_random, jnp.int32(drawn), best)
        envs, step = envs.step(step_key, numbering.value_of(self.action_space, action))
        ended = step.terminated | step.truncated

        # How the game goes on after a random move says nothing of the position before it.
        trust = jnp.where(at_random & (action != best), 0, self.td_lambda)
        expected = jnp.take_along_axis(found.action_values, action[:, None], axis=1)[:, 0]
        expected = jnp.where(step.terminated, step.reward, expected)
        searched = (1 - trust) * found.value
        position = Positions(
            step.observation,
            found.weights,
            target=searched + trust * expected,
            own_part=searched + trust * jnp.where(ended, expected, step.reward),
            carry=jnp.where(ended, 0, trust * self.gamma * side(env, before, envs.state.env_state)),
        )
        return (envs, jnp.where(ended, 0, moves + 1)), position

    def draw_batch(
        self, key: jax.Array, replay: Positions, stored: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        (sample_key, turn_key), size = jax.random.split(key), self.sampling.batch_size
        observations, weights, targets = replay.sample(sample_key, stored, size)
        if self.augment and self.board:
            cells, actions = (jnp.asarray(x, jnp.int32) for x in self.board.symmetries())
            turn = jax.random.randint(turn_key, (size,), 0, len(cells), jnp.int32)
            by_cell = observations.reshape(size, cells.shape[1], -1)
            observations = jax.vmap(take)(by_cell, cells[turn]).reshape(observations.shape)
            weights = jax.vmap(take)(weights, actions[turn])
        return observations, weights, targets

    def loss(
        self,
        params: Any,
        net: PolicyValueNet,
        env: Env,
        observations: Any,
        weights: jax.Array,
        targets: jax.Array,
    ) -> tuple[jax.Array, Metrics]:
        logits, head = self.model.apply(net._replace(params=params), observations)
        logits = self.model.without_taken_cells(net, observations, logits)
        each = losses.search_losses(
            logits, weights, self.value(env, head), targets, self.value_scale
        )
        policy_loss, value_loss = map(losses.batch_mean, each)
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss}
        return policy_loss + self.value_weight * value_loss, metrics

    # Playing

    def plan(
        self, key: jax.Array, net: PolicyValueNet, env: Env, states: Any, rule: Rule | None = None
    ) -> Plan:
        """Search as in evaluation, or with an exploring `rule` as in training."""

        simulations, softening = self.simulations, self.prior_temperature
        if rule is None:
            rule, simulations, softening = self.rule.greedy(), self.eval_simulations, 1

        def evaluate(key: jax.Array, states: Any) -> tuple[jax.Array, jax.Array]:
            logits, head = self.model.apply(net, jax.vmap(env.observe)(states))
            return logits / softening, self.value(env, head)

        options: dict[str, Any] = {"gamma": self.gamma, "value_scale": self.value_scale}
        return plan(key, env, states, evaluate, rule, simulations, divisible=True, **options)

    def choose_actions(
        self, key: jax.Array, policy: PolicyValueNet, env: Env, states: Any
    ) -> jax.Array:
        return self.plan(key, policy, env, states).action

    def play_episodes(
        self, key: jax.Array, policy: PolicyValueNet, env: Env, episodes: int
    ) -> Episodes:
        if not env.competitive:
            return super().play_episodes(key, policy, env, episodes)
        other = opponents.opponent(self.opponent, env)
        opening = opponents.usual_opening(env)
        return play_match(key, env, self.as_player(policy, env), other, episodes, opening)

    def value(self, env: Env, head: jax.Array) -> jax.Array:
        return self.value_scale * (jnp.tanh(head) if env.competitive else head)

    def action_preferences(self, policy: PolicyValueNet, observations: Any) -> jax.Array:
        logits, _ = self.model.apply(policy, observations)
        return self.model.without_taken_cells(policy, observations, logits)

    def act(self, policy: PolicyValueNet, observations: Any) -> jax.Array:
        best = exploration.greedy(self.action_preferences(policy, observations))
        return numbering.value_of(self.action_space, best)

    def policy(self, state: SelfPlay) -> PolicyValueNet:
        return state.net

    def with_policy(self, state: SelfPlay, policy: PolicyValueNet) -> SelfPlay:
        return state._replace(net=policy)

    # Its parts and sizes

    @property
    def model(self) -> TwoHeaded:
        return TwoHeaded(self.architecture, self.observation_space, self.num_actions)

    @property
    def rule(self) -> Rule:
        if self.search == "gumbel":
            return Gumbel.model_construct(**self.gumbel.values())
        return PUCT.model_construct(**self.puct.values())

    @property
    def rollouts_kept(self) -> int:
        return -(-self.replay_capacity // self.steps_per_iteration)

    @property
    def updates_per_iteration(self) -> int:
        return self.sampling.updates

    def for_env(self, env: Env) -> Self:
        return super().for_env(env).replace(board=env.board)

    def check(self, env: Env) -> None:
        name = type(env.unwrapped).__name__
        self.require_discrete_actions(env)
        if env.competitive and env.num_players != 2:
            raise UsageError(f"A game must have two players, but {name} has {env.num_players}.")
        if env.own_rewards and env.num_players > 1:
            raise UsageError(f"The players of {name} have separate rewards, which a search lacks.")
        if self.architecture.network == "resnet" and not is_a_grid(env.observation_space):
            raise UsageError("network = resnet needs observations of rows × columns × planes.")
        require_searchable(env)
        env.check_discount(self.gamma)
