"""Parallelised Q-networks (Gallici et al. 2024): Q(λ) with no replay and no target network.

Many environments stand in for the first, and LayerNorm for the second.
"""

import functools
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import pydantic

from jaxrl.agents.agent import Agent, Clock
from jaxrl.learning import epochs, exploration, losses, optimizer, returns, rollouts, schedules
from jaxrl.learning.epochs import Learner
from jaxrl.learning.loops import Metrics
from jaxrl.learning.trunk import Trunk, TrunkParams, TrunkSettings
from jaxrl.networks.custom import checked_parameters
from jaxrl.networks.inputs import Normaliser
from jaxrl_envs import Batch, Env, count, group, number, numbering
from jaxrl_envs.history import History, history


class QNetwork(NamedTuple):
    trunk: TrunkParams
    head: Any


class QPolicy(NamedTuple):
    network: QNetwork
    normaliser: Normaliser | None


class State(NamedTuple):
    learner: Learner
    normaliser: Normaliser | None
    memory: jax.Array | None  # [num_envs, recurrent]


class ExplorationSettings(exploration.EpsilonSettings):
    """Without replay, a rare success is soon forgotten, so it explores for longer than DQN."""

    epsilon_end: float = number(0.1, "Chance of a random action at the end.", ge=0, le=1)
    epsilon_fraction: float = number(
        0.7, "The share of schedule_steps over which ε falls, linearly.", ge=0, le=1
    )


class PQN(Agent):
    """Q(λ) on many environments, for discrete actions; it can have a memory."""

    num_envs: int = count(128, "Environments stepped together.")
    rollout_steps: int = count(32, "Vector steps in an iteration.")
    exploring: ExplorationSettings = group()
    optimizing: optimizer.OptimizerSettings = group()
    passes: epochs.EpochSettings = group()
    architecture: TrunkSettings = group()

    td_lambda: float = number(0.95, "λ: 0 bootstraps at once, 1 at the rollout's end.", ge=0, le=1)

    history: History = pydantic.Field(default=History(), exclude=True)

    takes_legal_actions: ClassVar[bool] = True

    def init(self, key: jax.Array) -> State:
        trunk_key, head_key = jax.random.split(key)
        trunk, example = self.trunk.init(trunk_key)
        head = checked_parameters(self.head, self.num_actions, head_key, example)
        return State(
            Learner.of(self.optimizing, QNetwork(trunk, head)),
            self.trunk.extractor.init_normaliser(),
            self.trunk.blank_memory(self.num_envs),
        )

    def step(
        self, key: jax.Array, state: State, envs: Batch, clock: Clock
    ) -> tuple[State, Batch, Metrics]:
        act_key, learn_key = jax.random.split(key)
        policy, epsilon = self.policy(state), exploration.epsilon(self.exploring, clock.progress)

        def behave(key: jax.Array, memory: Any, observations: Any, legal: Any = None) -> Any:
            percepts, memory = self.perceive(policy, memory, observations)
            values = self.action_values(policy, percepts)
            chosen = exploration.epsilon_greedy(key, values, epsilon, legal)
            best = returns.next_value(values, legal=legal)
            return numbering.value_of(self.action_space, chosen), memory, (best, memory)

        def best_value(outcome: tuple[Any, ...]) -> jax.Array:
            percepts, _ = self.perceive(policy, *outcome[:2])
            return returns.next_value(self.action_values(policy, percepts), legal=outcome[2])

        envs, rollout, memory, (best, memories) = self.collect(act_key, envs, behave, state.memory)
        outcomes = memories, rollout.next_observation, rollout.next_legal
        gap = self.history.truncation_gap
        following = rollouts.next_values(best, rollout.truncated, gap, best_value, outcomes)
        targets = rollouts.lambda_returns(rollout, following, self.gamma, self.td_lambda)

        normaliser = self.trunk.extractor.track(state.normaliser, rollout.observation, clock.mean)
        labels = numbering.number_of(self.action_space, rollout.action), targets
        learner, metrics = epochs.learn(
            learn_key,
            self.passes,
            self.optimizing,
            schedules.learning_rate(self.optimizing, clock.progress),
            functools.partial(self.trunk.gradient, self.loss),
            state.learner,
            self.trunk.samples(normaliser, state.memory, rollout, labels),
            clock.mean,
        )
        return State(learner, normaliser, memory), envs, metrics | {"epsilon": epsilon}

    def loss(
        self, network: QNetwork, features: Any, labels: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, Metrics]:
        actions, targets = labels
        taken = returns.of_actions(self.q_values(network, features), actions)
        loss = losses.td_loss(taken, targets).mean()
        return loss, {"loss": loss, "q_mean": taken.mean()}

    def q_values(self, network: QNetwork, features: Any) -> jax.Array:
        return jnp.asarray(self.head.apply({"params": network.head}, features), jnp.float32)

    # The policy

    def perceive(self, policy: QPolicy, memory: Any, observations: Any) -> tuple[Any, Any]:
        return self.trunk.perceive(policy.network.trunk, policy.normaliser, memory, observations)

    def action_values(self, policy: QPolicy, observations: Any) -> jax.Array:
        head = functools.partial(self.q_values, policy.network)
        return self.trunk.read(head, policy.network.trunk, policy.normaliser, observations)

    def act(self, policy: QPolicy, observations: Any) -> jax.Array:
        best = exploration.greedy(self.action_values(policy, observations))
        return numbering.value_of(self.action_space, best)

    def policy(self, state: State) -> QPolicy:
        return QPolicy(state.learner.params.unpack(), state.normaliser)

    def with_policy(self, state: State, policy: QPolicy) -> State:
        return State(Learner.of(self.optimizing, policy.network), policy.normaliser, state.memory)

    def break_off(self, state: State, iteration: jax.Array) -> State:
        return state._replace(memory=self.trunk.blank_memory(self.num_envs))

    # Its parts and sizes

    @property
    def trunk(self) -> Trunk:
        return Trunk(self.architecture, self.observation_space)

    @property
    def head(self) -> nn.Module:
        return self.trunk.head(self.num_actions)

    @property
    def memory_size(self) -> int:
        return self.architecture.recurrent

    @property
    def updates_per_iteration(self) -> int:
        return self.passes.epochs * self.passes.minibatches

    def for_env(self, env: Env) -> Self:
        return super().for_env(env).replace(history=history(env, with_gap=True))

    def check(self, env: Env) -> None:
        self.require_discrete_actions(env)
        super().check(env)
        self.require_one_return(env)
        self.trunk.extractor.check(self.history)

    def shard(self, shards: int) -> Self:
        epochs.require_equal_minibatches(each := super().shard(shards))
        return each
