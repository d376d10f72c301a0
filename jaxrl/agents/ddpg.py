"""Deep deterministic policy gradient (Lillicrap et al. 2016).

TD3 (Fujimoto et al. 2018) is three of its settings: `critics`, `policy_delay` and `target_noise`.
Networks and noise work with actions from −1 to 1, which are then stretched to the bounds.
"""

import functools
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import pydantic

from jaxrl.agents.agent import Agent, Clock
from jaxrl.kernels import fused, support
from jaxrl.learning import actor_critic, exploration, losses, returns, schedules, updates
from jaxrl.learning.actor_critic import ActorCritic, Extras, Learner, Networks, State
from jaxrl.learning.categorical import CategoricalSettings
from jaxrl.learning.loops import Metrics
from jaxrl.learning.updates import Cycle
from jaxrl.networks.actor_critic import ActorCriticSettings, Heads, require_bounded_actions
from jaxrl.networks.dictionaries import Extractor, extractor_for
from jaxrl.networks.inputs import Normaliser
from jaxrl.replay import ReplayBuffer, ReplaySettings, Sample
from jaxrl_envs import Batch, Box, Env, count, fixed, group, number
from jaxrl_envs.history import History, history

Drawn = tuple[Sample, jax.Array]  # with the noise on its target's action


class Policy(NamedTuple):
    """The critics are here only so that `init_from` does not start with ignorant ones."""

    networks: Networks
    normaliser: Normaliser | None


class DDPG(Agent):
    """Deep deterministic policy gradient, for continuous actions."""

    num_envs: int = count(128, "Environments stepped together.")
    optimizing: actor_critic.CriticOptimizerSettings = group()
    sampling: ReplaySettings = group()
    architecture: ActorCriticSettings = group()
    distribution: CategoricalSettings = group()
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
        return State(
            self.learner_of(self.model.init(key, self.critics)),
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
        actor = self.model.actor_update(
            functools.partial(self.actor_gradient, clock), self.actor_lr_scale * rate
        )
        critics = self.model.critics_update(
            functools.partial(self.critics_gradient, clock), rate, self.policy_delay
        )
        cycle = Cycle((actor, critics), functools.partial(actor_critic.move_targets, self.tau))
        if self.fused:
            return fused.repeat(cycle, learner, batches)
        return updates.repeat(cycle, learner, batches, clock.mean)

    def actor_gradient(self, clock: Clock, learner: Learner, drawn: Drawn) -> tuple[Any, Extras]:
        (torso, actor, critics), batch, mean = learner.online.unpack(), drawn[0], clock.mean
        features = self.extractor.apply(torso, batch.observation)

        def actor_loss(params: Any) -> tuple[jax.Array, Extras]:
            outputs, statistics = self.heads.actor(actor._replace(params=params), features, mean)
            judged, _ = self.heads.critics(critics[:1], features, jnp.tanh(outputs), mean)
            each = losses.actor_loss(self.model.values(judged)[0], outputs, self.saturation_penalty)
            loss = losses.batch_mean(each, batch.has_target)
            return loss, (statistics, {"actor_loss": loss})

        return jax.grad(actor_loss, has_aux=True)(actor.params)

    def critics_gradient(self, clock: Clock, learner: Learner, drawn: Drawn) -> tuple[Any, Extras]:
        weights, batch = learner.online, drawn[0]
        targets = self.targets(clock, (learner.target or weights).unpack(), *drawn)
        gradient, extras = self.model.critics_gradient(weights, batch, targets, clock.mean)
        params = weights.critics.unpack()
        gradient = jax.tree.map(
            lambda g, w: g + self.critic_l2 * w if w.ndim > 1 else g, gradient, params
        )
        return gradient, extras

    def targets(self, clock: Clock, target: Networks, batch: Sample, noise: jax.Array) -> jax.Array:
        """Batch normalisation uses the batch's statistics, as in the values that are trained.

        Running ones lag, and bootstrapping multiplies the mismatch by 1 / (1 − γ).
        """
        features = self.extractor.apply(target.torso, batch.next_observation)
        outputs, _ = self.heads.actor(target.actor, features, clock.mean)
        actions = returns.smoothed(jnp.tanh(outputs), noise, self.target_noise_clip)
        outputs, _ = self.heads.critics(target.critics, features, actions, clock.mean)
        return self.model.targets(batch.reward, batch.discount, outputs)

    # The policy

    def unit_actions(self, policy: Policy, observations: Any) -> jax.Array:
        return jnp.tanh(self.model.actor_outputs(policy.networks, policy.normaliser, observations))

    def act(self, policy: Policy, observations: Any) -> jax.Array:
        return self.heads.to_bounds(self.unit_actions(policy, observations))

    def policy(self, state: State) -> Policy:
        return Policy(state.learner.online.unpack(), state.normaliser)

    def with_policy(self, state: State, policy: Policy) -> State:
        learner = self.learner_of(policy.networks)
        return state._replace(learner=learner, normaliser=policy.normaliser)

    def learner_of(self, networks: Networks) -> Learner:
        return self.model.learner_of(networks, self.target_network)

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
        return Heads(self.architecture, self.action_space, self.distribution.atoms)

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
        require_bounded_actions(env)
        super().check(env)
        self.extractor.check(self.history)

    @pydantic.model_validator(mode="after")
    def _has_whole_cycles(self) -> Self:
        actor_critic.require_whole_cycles(self.sampling.updates, self.policy_delay)
        return self


def td3() -> DDPG:
    """Twin delayed DDPG: DDPG with two critics, a delayed actor and noisy targets."""
    return DDPG(critics=2, policy_delay=2, target_noise=0.2)
