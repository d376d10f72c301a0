"""Learning an encoder of the lane's camera frames. It runs on the same engine as an agent does."""

import abc
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

import jaxrl_envs
from jaxrl.agents.agent import Agent, Clock
from jaxrl.learning import loops, optimizer, schedules
from jaxrl.learning.episodes import Episodes
from jaxrl.learning.loops import Metrics
from jaxrl.learning.packing import Packed
from jaxrl.networks.encoder import Encoder, FrozenEncoder
from jaxrl.networks.extractor import BFLOAT16, product_type
from jaxrl.networks.inputs import blank
from jaxrl.networks.mlp import Size, Widths
from jaxrl_envs import Batch, Box, Env, TimeLimit, UsageError, count, fixed, group, number
from jaxrl_envs.lane.env import Drive, Lane

_EVALUATED_AT_ONCE = 256


class Learner(NamedTuple):
    params: dict[str, Any]  # the encoder's, and any that only training needs
    optimizer_state: Any
    dataset: jax.Array  # [] the seed from which every frame of the training set follows


class Pretraining(Agent):
    """A step is a frame learned from. Each is drawn from its number when needed, and not stored."""

    num_envs: int = pydantic.Field(default=1, exclude=True)
    rollout_steps: int = pydantic.Field(default=1, exclude=True)
    gamma: float = pydantic.Field(default=1.0, exclude=True)

    frames: int = count(200_000, "Frames in the training set.")
    updates: int = count(8, "Gradient steps in an iteration.")
    batch_size: int = count(64, "Frames in a gradient step.")
    max_offset: float = number(
        0.13, "Frames are taken up to this far off-centre, m.", gt=0, le=0.17
    )
    max_angle: float = number(0.7, "And up to this far askew, radians.", gt=0, le=1.5)
    conv: tuple[tuple[Size, Size, Size], ...] = fixed(
        ((16, 4, 4), (32, 3, 2)), "[filters, kernel, stride] of each of the encoder's layers."
    )
    hidden: Widths = fixed((128, 64), "Widths of the encoder's dense layers.")
    bfloat16: bool = BFLOAT16
    optimizing: optimizer.OptimizerSettings = group()

    sharded_settings: ClassVar[tuple[str, ...]] = ("batch_size",)

    @property
    @abc.abstractmethod
    def encoder(self) -> Encoder: ...

    @property
    @abc.abstractmethod
    def output_scales(self) -> tuple[float, ...]:
        """An encoding is the encoder's first outputs, times these."""

    @abc.abstractmethod
    def errors(self, key: jax.Array, params: dict[str, Any], lane: Lane, scenes: Drive) -> Metrics:
        """[batch] of `loss`, and of whatever else is worth logging."""

    @property
    def product_type(self) -> str:
        return product_type(self.bfloat16)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        assert isinstance(self.observation_space, Box)
        return self.observation_space.shape

    def init_params(self, key: jax.Array) -> dict[str, Any]:
        return {"encoder": self.encoder.init(key, blank(self.observation_space))["params"]}

    def init(self, key: jax.Array) -> Learner:
        params_key, dataset_key = jax.random.split(key)
        params = self.init_params(params_key)
        moments = optimizer.init(self.optimizing, optimizer.pack(self.optimizing, params))
        return Learner(params, moments, jax.random.bits(dataset_key, dtype=jnp.uint32))

    def step(
        self, key: jax.Array, state: Learner, envs: Batch, clock: Clock
    ) -> tuple[Learner, Batch, Metrics]:
        lane, dataset = _lane(envs.env), jaxrl_envs.key(state.dataset)
        rate = schedules.learning_rate(self.optimizing, clock.progress)

        def loss(params: Any, key: jax.Array, scenes: Drive) -> tuple[jax.Array, Metrics]:
            means = jax.tree.map(jnp.mean, self.errors(key, params, lane, scenes))
            return means["loss"], means

        def update(learner: tuple[Packed, Any], keys: jax.Array) -> tuple[Any, Metrics]:
            params, moments = learner
            numbers = jax.random.randint(keys[0], (self.batch_size,), 0, self.frames, jnp.int32)
            scenes = self.scenes(jax.vmap(jax.random.fold_in, (None, 0))(dataset, numbers), lane)
            gradient, metrics = jax.grad(loss, has_aux=True)(params.unpack(), keys[1], scenes)
            gradient = clock.mean(params.like(gradient))
            params, moments, norm = optimizer.step(self.optimizing, rate, params, moments, gradient)
            return (params, moments), metrics | {"grad_norm": norm}

        start = optimizer.pack(self.optimizing, state.params), state.optimizer_state
        keys = jax.random.split(key, (self.updates, 2))
        (params, moments), metrics = loops.repeat(update, start, keys)
        state = Learner(params.unpack(), moments, state.dataset)
        return state, envs, metrics | {"learning_rate": rate}

    def scenes(self, keys: jax.Array, lane: Lane) -> Drive:
        def scene(key: jax.Array) -> Drive:
            # Poses near the middle are the likeliest, as in driving.
            key, reach_key = jax.random.split(key)
            reach = jax.random.uniform(reach_key, (2,), jnp.float32, minval=0.3)
            return lane.place(key, reach[0] * self.max_offset, reach[1] * self.max_angle)

        return jax.vmap(scene)(keys)

    def play_episodes(self, key: jax.Array, policy: Any, env: Env, episodes: int) -> Episodes:
        """Each is one fresh frame, and its return is minus its loss."""
        size = min(episodes, _EVALUATED_AT_ONCE)

        def some(keys: jax.Array) -> Metrics:
            return self.errors(keys[0], policy, _lane(env), self.scenes(keys[1:], _lane(env)))

        errors = jax.lax.map(some, jax.random.split(key, (-(-episodes // size), 1 + size)))
        errors = jax.tree.map(lambda x: x.ravel()[:episodes], errors)
        return Episodes(-errors["loss"], jnp.ones(episodes, jnp.int32), errors)

    def frozen(self, policy: dict[str, Any]) -> FrozenEncoder:
        scales, shape = self.output_scales, self.frame_shape
        return FrozenEncoder(policy["encoder"], self.encoder, scales, shape)

    def act(self, policy: dict[str, Any], observations: jax.Array) -> jax.Array:
        """The encodings."""
        return self.frozen(policy)(observations)

    def choose_actions(self, key: jax.Array, policy: Any, env: Env, states: Any) -> jax.Array:
        raise UsageError(
            "An encoder does not drive. Train on it with: jaxrl train ddpg lane encoder=DIR"
        )

    def sheet(self, policy: dict[str, Any], lane: Lane) -> np.ndarray | None:
        """A picture of what it has learned, if it has one."""
        return None

    def policy(self, state: Learner) -> dict[str, Any]:
        return state.params

    def with_policy(self, state: Learner, policy: dict[str, Any]) -> Learner:
        return state._replace(params=policy)

    def check(self, env: Env) -> None:
        bare = env.env if isinstance(env, TimeLimit) else env
        if not isinstance(bare, Lane) or bare.observation != "camera":
            raise UsageError(
                "Pretraining needs lane with env.observation=camera, and without frame_stack, "
                "action_repeat, clip_rewards or an encoder."
            )

    @property
    def steps_per_iteration(self) -> int:
        return self.updates * self.batch_size

    @property
    def updates_per_iteration(self) -> int:
        return self.updates


def _lane(env: Env) -> Lane:
    assert isinstance(env.unwrapped, Lane)
    return env.unwrapped
