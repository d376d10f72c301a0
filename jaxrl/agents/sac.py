"""Soft actor-critic, with a learned temperature (Haarnoja et al. 2018).

Networks and entropies work with actions from −1 to 1, which are then stretched to the bounds. So
one `target_entropy` suits any bounds.
"""

import functools
import math
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
import pydantic

from jaxrl.agents.agent import Agent, Clock
from jaxrl.kernels import fused, support
from jaxrl.learning import actor_critic, exploration, losses, schedules, squashed, updates
from jaxrl.learning.actor_critic import ActorCritic, Extras, Learner, Networks, State
from jaxrl.learning.categorical import CategoricalSettings
from jaxrl.learning.loops import Metrics
from jaxrl.learning.packing import Packed
from jaxrl.learning.updates import Cycle
from jaxrl.networks.actor_critic import ActorCriticSettings, Heads, require_bounded_actions
from jaxrl.networks.dictionaries import Extractor, extractor_for
from jaxrl.networks.inputs import Normaliser
from jaxrl.replay import ReplayBuffer, ReplaySettings, Sample
from jaxrl_envs import Batch, Box, Env, count, group, number
from jaxrl_envs.history import History, history

Drawn = tuple[Sample, jax.Array, jax.Array]  # with noise for an action before it, and one after


class Temperature(NamedTuple):
    """What a nat of entropy is worth, in reward."""

    log: jax.Array
    optimizer_state: Any


class Policy(NamedTuple):
    """The critics and the temperature are here only so that `init_from` goes on from them."""

    networks: Networks
    normaliser: Normaliser | None
    log_temperature: jax.Array


class SAC(Agent):
    """Soft actor-critic, for continuous actions."""

    num_envs: int = count(128, "Environments stepped together.")
    optimizing: actor_critic.CriticOptimizerSettings = group()
    sampling: ReplaySettings = group()
    architecture: ActorCriticSettings = group()
    distribution: CategoricalSettings = group()
    fused: bool = support.FUSED

    tau: float = number(0.15, "How far the target networks move at each actor step.", gt=0, le=1)
    actor_lr_scale: float = number(0.7, "The actor's learning rate over the critics'.", ge=0)
    critics: int = count(2, "The lowest of their values counts.", le=16)
    policy_delay: int = count(2, "Critic steps for each actor step.")

    temperature: float = number(0.1, "What a nat of entropy is worth at the start.", gt=0)
    temperature_lr_scale: float = number(
        0.3, "Its logarithm's learning rate over the critics'; 0 keeps it fixed.", ge=0
    )
    target_entropy: float = number(
        -0.5,
        "The entropy that it aims for, in nats for each part of an action from −1 to 1. "
        "The paper has −1.",
        lt=math.log(2),  # that of a uniform action
    )
    ou_theta: float = number(
        0.1, "The share of exploration's noise that fades in a step. The paper has 1.", gt=0, le=1
    )

    history: History = pydantic.Field(default=History(), exclude=True)

    sharded_settings: ClassVar[tuple[str, ...]] = ("num_envs", "batch_size")
    sharded_capacities: ClassVar[tuple[str, ...]] = ("replay_capacity",)

    def init(self, key: jax.Array) -> State:
        return State(
            self.learner_of(self.model.init(key, self.critics), jnp.log(self.temperature)),
            self.extractor.init_normaliser(),
            self.buffer.storage.empty(),
            jnp.zeros((self.num_envs, self.heads.action_size), jnp.float32),
        )

    def step(
        self, key: jax.Array, state: State, envs: Batch, clock: Clock
    ) -> tuple[State, Batch, Metrics]:
        act_key, sample_key, noise_key = jax.random.split(key, 3)
        behave = functools.partial(self.explore, state, clock)
        envs, rollout, explorer, _ = self.collect(act_key, envs, behave, state.explorer)
        replay, batches = self.buffer.add_and_sample(
            sample_key, state.replay, rollout, clock.iteration, self.gamma
        )
        normaliser = self.extractor.track(state.normaliser, rollout.observation, clock.mean)
        if clock.warming_up:
            return State(state.learner, normaliser, replay, explorer), envs, {}

        batches = batches.seen_through(functools.partial(self.extractor.normalise, normaliser))
        shape = (2, *batches.reward.shape, self.heads.action_size)
        before, after = jax.random.normal(noise_key, shape, jnp.float32)
        rate = schedules.learning_rate(self.optimizing, clock.progress)
        learner, metrics = self.learn(rate, clock, state.learner, (batches, before, after))
        return State(learner, normaliser, replay, explorer), envs, metrics | {"learning_rate": rate}

    def explore(
        self, state: State, clock: Clock, key: jax.Array, noise: jax.Array, seen: Any
    ) -> tuple[jax.Array, jax.Array, None]:
        """The policy's own actions, and their noise. During warm-up they are uniformly random."""
        if clock.warming_up:
            return self.action_space.sample(key, (len(noise),)), noise, None
        sigma = jnp.sqrt(self.ou_theta * (2 - self.ou_theta))  # the noise's variance tends to 1
        noise = exploration.ornstein_uhlenbeck(key, noise, self.ou_theta, sigma)
        outputs = self.model.actor_outputs(state.learner.online.unpack(), state.normaliser, seen)
        return self.heads.to_bounds(squashed.sample(outputs, noise)[0]), noise, None

    def learn(
        self, rate: jax.Array, clock: Clock, learner: Learner, batches: Drawn
    ) -> tuple[Learner, Metrics]:
        """In cycles: the actor and the temperature, then the critics, and the targets' move."""
        actor = self.model.actor_update(
            functools.partial(self.actor_gradient, clock), self.actor_lr_scale * rate
        )
        critics = self.model.critics_update(
            functools.partial(self.critics_gradient, clock), rate, self.policy_delay
        )

        def with_temperature(learner: Learner, gradient: Packed, extras: Extras) -> Any:
            learner, metrics = actor.apply(learner, gradient, extras)
            moved = self.adjusted(rate, learner.temperature, clock.mean(metrics["entropy"]))
            metrics = metrics | {"temperature": jnp.exp(moved.log)}
            return learner._replace(temperature=moved), metrics

        move_targets = functools.partial(actor_critic.move_targets, self.tau)
        cycle = Cycle((actor._replace(apply=with_temperature), critics), move_targets)
        if self.fused:
            return fused.repeat(cycle, learner, batches)
        return updates.repeat(cycle, learner, batches, clock.mean)

    def actor_gradient(self, clock: Clock, learner: Learner, drawn: Drawn) -> tuple[Any, Extras]:
        (torso, actor, critics), (batch, noise, _) = learner.online.unpack(), drawn
        features = self.extractor.apply(torso, batch.observation)

        def actor_loss(params: Any) -> tuple[jax.Array, Extras]:
            head = actor._replace(params=params)
            outputs, statistics = self.heads.actor(head, features, clock.mean)
            actions, log_density = squashed.sample(outputs, noise)
            judged, _ = self.heads.critics(critics, features, actions, clock.mean)
            # The gradient of `min` is NaN if XLA computes its operand twice, and rounds otherwise.
            lowest = functools.reduce(
                lambda a, b: jnp.where(a <= b, a, b), self.model.values(judged)
            )
            each = jnp.exp(learner.temperature.log) * log_density - lowest
            loss = losses.batch_mean(each, batch.has_target)
            entropy = -log_density.mean() / self.heads.action_size
            return loss, (statistics, {"actor_loss": loss, "entropy": entropy})

        return jax.grad(actor_loss, has_aux=True)(actor.params)

    def adjusted(self, rate: jax.Array, temperature: Temperature, entropy: Any) -> Temperature:
        """A step of Adam, which raises it while the entropy is below its target."""
        adam = optax.adam(self.temperature_lr_scale * rate)
        change, moments = adam.update(entropy - self.target_entropy, temperature.optimizer_state)
        return Temperature(temperature.log + change, moments)

    def critics_gradient(self, clock: Clock, learner: Learner, drawn: Drawn) -> tuple[Any, Extras]:
        batch, _, noise = drawn
        targets = self.targets(clock, learner, batch, noise)
        return self.model.critics_gradient(learner.online, batch, targets, clock.mean)

    def targets(self, clock: Clock, learner: Learner, batch: Sample, noise: jax.Array) -> jax.Array:
        """The online actor's next action, and its entropy, at the target critics' value.

        Of an n-step window, only this last action earns for its entropy.
        """
        assert learner.target is not None
        online, target = learner.online.unpack(), learner.target.unpack()
        seen, features = (
            self.extractor.apply(x.torso, batch.next_observation) for x in (online, target)
        )
        outputs, _ = self.heads.actor(online.actor, seen, clock.mean)
        actions, log_density = squashed.sample(outputs, noise)
        outputs, _ = self.heads.critics(target.critics, features, actions, clock.mean)
        reward = batch.reward - batch.discount * jnp.exp(learner.temperature.log) * log_density
        return self.model.targets(reward, batch.discount, outputs)

    # The policy

    def act(self, policy: Policy, observations: Any) -> jax.Array:
        outputs = self.model.actor_outputs(policy.networks, policy.normaliser, observations)
        return self.heads.to_bounds(squashed.greedy(outputs))

    def policy(self, state: State) -> Policy:
        learner = state.learner
        return Policy(learner.online.unpack(), state.normaliser, learner.temperature.log)

    def with_policy(self, state: State, policy: Policy) -> State:
        """A temperature that is not learned stays as its setting has it."""
        is_learned, own = self.temperature_lr_scale > 0, state.learner.temperature.log
        learner = self.learner_of(
            policy.networks, jnp.where(is_learned, policy.log_temperature, own)
        )
        return state._replace(learner=learner, normaliser=policy.normaliser)

    def learner_of(self, networks: Networks, log_temperature: jax.Array) -> Learner:
        log = jnp.float32(log_temperature)
        temperature = Temperature(log, optax.adam(0.0).init(log))
        return self.model.learner_of(networks, has_target=True)._replace(temperature=temperature)

    # Its parts and sizes

    @property
    def model(self) -> ActorCritic:
        return ActorCritic(self.extractor, self.heads, self.optimizing, self.distribution)

    @property
    def extractor(self) -> Extractor:
        return extractor_for(self.architecture, self.observation_space)

    @property
    def heads(self) -> Heads:
        assert isinstance(self.action_space, Box)
        return Heads(
            self.architecture, self.action_space, self.distribution.atoms, is_gaussian=True
        )

    @property
    def buffer(self) -> ReplayBuffer:
        spaces = self.observation_space, self.action_space
        return ReplayBuffer(self.sampling, *spaces, self.rollout_steps, self.num_envs, self.history)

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
        require_bounded_actions(env)
        super().check(env)
        self.extractor.check(self.history)

    @pydantic.model_validator(mode="after")
    def _has_whole_cycles(self) -> Self:
        actor_critic.require_whole_cycles(self.sampling.updates, self.policy_delay)
        return self
