"""What DQN and DDPG share: a network's shape, and learning from replay."""

import abc
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxrl.agents.agent import Clock, Metrics
from jaxrl.agents.replaying import ReplayAgent
from jaxrl.networks.custom import checked_parameters
from jaxrl.networks.inputs import CLIP, Normaliser, blank, can_normalise, features
from jaxrl.networks.mlp import Size, Widths
from jaxrl.networks.torso import Torso, is_image, planes, suited_layers
from jaxrl.replay import FrameReplay, Replay, Sample
from jaxrl.replay.steps import Ring
from jaxrl_envs import Batch, Box, Env, Transition, UsageError, count, fixed
from jaxrl_envs.history import History, history


class OffPolicyState(NamedTuple):
    learner: Any  # what gradient steps change
    normaliser: Normaliser | None
    replay: Ring
    explorer: Any  # what exploration remembers between iterations


class OffPolicyAgent(ReplayAgent):
    """Each iteration explores, stores what it saw, and then learns from samples."""

    replay: bool = fixed(True, "Without it, only the latest rollout is sampled.")
    warmup_steps: int = count(0, "Steps before the first update, rounded likewise.", ge=0)
    n_step: int = count(3, "Rewards summed before bootstrapping.", le=1000)
    network: Literal["mlp"] | Callable[[int], nn.Module] = fixed(
        "mlp", "mlp, or module:factory, which makes a Flax module from the number of outputs."
    )
    conv: tuple[tuple[Size, Size, Size], ...] | Literal["auto"] = fixed(
        "auto",
        "For images: [filters, kernel, stride] of each layer before the MLP.",
        union_mode="left_to_right",
    )
    hidden: Widths = fixed((64, 64), "Widths of the MLP's hidden layers.")
    layer_norm: bool = fixed(True, "LayerNorm before each of the MLP's ReLUs.")
    observation_clip: float = fixed(CLIP, "The limit of a normalised observation; 0 is none.", ge=0)
    observation_knots: tuple[float, ...] = fixed(
        (), "For each knot k, the network also gets max(k − observation, 0).", max_length=16
    )
    target_network: bool = fixed(True, "Without it, the online network gives the targets.")

    history: History = pydantic.Field(default=History(), exclude=True)
    turns: int = pydantic.Field(default=1, exclude=True)  # steps from a player's move to its next

    @abc.abstractmethod
    def init_learner(self, key: jax.Array) -> Any: ...

    def init_explorer(self) -> Any:
        return None

    @abc.abstractmethod
    def gather(
        self, key: jax.Array, state: OffPolicyState, envs: Batch, clock: Clock
    ) -> tuple[Batch, Transition, Any]:
        """An exploring rollout, and the explorer after it."""

    @abc.abstractmethod
    def learn(
        self,
        key: jax.Array,
        learner: Any,
        normaliser: Normaliser | None,
        batches: Sample,
        clock: Clock,
    ) -> tuple[Any, Metrics]:
        """Take the iteration's gradient steps. `batches` is [updates, batch_size, ...]."""

    def init(self, key: jax.Array) -> OffPolicyState:
        space = self.observation_space
        normalised = self.normalize_observations and can_normalise(space)
        normaliser = Normaliser.init(self.expanded(blank(space)).shape[1:]) if normalised else None
        return OffPolicyState(
            self.init_learner(key), normaliser, self.ring.empty(), self.init_explorer()
        )

    def step(
        self, key: jax.Array, state: OffPolicyState, envs: Batch, clock: Clock
    ) -> tuple[OffPolicyState, Batch, Metrics]:
        explore_key, sample_key, learn_key = jax.random.split(key, 3)
        envs, rollout, explorer = self.gather(explore_key, state, envs, clock)
        replay, normaliser = self.ring.add(state.replay, rollout, clock.iteration), state.normaliser
        if normaliser is not None:
            normaliser = normaliser.update(self.expanded(rollout.observation), clock.mean)
        if clock.warming_up:
            return OffPolicyState(state.learner, normaliser, replay, explorer), envs, {}

        # One gather for the whole iteration keeps replay out of the inner loop.
        size = self.updates * self.batch_size
        samples = self.ring.sample(
            replay,
            sample_key,
            clock.iteration,
            size=size,
            n_step=self.n_step,
            gamma=self.gamma,
            turns=self.turns,
        )
        batches = jax.tree.map(lambda x: x.reshape(self.updates, -1, *x.shape[1:]), samples)
        learner, metrics = self.learn(learn_key, state.learner, normaliser, batches, clock)
        metrics = jax.tree.map(jnp.mean, metrics) | {
            "learning_rate": self.current_learning_rate(clock)
        }
        return OffPolicyState(learner, normaliser, replay, explorer), envs, metrics

    @property
    def ring(self) -> Replay:
        shape = (
            self.observation_space,
            self.action_space,
            self.rollouts_kept if self.replay else 1,
            self.rollout_steps,
            self.num_envs,
        )
        return (
            FrameReplay(*shape, self.history)
            if is_image(self.observation_space)
            else Replay(*shape)
        )

    @property
    def torso(self) -> Torso:
        """It has no layers for what is not an image, or what a user's own network is to read."""
        if self.conv == "auto":
            suited = () if callable(self.network) else suited_layers(self.observation_space)
            return Torso(suited, self.product_type)
        if self.conv and not is_image(self.observation_space):
            raise UsageError("conv needs images: observations of height × width × channels bytes.")
        return Torso(self.conv, self.product_type)

    def init_torso(self, key: jax.Array) -> tuple[jax.Array, Any]:
        """An example of its output, and its parameters."""
        example = blank(self.observation_space)
        params = self.torso.init(key, planes(example))["params"] if self.torso.layers else {}
        return self.encode(params, None, example), params

    def expanded(self, observations: jax.Array) -> jax.Array:
        """Knots let the normaliser stretch a narrow range of values in which much is said."""
        below = [nn.relu(knot - observations) for knot in self.observation_knots]
        return jnp.concatenate([observations, *below], axis=-1) if below else observations

    def encode(
        self, torso: Any, normaliser: Normaliser | None, observations: jax.Array
    ) -> jax.Array:
        space = self.observation_space
        inputs = features(space, self.expanded(observations), normaliser, self.observation_clip)
        if not self.torso.layers:
            return inputs
        assert isinstance(space, Box)
        brightest = np.unique(space.high).tolist()
        if len(brightest) > 1:
            return jnp.asarray(self.torso.apply({"params": torso}, planes(inputs)))
        scale = 1 / max(brightest[0], 1)
        return jnp.asarray(self.torso.apply({"params": torso}, planes(observations), scale))

    def users_network(self, outputs: int, key: jax.Array, example: jax.Array) -> Any:
        """The checked parameters of `network`."""
        assert callable(self.network)
        return checked_parameters(self.network(outputs), outputs, key, example)

    def for_env(self, env: Env) -> Self:
        bound = super().for_env(env).replace(turns=env.num_players if env.own_rewards else 1)
        return bound.replace(history=history(env)) if is_image(env.observation_space) else bound

    def check(self, env: Env) -> None:
        super().check(env)
        space = env.observation_space
        if self.observation_knots and not (can_normalise(space) and space.shape):
            raise UsageError("observation_knots needs observations that are arrays of floats.")
        if self.ring.rollouts * self.rollout_steps < self.turns:
            raise UsageError(
                f"Replay must hold a turn of each of {self.turns} players in every environment. "
                "Raise replay_capacity or rollout_steps."
            )

    @property
    def warmup_iterations(self) -> int:
        return -(-self.warmup_steps // self.steps_per_iteration)
