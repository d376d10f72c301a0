"""Deep deterministic policy gradient (Lillicrap et al. 2016).

TD3 (Fujimoto et al. 2018) is three of its settings: `critics`, `policy_delay` and `target_noise`.
Networks and noise work with actions from −1 to 1, which are then stretched to the bounds.
"""

import math
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pydantic

from jaxrl.agents.agent import Clock, Metrics
from jaxrl.agents.off_policy import OffPolicyAgent, OffPolicyState
from jaxrl.networks.inputs import Normaliser
from jaxrl.networks.mlp import MLP, Mean
from jaxrl.replay import Sample
from jaxrl_envs import Batch, Box, Env, Transition, UsageError, count, fixed, number


class Head(NamedTuple):
    params: Any
    statistics: Any  # batch normalisation's running ones


class Networks(NamedTuple):
    torso: Any  # for images; the critics train it, and the actor reads it too
    actor: Head
    critics: tuple[Head, ...]


class ActorCritic(NamedTuple):
    """The critics are here only so that `init_from` does not start with ignorant ones."""

    networks: Networks
    normaliser: Normaliser | None


class Learner(NamedTuple):
    online: Networks
    target: Any  # None without target networks
    actor_optimizer: Any
    critic_optimizer: Any


class DDPG(OffPolicyAgent):
    """Deep deterministic policy gradient, for continuous actions; TD3 by its settings."""

    num_envs: int = count(128, "Environments stepped together.")
    learning_rate: float = number(5e-3, "The critics' learning rate at the start.", ge=0)
    tau: float = number(0.15, "How far the target networks move at each actor step.", gt=0, le=1)
    actor_lr_scale: float = number(0.7, "The actor's learning rate over the critics'.", ge=0)
    critic_l2: float = number(0.0, "Adds this times each weight to the critics' gradient.", ge=0)
    saturation_penalty: float = number(0.03, "On the actor's squared output before tanh.", ge=0)
    batch_norm: bool = fixed(False, "In the actor, and in the critics until the action joins.")
    action_layer: int = count(0, "The critics' hidden layer, from 0, that the action enters.", ge=0)
    output_init: float = fixed(3e-3, "Last layers start within ± this; others ±1/√fan-in.", gt=0)

    noise: Literal["ou", "gaussian"] = fixed("ou", "Ornstein–Uhlenbeck or independent exploration.")
    noise_scale: float = number(0.4, "Its σ, where the actions' half-range is 1.", ge=0)
    noise_end_fraction: float = number(0.3, "The share of σ left after schedule_steps.", ge=0)
    ou_theta: float = number(0.15, "The share of the noise that fades in a step.", ge=0, le=1)

    critics: int = count(1, "The lowest of their values is the target. TD3 has 2.", le=16)
    policy_delay: int = count(1, "Critic steps for each actor step. TD3 has 2.")
    target_noise: float = number(0.0, "σ of the noise on the target's action. TD3 has 0.2.", ge=0)
    target_noise_clip: float = number(0.5, "The most that this noise may be.", ge=0)

    @pydantic.model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.updates % self.policy_delay:
            raise ValueError(
                f"updates = {self.updates} is no multiple of policy_delay = {self.policy_delay}."
            )
        if self.action_layer > len(self.hidden):
            raise ValueError(
                f"action_layer = {self.action_layer} is past the last layer of hidden."
            )
        if self.batch_norm and callable(self.network):
            raise ValueError("batch_norm applies only to network = mlp.")
        return self

    def check(self, env: Env) -> None:
        space, name = env.action_space, type(env.unwrapped).__name__
        if not isinstance(space, Box) or not np.issubdtype(space.dtype, np.floating):
            raise UsageError(
                f"ddpg needs continuous actions, but those of {name} are discrete. Try dqn."
            )
        if not np.isfinite(space.bounds()).all():
            raise UsageError(f"ddpg needs bounds on the actions, but {name} has {space}.")
        super().check(env)

    # Networks

    @property
    def action_size(self) -> int:
        return math.prod(self.action_space.shape)

    def init_learner(self, key: jax.Array) -> Learner:
        torso_key, actor_key, *critic_keys = jax.random.split(key, 2 + self.critics)
        inputs, torso = self.init_torso(torso_key)
        actions = jnp.zeros((1, self.action_size), jnp.float32)
        critics = tuple(self._init_head(key, inputs, actions) for key in critic_keys)
        return self._learner(Networks(torso, self._init_head(actor_key, inputs, None), critics))

    def _learner(self, online: Networks) -> Learner:
        optimizers = map(self.init_optimizer, (online.actor.params, _critic_params(online)))
        return Learner(online, online if self.target_network else None, *optimizers)

    def _mlp(self, outputs: int) -> MLP:
        return MLP(
            self.hidden,
            outputs,
            self.layer_norm,
            self.batch_norm,
            self.action_layer,
            self.output_init,
            self.product_type,
        )

    def _init_head(self, key: jax.Array, inputs: jax.Array, actions: jax.Array | None) -> Head:
        outputs = self.action_size if actions is None else 1
        if callable(self.network):
            return Head(self.users_network(outputs, key, _joined(inputs, actions)), {})
        variables = self._mlp(outputs).init(key, inputs, actions)
        return Head(variables["params"], variables.get("statistics", {}))

    def _apply(
        self, head: Head, inputs: jax.Array, actions: jax.Array | None, training: Mean | None = None
    ) -> tuple[jax.Array, Any]:
        """A critic if given actions, or else the actor before its tanh; and its statistics."""
        outputs = self.action_size if actions is None else 1
        if callable(self.network):
            return jnp.asarray(
                self.network(outputs).apply({"params": head.params}, _joined(inputs, actions))
            ), {}
        result, changed = self._mlp(outputs).apply(
            head._asdict(), inputs, actions, training, mutable="statistics"
        )
        return result, changed.get("statistics", {})

    # Acting

    def policy(self, state: OffPolicyState) -> ActorCritic:
        return ActorCritic(state.learner.online, state.normaliser)

    def with_policy(self, state: OffPolicyState, policy: ActorCritic) -> OffPolicyState:
        return state._replace(learner=self._learner(policy.networks), normaliser=policy.normaliser)

    def act(self, policy: ActorCritic, observations: jax.Array) -> jax.Array:
        return self._to_bounds(self._unit_action(policy, observations))

    def _unit_action(self, policy: ActorCritic, observations: jax.Array) -> jax.Array:
        inputs = self.encode(policy.networks.torso, policy.normaliser, observations)
        return jnp.tanh(self._apply(policy.networks.actor, inputs, None)[0])

    def _to_bounds(self, unit: jax.Array) -> jax.Array:
        assert isinstance(self.action_space, Box)
        low, high = self.action_space.bounds()
        stretched = (low + high) / 2 + (high - low) / 2 * unit.reshape(unit.shape[0], *low.shape)
        return jnp.clip(stretched, low, high)

    def _to_unit(self, actions: jax.Array) -> jax.Array:
        assert isinstance(self.action_space, Box)
        low, high = self.action_space.bounds()
        unit = (2 * actions - low - high) / np.where(high > low, high - low, 1)
        return unit.reshape(len(actions), -1)

    def init_explorer(self) -> jax.Array:
        """Each environment's noise."""
        return jnp.zeros((self.num_envs, self.action_size), jnp.float32)

    def gather(
        self, key: jax.Array, state: OffPolicyState, envs: Batch, clock: Clock
    ) -> tuple[Batch, Transition, jax.Array]:
        """During warm-up, actions are uniformly random."""
        scale = self.noise_scale * (1 + (self.noise_end_fraction - 1) * clock.progress)
        memory = 1 - self.ou_theta if self.noise == "ou" else 0
        Carry = tuple[Batch, jax.Array]

        def vector_step(carry: Carry, keys: jax.Array) -> tuple[Carry, Transition]:
            envs, noise = carry
            if clock.warming_up:
                action = self.action_space.sample(keys[0], (self.num_envs,))
            else:
                noise = memory * noise + scale * jax.random.normal(
                    keys[0], noise.shape, noise.dtype
                )
                action = self._to_bounds(
                    self._unit_action(self.policy(state), envs.observation) + noise
                )
            envs, step = envs.step(keys[1], action)
            return (envs, jnp.where((step.terminated | step.truncated)[:, None], 0, noise)), step

        keys = jax.random.split(key, (self.rollout_steps, 2))
        (envs, noise), rollout = jax.lax.scan(vector_step, (envs, state.explorer), keys)
        return envs, rollout, noise

    # Learning

    def learn(
        self,
        key: jax.Array,
        learner: Learner,
        normaliser: Normaliser | None,
        batches: Sample,
        clock: Clock,
    ) -> tuple[Learner, Metrics]:
        def critic_step(learner: Learner, drawn: tuple[jax.Array, Sample]) -> tuple[Learner, Any]:
            return self.update_critics(drawn[0], learner, normaliser, drawn[1], clock)

        def cycle(learner: Learner, drawn: tuple[jax.Array, Sample]) -> tuple[Learner, Metrics]:
            learner, (inputs, metrics) = jax.lax.scan(critic_step, learner, drawn)
            learner, actor_metrics = self.update_actor(learner, inputs[-1], clock)
            if self.target_network:
                target = optax.incremental_update(learner.online, learner.target, self.tau)
                learner = learner._replace(target=target)
            return learner, metrics | actor_metrics

        drawn = (jax.random.split(key, self.updates), batches)
        cycles = jax.tree.map(lambda x: x.reshape(-1, self.policy_delay, *x.shape[1:]), drawn)
        return jax.lax.scan(cycle, learner, cycles)

    def targets(
        self,
        key: jax.Array,
        learner: Learner,
        normaliser: Normaliser | None,
        batch: Sample,
        clock: Clock,
    ) -> jax.Array:
        """Batch normalisation uses the batch's statistics, as in the values that are trained.

        Running ones lag, and bootstrapping multiplies the mismatch by 1 / (1 − γ).
        """
        target: Networks = learner.target if self.target_network else learner.online
        inputs = self.encode(target.torso, normaliser, batch.next_observation)
        actions = jnp.tanh(self._apply(target.actor, inputs, None, clock.mean)[0])
        noise = self.target_noise * jax.random.normal(key, actions.shape, actions.dtype)
        actions = jnp.clip(
            actions + jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip), -1, 1
        )
        values = jnp.stack(
            [self._apply(critic, inputs, actions, clock.mean)[0][:, 0] for critic in target.critics]
        )
        return batch.reward + batch.discount * values.min(axis=0)

    def update_critics(
        self,
        key: jax.Array,
        learner: Learner,
        normaliser: Normaliser | None,
        batch: Sample,
        clock: Clock,
    ) -> tuple[Learner, tuple[jax.Array, Metrics]]:
        """It also gives the encoded observations, which the actor's step reuses."""
        targets = self.targets(key, learner, normaliser, batch, clock)
        online, actions = learner.online, self._to_unit(batch.action)

        def td_loss(params: Any) -> tuple[jax.Array, Any]:
            inputs = self.encode(params[0], normaliser, batch.observation)
            heads = (
                critic._replace(params=each)
                for critic, each in zip(online.critics, params[1], strict=True)
            )
            values, statistics = zip(
                *(self._apply(head, inputs, actions, clock.mean) for head in heads), strict=True
            )
            loss = jnp.square(jnp.stack(values)[..., 0] - targets).mean(axis=1).sum()
            return loss, (inputs, statistics, values[0].mean())

        params = _critic_params(online)
        (loss, (inputs, statistics, q_mean)), gradients = jax.value_and_grad(td_loss, has_aux=True)(
            params
        )
        gradients = jax.tree.map(
            lambda g, w: g + self.critic_l2 * w if w.ndim > 1 else g, gradients, params
        )
        (torso, params), optimizer, grad_norm = self.descend(
            params, learner.critic_optimizer, gradients, clock
        )
        online = Networks(torso, online.actor, tuple(map(Head, params, statistics)))
        metrics = {"loss": loss, "q_mean": q_mean, "grad_norm": grad_norm}
        return learner._replace(online=online, critic_optimizer=optimizer), (inputs, metrics)

    def update_actor(
        self, learner: Learner, inputs: jax.Array, clock: Clock
    ) -> tuple[Learner, Metrics]:
        online = learner.online

        def actor_loss(params: Any) -> tuple[jax.Array, Any]:
            raw, statistics = self._apply(
                online.actor._replace(params=params), inputs, None, clock.mean
            )
            value = self._apply(online.critics[0], inputs, jnp.tanh(raw), clock.mean)[0].mean()
            # Not in the paper: without it, tanh can saturate and leave the actor no gradient.
            return self.saturation_penalty * jnp.square(raw).mean() - value, statistics

        (loss, statistics), gradients = jax.value_and_grad(actor_loss, has_aux=True)(
            online.actor.params
        )
        params, optimizer, _ = self.descend(
            online.actor.params, learner.actor_optimizer, gradients, clock, self.actor_lr_scale
        )
        online = online._replace(actor=Head(params, statistics))
        return learner._replace(online=online, actor_optimizer=optimizer), {"actor_loss": loss}


def _critic_params(networks: Networks) -> Any:
    return networks.torso, tuple(critic.params for critic in networks.critics)


def _joined(inputs: jax.Array, actions: jax.Array | None) -> jax.Array:
    """What a user's own network reads."""
    return inputs if actions is None else jnp.hstack([inputs.reshape(len(inputs), -1), actions])
