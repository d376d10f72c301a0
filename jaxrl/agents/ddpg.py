"""Deep deterministic policy gradient (Lillicrap et al. 2016).

TD3 (Fujimoto et al. 2018) is three of its settings: `critics`, `policy_delay` and `target_noise`.
Networks and noise work with actions from −1 to 1, which are then stretched to the bounds.
"""

import functools
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pydantic

from jaxrl.agents.agent import Agent, Clock
from jaxrl.kernels import fused, support
from jaxrl.learning import exploration, losses, optimizer, returns, schedules, tiles, updates
from jaxrl.learning.loops import Metrics
from jaxrl.learning.packing import Packed
from jaxrl.learning.updates import Cycle, Update
from jaxrl.networks.actor_critic import ActorCriticSettings, Head, Heads
from jaxrl.networks.dictionaries import Extractor, extractor_for
from jaxrl.networks.inputs import Normaliser
from jaxrl.replay import ReplayBuffer, ReplaySettings, Sample
from jaxrl.replay.table import Columns
from jaxrl_envs import Batch, Box, Env, UsageError, count, fixed, group, number
from jaxrl_envs.history import History, history

Drawn = tuple[Sample, jax.Array]  # with the noise on its target's action
Extras = tuple[Any, Metrics]  # batch normalisation's next statistics, and the metrics


class Networks(NamedTuple):
    torso: Any  # for images; the critics train it, and the actor reads it too
    actor: Head
    critics: tuple[Head, ...]


class ActorCritic(NamedTuple):
    """The critics are here only so that `init_from` does not start with ignorant ones."""

    networks: Networks
    normaliser: Normaliser | None


class Weights(NamedTuple):
    """`Networks`, packed for their two optimisers."""

    actor: Packed
    critics: Packed  # the torso's too
    actor_statistics: Any
    critic_statistics: tuple[Any, ...]

    def unpack(self) -> Networks:
        torso, critics = self.critics.unpack()
        actor = Head(self.actor.unpack(), self.actor_statistics)
        return Networks(torso, actor, tuple(map(Head, critics, self.critic_statistics)))


class Learner(NamedTuple):
    online: Weights
    target: Weights | None
    actor_optimizer: Any
    critic_optimizer: Any


class State(NamedTuple):
    learner: Learner
    normaliser: Normaliser | None
    replay: Columns
    explorer: jax.Array  # [num_envs, action_size] each environment's noise


class CriticOptimizerSettings(optimizer.OptimizerSettings):
    learning_rate: float = number(5e-3, "The critics' learning rate at the start.", ge=0)


class DDPG(Agent):
    """Deep deterministic policy gradient, for continuous actions; TD3 by its settings."""

    num_envs: int = count(128, "Environments stepped together.")
    optimizing: CriticOptimizerSettings = group()
    sampling: ReplaySettings = group()
    architecture: ActorCriticSettings = group()
    fused: bool = support.FUSED

    target_network: bool = fixed(True, "Without it, the online network gives the targets.")
    tau: float = number(0.15, "How far the target networks move at each actor step.", gt=0, le=1)
    actor_lr_scale: float = number(0.7, "The actor's learning rate over the critics'.", ge=0)
    critic_l2: float = number(0.0, "Adds this times each weight to the critics' gradient.", ge=0)
    saturation_penalty: float = number(0.03, "On the actor's squared output before tanh.", ge=0)

    noise: Literal["ou", "gaussian"] = fixed("ou", "Ornstein–Uhlenbeck or independent exploration.")
    noise_scale: float = number(0.4, "Its σ, where the actions' half-range is 1.", ge=0)
    noise_end_fraction: float = number(0.3, "The share of σ left after schedule_steps.", ge=0)
    ou_theta: float = number(0.15, "The share of the noise that fades in a step.", ge=0, le=1)

    critics: int = count(1, "The lowest of their values is the target. TD3 has 2.", le=16)
    policy_delay: int = count(1, "Critic steps for each actor step. TD3 has 2.")
    target_noise: float = number(0.0, "σ of the noise on the target's action. TD3 has 0.2.", ge=0)
    target_noise_clip: float = number(0.5, "The most that this noise may be.", ge=0)

    history: History = pydantic.Field(default=History(), exclude=True)

    sharded_settings: ClassVar[tuple[str, ...]] = ("num_envs", "batch_size")
    sharded_capacities: ClassVar[tuple[str, ...]] = ("replay_capacity",)

    def init(self, key: jax.Array) -> State:
        torso_key, actor_key, *critic_keys = jax.random.split(key, 2 + self.critics)
        torso, example = self.extractor.init(torso_key)
        critics = tuple(self.heads.init_critic(key, example) for key in critic_keys)
        return State(
            self.learner_of(Networks(torso, self.heads.init_actor(actor_key, example), critics)),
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
        shape = (*batches.reward.shape, self.heads.action_size)
        drawn = batches, self.target_noise * jax.random.normal(noise_key, shape, jnp.float32)
        rate = schedules.learning_rate(self.optimizing, clock.progress)
        learner, metrics = self.learn(rate, clock, state.learner, drawn)
        return State(learner, normaliser, replay, explorer), envs, metrics | {"learning_rate": rate}

    def explore(
        self, state: State, clock: Clock, key: jax.Array, noise: jax.Array, seen: Any
    ) -> tuple[jax.Array, jax.Array, None]:
        """Noisy actions, and the noise. During warm-up they are uniformly random."""
        if clock.warming_up:
            return self.action_space.sample(key, (len(noise),)), noise, None
        sigma = self.noise_scale * schedules.linear(1, self.noise_end_fraction, clock.progress)
        theta = self.ou_theta if self.noise == "ou" else 1
        noise = exploration.ornstein_uhlenbeck(key, noise, theta, sigma)
        actions = self.unit_actions(self.policy(state), seen) + noise
        return self.heads.to_bounds(actions), noise, None

    def learn(
        self, rate: jax.Array, clock: Clock, learner: Learner, batches: Drawn
    ) -> tuple[Learner, Metrics]:
        """In cycles: a step of the actor, `policy_delay` of the critics, and the targets' move.

        The actor goes first. The critics then read nothing that it writes, and can run beside it.
        """
        actor = Update(
            lambda learner: (learner.online.actor, learner.actor_optimizer),
            functools.partial(self.actor_gradient, clock),
            functools.partial(self.update_actor, self.actor_lr_scale * rate),
        )
        critics = Update(
            lambda learner: (learner.online.critics, learner.critic_optimizer),
            functools.partial(self.critics_gradient, clock),
            functools.partial(self.update_critics, rate),
            self.policy_delay,
        )
        cycle = Cycle((actor, critics), self.move_targets)
        if self.fused:
            return fused.repeat(cycle, learner, batches)
        return updates.repeat(cycle, learner, batches, clock.mean)

    def actor_gradient(self, clock: Clock, learner: Learner, drawn: Drawn) -> tuple[Any, Extras]:
        (torso, actor, critics), batch, mean = learner.online.unpack(), drawn[0], clock.mean
        features = self.extractor.apply(torso, batch.observation)

        def actor_loss(params: Any) -> tuple[jax.Array, Extras]:
            outputs, statistics = self.heads.actor(actor._replace(params=params), features, mean)
            (values,), _ = self.heads.critics(critics[:1], features, jnp.tanh(outputs), mean)
            each = losses.actor_loss(values, outputs, self.saturation_penalty)
            loss = losses.batch_mean(each, batch.has_target)
            return loss, (statistics, {"actor_loss": loss})

        return jax.grad(actor_loss, has_aux=True)(actor.params)

    def update_actor(
        self, rate: jax.Array, learner: Learner, gradient: Packed, extras: Extras
    ) -> tuple[Learner, Metrics]:
        params, moments, _ = optimizer.step(
            self.optimizing, rate, learner.online.actor, learner.actor_optimizer, gradient
        )
        weights = learner.online._replace(actor=params, actor_statistics=extras[0])
        return learner._replace(online=weights, actor_optimizer=moments), extras[1]

    def critics_gradient(self, clock: Clock, learner: Learner, drawn: Drawn) -> tuple[Any, Extras]:
        weights, batch = learner.online, drawn[0]
        targets = self.targets(clock, (learner.target or weights).unpack(), *drawn)

        def td_loss(params: Any) -> tuple[jax.Array, Extras]:
            features = self.extractor.apply(params[0], batch.observation)
            critics = tuple(map(Head, params[1], weights.critic_statistics))
            actions = self.heads.to_unit(batch.action)
            values, statistics = self.heads.critics(critics, features, actions, clock.mean)
            loss = losses.batch_mean(losses.critics_loss(values, targets), batch.has_target)
            return loss, (statistics, {"loss": loss, "q_mean": values[0].mean()})

        params = weights.critics.unpack()
        gradient, extras = jax.grad(td_loss, has_aux=True)(params)
        gradient = jax.tree.map(
            lambda g, w: g + self.critic_l2 * w if w.ndim > 1 else g, gradient, params
        )
        return gradient, extras

    def update_critics(
        self, rate: jax.Array, learner: Learner, gradient: Packed, extras: Extras
    ) -> tuple[Learner, Metrics]:
        params, moments, norm = optimizer.step(
            self.optimizing, rate, learner.online.critics, learner.critic_optimizer, gradient
        )
        weights = learner.online._replace(critics=params, critic_statistics=extras[0])
        learner = learner._replace(online=weights, critic_optimizer=moments)
        return learner, extras[1] | {"grad_norm": norm}

    def move_targets(self, learner: Learner) -> Learner:
        online, target = learner.online, learner.target
        return learner._replace(
            target=target and optax.incremental_update(online, target, self.tau)
        )

    def targets(self, clock: Clock, target: Networks, batch: Sample, noise: jax.Array) -> jax.Array:
        """Batch normalisation uses the batch's statistics, as in the values that are trained.

        Running ones lag, and bootstrapping multiplies the mismatch by 1 / (1 − γ).
        """
        features = self.extractor.apply(target.torso, batch.next_observation)
        outputs, _ = self.heads.actor(target.actor, features, clock.mean)
        actions = returns.smoothed(jnp.tanh(outputs), noise, self.target_noise_clip)
        values, _ = self.heads.critics(target.critics, features, actions, clock.mean)
        return returns.td_target(batch.reward, batch.discount, values.min(axis=0))

    # The policy

    def unit_actions(self, policy: ActorCritic, observations: Any) -> jax.Array:
        def forward(normalised: jax.Array) -> jax.Array:
            features = self.extractor.apply(policy.networks.torso, normalised)
            return jnp.tanh(self.heads.actor(policy.networks.actor, features)[0])

        normalised = self.extractor.normalise(policy.normaliser, observations)
        return tiles.each(forward, normalised, self.extractor.width)

    def act(self, policy: ActorCritic, observations: Any) -> jax.Array:
        return self.heads.to_bounds(self.unit_actions(policy, observations))

    def policy(self, state: State) -> ActorCritic:
        return ActorCritic(state.learner.online.unpack(), state.normaliser)

    def with_policy(self, state: State, policy: ActorCritic) -> State:
        learner = self.learner_of(policy.networks)
        return state._replace(learner=learner, normaliser=policy.normaliser)

    def learner_of(self, networks: Networks) -> Learner:
        torso, actor, critics = networks
        params, statistics = zip(*critics, strict=True)
        packed = [optimizer.pack(self.optimizing, x) for x in (actor.params, (torso, params))]
        online = Weights(packed[0], packed[1], actor.statistics, statistics)
        moments = (optimizer.init(self.optimizing, x) for x in packed)
        return Learner(online, online if self.target_network else None, *moments)

    # Its parts and sizes

    @property
    def extractor(self) -> Extractor:
        return extractor_for(self.architecture, self.observation_space)

    @property
    def heads(self) -> Heads:
        assert isinstance(self.action_space, Box)
        return Heads(self.architecture, self.action_space)

    @property
    def buffer(self) -> ReplayBuffer:
        spaces = self.observation_space, self.action_space
        return ReplayBuffer(self.sampling, *spaces, self.rollout_steps, self.num_envs, self.history)

    @property
    def version(self) -> int:
        """Version 1 of batch normalisation aimed with running statistics."""
        return 2 if self.architecture.batch_norm else 1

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
        space, name = env.action_space, type(env.unwrapped).__name__
        if not isinstance(space, Box) or not np.issubdtype(space.dtype, np.floating):
            raise UsageError(
                f"ddpg needs continuous actions, but those of {name} are discrete. Try dqn."
            )
        if not np.isfinite(space.bounds()).all():
            raise UsageError(f"ddpg needs bounds on the actions, but {name} has {space}.")
        super().check(env)
        self.extractor.check(self.history)

    @pydantic.model_validator(mode="after")
    def _has_whole_cycles(self) -> Self:
        if (steps := self.sampling.updates) % self.policy_delay:
            raise ValueError(
                f"updates = {steps} is no multiple of policy_delay = {self.policy_delay}."
            )
        return self
