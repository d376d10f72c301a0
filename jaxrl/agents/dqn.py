"""Deep Q-learning (Mnih et al. 2015), with its usual extensions as settings."""

from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.agent import Clock, Metrics
from jaxrl.agents.exploration import ValueAgent
from jaxrl.agents.off_policy import OffPolicyAgent, OffPolicyState
from jaxrl.networks.inputs import Normaliser
from jaxrl.networks.mlp import MLP
from jaxrl.replay import Sample
from jaxrl_envs import Batch, Transition, fixed, number


class QNetwork(NamedTuple):
    torso: Any
    head: Any


class QPolicy(NamedTuple):
    params: QNetwork
    normaliser: Normaliser | None


class Learner(NamedTuple):
    params: QNetwork
    target_params: Any  # None without a target network
    optimizer_state: Any
    target_age: jax.Array  # [] updates since the target network last moved


class DQN(OffPolicyAgent, ValueAgent):
    """Deep Q-learning, for discrete actions."""

    double: bool = fixed(True, "The online network picks the next action (van Hasselt 2016).")
    dueling: bool = fixed(False, "Outputs are a value and advantages (Wang 2016).")
    loss: Literal["huber", "squared"] = fixed(
        "squared", "The loss on the TD error. Huber's discounts rare outcomes."
    )
    huber_delta: float = number(1.0, "The error beyond which the Huber loss is linear.", gt=0)
    target_period: int = number(1, "Gradient steps between moves of the target network.", ge=1)
    tau: float = number(0.1, "How far it moves toward the online one; 1 copies.", gt=0, le=1)

    @property
    def head(self) -> nn.Module:
        outputs = self.num_actions + self.dueling
        if callable(self.network):
            return self.network(outputs)
        return MLP(self.hidden, outputs, self.layer_norm, products=self.product_type)

    def init_learner(self, key: jax.Array) -> Learner:
        torso_key, head_key = jax.random.split(key)
        example, torso = self.init_torso(torso_key)
        if callable(self.network):
            head = self.users_network(self.num_actions + self.dueling, head_key, example)
        else:
            head = self.head.init(head_key, example)["params"]
        return self._learner(QNetwork(torso, head))

    def _learner(self, params: QNetwork) -> Learner:
        target_params = params if self.target_network else None
        return Learner(params, target_params, self.init_optimizer(params), jnp.int32(0))

    def policy(self, state: OffPolicyState) -> QPolicy:
        return QPolicy(state.learner.params, state.normaliser)

    def with_policy(self, state: OffPolicyState, policy: QPolicy) -> OffPolicyState:
        return state._replace(learner=self._learner(policy.params), normaliser=policy.normaliser)

    def action_values(self, policy: QPolicy, observations: jax.Array) -> jax.Array:
        inputs = self.encode(policy.params.torso, policy.normaliser, observations)
        outputs = jnp.asarray(self.head.apply({"params": policy.params.head}, inputs))
        if not self.dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - advantages.mean(axis=-1, keepdims=True)

    def gather(
        self, key: jax.Array, state: OffPolicyState, envs: Batch, clock: Clock
    ) -> tuple[Batch, Transition, None]:
        return *self.explore(key, self.policy(state), envs, clock), None

    def learn(
        self,
        key: jax.Array,
        learner: Learner,
        normaliser: Normaliser | None,
        batches: Sample,
        clock: Clock,
    ) -> tuple[Learner, Metrics]:
        learner, metrics = jax.lax.scan(
            lambda learner, batch: self.update(learner, normaliser, batch, clock), learner, batches
        )
        return learner, metrics | {"epsilon": self.epsilon(clock)}

    def update(
        self, learner: Learner, normaliser: Normaliser | None, batch: Sample, clock: Clock
    ) -> tuple[Learner, Metrics]:
        """One gradient step, and the target network's move if it is due."""
        targets = self.targets(learner, normaliser, batch)

        def td_loss(params: QNetwork) -> tuple[jax.Array, jax.Array]:
            values = self.action_values(QPolicy(params, normaliser), batch.observation)
            taken = _pick(values, batch.action)
            if self.loss == "huber":
                return optax.huber_loss(taken, targets, delta=self.huber_delta).mean(), taken.mean()
            return optax.l2_loss(taken, targets).mean(), taken.mean()

        (loss, q_mean), gradients = jax.value_and_grad(td_loss, has_aux=True)(learner.params)
        params, optimizer_state, grad_norm = self.descend(
            learner.params, learner.optimizer_state, gradients, clock
        )
        due = learner.target_age + 1 >= self.target_period
        target_params = learner.target_params
        if self.target_network:
            target_params = optax.incremental_update(params, target_params, due * self.tau)
        target_age = jnp.where(due, 0, learner.target_age + 1)
        metrics = {"loss": loss, "q_mean": q_mean, "grad_norm": grad_norm}
        return Learner(params, target_params, optimizer_state, target_age), metrics

    def targets(self, learner: Learner, normaliser: Normaliser | None, batch: Sample) -> jax.Array:
        online = QPolicy(learner.params, normaliser)
        target = QPolicy(learner.target_params, normaliser) if self.target_network else online
        values = self.action_values(target, batch.next_observation)
        if self.double and self.target_network:
            future = _pick(values, self.act(online, batch.next_observation))
        else:
            future = values.max(axis=-1)
        return batch.reward + batch.discount * future


def _pick(values: jax.Array, actions: jax.Array) -> jax.Array:
    """Each row's value of its action. Unlike indexing, this leaves no scatter in the gradient."""
    return jnp.sum(values * jax.nn.one_hot(actions, values.shape[-1], dtype=values.dtype), axis=-1)
