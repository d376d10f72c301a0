"""Deep Q-learning (Mnih et al. 2015), with its usual extensions as settings."""

import functools
from typing import Any, ClassVar, Literal, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
import pydantic

from jaxrl.agents.agent import Agent, Clock
from jaxrl.kernels import fused, support
from jaxrl.learning import (
    categorical,
    exploration,
    losses,
    optimizer,
    returns,
    schedules,
    tiles,
    updates,
)
from jaxrl.learning.loops import Metrics
from jaxrl.learning.packing import Packed
from jaxrl.learning.updates import Cycle, Update
from jaxrl.networks.custom import checked_parameters
from jaxrl.networks.dictionaries import Extractor, extractor_for
from jaxrl.networks.extractor import NetworkSettings, product_type
from jaxrl.networks.inputs import Normaliser
from jaxrl.networks.mlp import MLP
from jaxrl.replay import ReplayBuffer, ReplaySettings, Sample, priorities
from jaxrl.replay.table import Columns
from jaxrl_envs import Batch, Env, fixed, group, number, numbering
from jaxrl_envs.history import History, history


class QNetwork(NamedTuple):
    torso: Any
    head: Any


class QPolicy(NamedTuple):
    params: QNetwork
    normaliser: Normaliser | None


class Learner(NamedTuple):
    params: Packed
    target_params: Packed | None
    optimizer_state: Any
    target_age: jax.Array  # [] updates since the target network last moved


class State(NamedTuple):
    learner: Learner
    normaliser: Normaliser | None
    replay: Columns


class DQN(Agent):
    """Deep Q-learning, for discrete actions."""

    exploring: exploration.EpsilonSettings = group()
    optimizing: optimizer.OptimizerSettings = group()
    sampling: ReplaySettings = group()
    prioritizing: priorities.PrioritySettings = group()
    architecture: NetworkSettings = group()
    distribution: categorical.CategoricalSettings = group()
    fused: bool = support.FUSED

    double: bool = fixed(True, "The online network picks the next action (van Hasselt 2016).")
    dueling: bool = fixed(False, "Outputs are a value and advantages (Wang 2016).")
    loss: Literal["huber", "squared"] = fixed(
        "squared", "The loss on the TD error, without atoms. Huber's discounts rare outcomes."
    )
    huber_delta: float = number(1.0, "The error beyond which the Huber loss is linear.", gt=0)
    target_network: bool = fixed(True, "Without it, the online network gives the targets.")
    target_period: int = number(1, "Gradient steps between moves of the target network.", ge=1)
    tau: float = number(0.1, "How far it moves toward the online one; 1 copies.", gt=0, le=1)

    history: History = pydantic.Field(default=History(), exclude=True)

    sharded_settings: ClassVar[tuple[str, ...]] = ("num_envs", "batch_size")
    sharded_capacities: ClassVar[tuple[str, ...]] = ("replay_capacity",)
    takes_legal_actions: ClassVar[bool] = True

    def init(self, key: jax.Array) -> State:
        torso_key, head_key = jax.random.split(key)
        torso, example = self.extractor.init(torso_key)
        head = checked_parameters(self.head, self.num_outputs, head_key, example)
        learner = self.learner_of(QNetwork(torso, head))
        return State(learner, self.extractor.init_normaliser(), self.buffer.empty())

    def step(
        self, key: jax.Array, state: State, envs: Batch, clock: Clock
    ) -> tuple[State, Batch, Metrics]:
        act_key, sample_key = jax.random.split(key)
        epsilon = exploration.epsilon(self.exploring, clock.progress)

        def behave(key: jax.Array, observations: Any, legal: jax.Array | None = None) -> jax.Array:
            values = self.action_values(self.policy(state), observations)
            chosen = exploration.epsilon_greedy(key, values, epsilon, legal)
            return numbering.value_of(self.action_space, chosen)

        envs, rollout = self.collect(act_key, envs, behave)
        replay, batches = self.buffer.add_and_sample(
            sample_key, state.replay, rollout, clock.iteration, self.gamma
        )
        normaliser = self.extractor.track(state.normaliser, rollout.observation, clock.mean)
        if clock.warming_up:
            return state._replace(normaliser=normaliser, replay=replay), envs, {}

        batches = batches.seen_through(functools.partial(self.extractor.normalise, normaliser))
        batches = batches._replace(action=numbering.number_of(self.action_space, batches.action))
        batches = priorities.annealed(self.prioritizing, batches, clock.progress)
        rate = schedules.learning_rate(self.optimizing, clock.progress)
        learner, metrics = self.learn(rate, clock, state.learner, batches)
        if isinstance(self.buffer, priorities.PrioritizedBuffer):
            replay = self.buffer.reprioritize(replay, batches, metrics.pop("errors"))
        metrics |= {"epsilon": epsilon, "learning_rate": rate}
        return State(learner, normaliser, replay), envs, metrics

    def learn(
        self, rate: jax.Array, clock: Clock, learner: Learner, batches: Sample
    ) -> tuple[Learner, Metrics]:
        """A gradient step on each of `batches`, and the means of their metrics."""
        update = functools.partial(self.update, rate)
        cycle = Cycle((Update(lambda x: (x.params, x.optimizer_state), self.gradient, update),))
        if self.fused:
            return fused.repeat(cycle, learner, batches)
        return updates.repeat(cycle, learner, batches, clock.mean)

    def gradient(self, learner: Learner, batch: Sample) -> tuple[QNetwork, Metrics]:
        """The gradient of the loss, and metrics. For priorities they have each sample's error."""

        def td_loss(params: QNetwork, batch: Sample) -> tuple[jax.Array, tuple[Metrics, Metrics]]:
            taken = returns.of_actions(self.outputs(params, batch.observation), batch.action)
            each, errors = self.losses_and_errors(taken, self.targets(learner, batch))
            weighted = each if batch.weight is None else batch.weight * each
            loss = losses.batch_mean(weighted, batch.has_target)
            means = {"loss": loss, "q_mean": self.values_of(taken).mean()}
            return loss, (means, {} if batch.slot is None else {"errors": errors})

        def gradient_on(batch: Sample) -> tuple[tuple[QNetwork, Metrics], Metrics]:
            gradient, (means, errors) = jax.grad(td_loss, has_aux=True)(online, batch)
            return (gradient, means), errors

        online = learner.params.unpack()
        (gradient, means), errors = tiles.mean_and_each(gradient_on, batch, self.extractor.width)
        return gradient, means | errors

    def losses_and_errors(
        self, taken: jax.Array, targets: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """A distribution's error is its divergence from the target (Hessel et al. 2018)."""
        if self.distribution.atoms:
            each = categorical.cross_entropy(taken, targets, self.atom_values)
            return each, each - jax.scipy.special.entr(targets).sum(axis=-1)
        delta = self.huber_delta if self.loss == "huber" else None
        return losses.td_loss(taken, targets, delta), targets - taken

    def update(
        self, rate: jax.Array, learner: Learner, gradient: Packed, metrics: Metrics
    ) -> tuple[Learner, Metrics]:
        """One gradient step, and the target network's move if it is due."""
        params, moments, norm = optimizer.step(
            self.optimizing, rate, learner.params, learner.optimizer_state, gradient
        )
        age, target = (learner.target_age + 1) % self.target_period, learner.target_params
        target = target and optax.incremental_update(params, target, (age == 0) * self.tau)
        return Learner(params, target, moments, age), metrics | {"grad_norm": norm}

    def targets(self, learner: Learner, batch: Sample) -> jax.Array:
        """For each sample a value, or with atoms their probabilities."""

        def next_outputs(params: Packed) -> jax.Array:
            return self.outputs(params.unpack(), batch.next_observation)

        is_double, legal = self.double and self.target_network, batch.next_legal
        chooser = self.values_of(next_outputs(learner.params)) if is_double else None
        outputs = next_outputs(learner.target_params or learner.params)
        if not self.distribution.atoms:
            future = returns.next_value(outputs, chooser, legal)
            return returns.td_target(batch.reward, batch.discount, future)
        best = exploration.greedy(self.values_of(outputs) if chooser is None else chooser, legal)
        discount = batch.discount if legal is None else batch.discount * legal.any(axis=1)
        future = returns.of_actions(outputs, best)
        return categorical.td_target(batch.reward, discount, future, self.atom_values)

    # The network

    def outputs(self, params: QNetwork, normalised: jax.Array) -> jax.Array:
        """[batch, actions] of values, or [batch, actions, atoms] of distributions."""
        features = self.extractor.apply(params.torso, normalised)
        outputs = jnp.asarray(self.head.apply({"params": params.head}, features))
        if atoms := self.distribution.atoms:
            outputs = outputs.reshape(-1, self.num_outputs // atoms, atoms)
        if not self.dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - advantages.mean(axis=1, keepdims=True)

    def values_of(self, outputs: jax.Array) -> jax.Array:
        if self.distribution.atoms:
            return categorical.expected_value(outputs, self.atom_values)
        return outputs

    # The policy

    def action_values(self, policy: QPolicy, observations: Any) -> jax.Array:
        def values(normalised: jax.Array) -> jax.Array:
            return self.values_of(self.outputs(policy.params, normalised))

        normalised = self.extractor.normalise(policy.normaliser, observations)
        return tiles.each(values, normalised, self.extractor.width)

    def act(self, policy: QPolicy, observations: Any) -> jax.Array:
        best = exploration.greedy(self.action_values(policy, observations))
        return numbering.value_of(self.action_space, best)

    def policy(self, state: State) -> QPolicy:
        return QPolicy(state.learner.params.unpack(), state.normaliser)

    def with_policy(self, state: State, policy: QPolicy) -> State:
        return state._replace(learner=self.learner_of(policy.params), normaliser=policy.normaliser)

    def learner_of(self, network: QNetwork) -> Learner:
        params = optimizer.pack(self.optimizing, network)
        target = params if self.target_network else None
        return Learner(params, target, optimizer.init(self.optimizing, params), jnp.int32(0))

    # Its parts and sizes

    @property
    def extractor(self) -> Extractor:
        return extractor_for(self.architecture, self.observation_space)

    @property
    def head(self) -> nn.Module:
        shape, outputs = self.architecture, self.num_outputs
        if callable(shape.network):
            return shape.network(outputs)
        return MLP(shape.hidden, outputs, shape.layer_norm, products=product_type(shape.bfloat16))

    @property
    def num_outputs(self) -> int:
        return (self.num_actions + self.dueling) * (self.distribution.atoms or 1)

    @property
    def atom_values(self) -> jax.Array:
        return categorical.support(self.distribution)

    @property
    def buffer(self) -> ReplayBuffer:
        spaces = self.observation_space, self.action_space
        sizes = self.rollout_steps, self.num_envs
        shape = self.sampling, *spaces, *sizes, self.history, self.legal_actions_vary
        if self.prioritizing.prioritized:
            return priorities.PrioritizedBuffer(*shape, prioritizing=self.prioritizing)
        return ReplayBuffer(*shape)

    @property
    def updates_per_iteration(self) -> int:
        return self.sampling.updates

    @property
    def warmup_iterations(self) -> int:
        return -(-self.sampling.warmup_steps // self.steps_per_iteration)

    @property
    def is_fused(self) -> bool:
        return self.fused

    def for_env(self, env: Env) -> Self:
        return super().for_env(env).replace(history=history(env))

    def check(self, env: Env) -> None:
        self.require_discrete_actions(env)
        super().check(env)
        self.extractor.check(self.history)
