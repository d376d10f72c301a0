"""Deep Q-learning (Mnih et al. 2015), with its usual extensions as settings."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
import pydantic
from jax.flatten_util import ravel_pytree

from jaxrl.agents.agent import Clock, Metrics
from jaxrl.agents.exploration import ValueAgent
from jaxrl.agents.schedules import GradientAgent
from jaxrl.networks.inputs import Normaliser, can_normalise, features
from jaxrl.networks.mlp import MLP
from jaxrl.replay import Replay, Sample
from jaxrl_envs import Batch, Transition, UsageError, count, fixed, number


class QPolicy(NamedTuple):
    params: Any
    normaliser: Normaliser | None


class Learner(NamedTuple):
    params: Any
    target_params: Any  # None without a target network
    optimizer_state: Any  # over the parameters as one vector
    target_age: jax.Array  # [] updates since the target network last moved


class DQNState(NamedTuple):
    learner: Learner
    normaliser: Normaliser | None
    replay: Transition


class DQN(GradientAgent, ValueAgent):
    """Deep Q-learning, for discrete actions."""

    updates: int = count(16, "Gradient steps in an iteration.")
    batch_size: int = count(256, "Samples in a gradient step.")
    replay: bool = fixed(True, "Without it, only the latest rollout is sampled.")
    replay_capacity: int = count(262_144, "Steps kept, rounded up to whole iterations.", le=2**30)
    warmup_steps: int = count(0, "Steps before the first update, rounded likewise.", ge=0)
    n_step: int = count(3, "Rewards summed before bootstrapping.", le=1000)
    network: Literal["mlp"] | Callable[[int], nn.Module] = fixed(
        "mlp", "mlp, or module:factory, which makes a Flax module from the number of outputs."
    )
    hidden: tuple[Annotated[int, pydantic.Field(ge=1, le=2**20)], ...] = fixed(
        (64, 64), "Widths of the MLP's hidden layers.", max_length=100
    )
    layer_norm: bool = fixed(True, "LayerNorm before each of the MLP's ReLUs.")
    normalize_observations: bool = fixed(True, "By their running mean and variance.")
    double: bool = fixed(True, "The online network picks the next action (van Hasselt 2016).")
    dueling: bool = fixed(False, "Outputs are a value and advantages (Wang 2016).")
    loss: Literal["huber", "squared"] = fixed("huber", "The loss on the TD error.")
    huber_delta: float = number(1.0, "The error beyond which the Huber loss is linear.", gt=0)
    target_network: bool = fixed(True, "Without it, the online network gives the targets.")
    target_period: int = number(1, "Gradient steps between moves of the target network.", ge=1)
    tau: float = number(0.05, "How far it moves toward the online one; 1 copies.", gt=0, le=1)

    sharded_settings: ClassVar[tuple[str, ...]] = ("num_envs", "batch_size")

    @property
    def updates_per_iteration(self) -> int:
        return self.updates

    @property
    def warmup_iterations(self) -> int:
        return -(-self.warmup_steps // self.steps_per_iteration)

    def shard(self, shards: int) -> "DQN":
        return super().shard(shards).replace(replay_capacity=-(-self.replay_capacity // shards))

    @property
    def ring(self) -> Replay:
        rollouts = -(-self.replay_capacity // self.steps_per_iteration) if self.replay else 1
        return Replay(rollouts, self.rollout_steps, self.num_envs)

    @property
    def module(self) -> nn.Module:
        outputs = self.num_actions + self.dueling
        if callable(self.network):
            return self.network(outputs)
        return MLP(self.hidden, outputs, self.layer_norm)

    def init(self, key: jax.Array) -> DQNState:
        space = self.observation_space
        example = features(space, jnp.zeros((1, *space.shape), space.dtype), None)
        outputs, variables = self.module.init_with_output(key, example)
        expected = (1, self.num_actions + self.dueling)
        if jnp.shape(outputs) != expected or set(variables) != {"params"}:
            raise UsageError(
                f"The network must hold only params, and map a batch of shape {example.shape} to "
                f"{expected}. It holds {', '.join(variables)} and gives {jnp.shape(outputs)}."
            )
        params = variables["params"]
        learner = Learner(
            params=params,
            target_params=params if self.target_network else None,
            optimizer_state=self.make_optimizer(0.0).init(ravel_pytree(params)[0]),
            target_age=jnp.int32(0),
        )
        normalised = self.normalize_observations and can_normalise(space)
        replay = self.ring.empty(space, self.action_space)
        return DQNState(learner, Normaliser.init(space.shape) if normalised else None, replay)

    def policy(self, state: DQNState) -> QPolicy:
        return QPolicy(state.learner.params, state.normaliser)

    def with_policy(self, state: DQNState, policy: QPolicy) -> DQNState:
        target_params = policy.params if self.target_network else None
        learner = state.learner._replace(params=policy.params, target_params=target_params)
        return DQNState(learner, policy.normaliser, state.replay)

    def action_values(self, policy: QPolicy, observations: jax.Array) -> jax.Array:
        inputs = features(self.observation_space, observations, policy.normaliser)
        outputs = jnp.asarray(self.module.apply({"params": policy.params}, inputs))
        if not self.dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - advantages.mean(axis=-1, keepdims=True)

    def step(
        self, key: jax.Array, state: DQNState, envs: Batch, clock: Clock
    ) -> tuple[DQNState, Batch, Metrics]:
        explore_key, sample_key = jax.random.split(key)
        envs, rollout = self.explore(explore_key, self.policy(state), envs, clock)
        learner, normaliser, replay = state
        replay = self.ring.add(replay, rollout, clock.iteration)
        if normaliser is not None:
            normaliser = normaliser.update(rollout.observation, clock.mean)
        if clock.warming_up:
            return DQNState(learner, normaliser, replay), envs, {}

        # One gather for the whole iteration keeps replay out of the inner loop.
        size = self.updates * self.batch_size
        samples = self.ring.sample(
            replay, sample_key, clock.iteration, size=size, n_step=self.n_step, gamma=self.gamma
        )
        batches = jax.tree.map(lambda x: x.reshape(self.updates, -1, *x.shape[1:]), samples)
        learner, metrics = jax.lax.scan(
            lambda learner, batch: self.update(learner, normaliser, batch, clock), learner, batches
        )
        metrics = jax.tree.map(jnp.mean, metrics) | {
            "epsilon": self.epsilon(clock),
            "learning_rate": self.current_learning_rate(clock),
        }
        return DQNState(learner, normaliser, replay), envs, metrics

    def update(
        self, learner: Learner, normaliser: Normaliser | None, batch: Sample, clock: Clock
    ) -> tuple[Learner, Metrics]:
        """One gradient step, and the target network's move if it is due."""
        targets = self.targets(learner, normaliser, batch)

        def td_loss(params: Any) -> tuple[jax.Array, jax.Array]:
            values = self.action_values(QPolicy(params, normaliser), batch.observation)
            taken = _pick(values, batch.action)
            if self.loss == "huber":
                return optax.huber_loss(taken, targets, delta=self.huber_delta).mean(), taken.mean()
            return optax.l2_loss(taken, targets).mean(), taken.mean()

        (loss, q_mean), gradients = jax.value_and_grad(td_loss, has_aux=True)(learner.params)
        # As one vector, the optimiser is a few kernels instead of a few for each layer.
        gradient = clock.mean(ravel_pytree(gradients)[0])
        flat_params, unravel = ravel_pytree(learner.params)
        optimizer = self.make_optimizer(self.current_learning_rate(clock))
        change, optimizer_state = optimizer.update(gradient, learner.optimizer_state, flat_params)
        params = unravel(flat_params + change)

        due = learner.target_age + 1 >= self.target_period
        target_params = learner.target_params
        if self.target_network:
            target_params = optax.incremental_update(params, target_params, due * self.tau)
        target_age = jnp.where(due, 0, learner.target_age + 1)
        metrics = {"loss": loss, "q_mean": q_mean, "grad_norm": optax.tree.norm(gradient)}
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
