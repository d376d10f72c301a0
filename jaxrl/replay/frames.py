"""Replay for images: each frame is held once, however many stacks and steps it is part of."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.replay.steps import Replay, Ring, take
from jaxrl_envs import Transition
from jaxrl_envs.history import History


class Frames(NamedTuple):
    """A step's next frame is the following step's own, with two exceptions. After termination
    there is no need of one. Each frame is flat."""

    seen: jax.Array  # [slots, frame] the newest frame of each step's observation
    cut_off: jax.Array  # [periods × environments, frame] the last frames of truncated episodes
    newest: jax.Array  # [environments, frame] what the latest steps led to


@dataclasses.dataclass(frozen=True)
class FrameReplay(Replay):
    history: History

    @property
    def _stack(self) -> int:
        return max(self.history.stacked, 1)

    @property
    def _places(self) -> int:
        """The oldest step that can be sampled needs the frames before it."""
        return super()._places + math.ceil((self._stack - 1) / self.rollout_steps)

    @property
    def _laps(self) -> int:
        """A period may hold steps of two laps of the ring, which then need a row each."""
        return min(self.history.truncation_gap, 2)

    def _no_observations(self) -> Frames:
        space = self.observation_space
        size = math.prod(space.shape) // self._stack
        periods = math.ceil(self._places * self.rollout_steps / self.history.truncation_gap)
        return Frames(
            self._column(space.dtype, (size,)),
            jnp.zeros((self._laps * periods * self.num_envs, size), space.dtype),
            jnp.zeros((self.num_envs, size), space.dtype),
        )

    def _add_observations(
        self, stored: Frames, rollout: Transition, iteration: jax.Array
    ) -> Frames:
        seen, led_to = (
            observations.reshape(self.rollout_size, self._stack, -1)[:, -1]
            for observations in (rollout.observation, rollout.next_observation)
        )
        ages = jnp.arange(self.rollout_size, dtype=jnp.int32)[::-1]
        rows = jnp.where(
            rollout.truncated.ravel(), self._cut_off_row(ages, iteration), len(stored.cut_off)
        )
        return Frames(
            self._write(stored.seen, seen, iteration),
            stored.cut_off.at[rows].set(led_to, mode="drop"),
            led_to[-self.num_envs :],
        )

    def _observations(
        self, ring: Ring, age: jax.Array, last_age: jax.Array, iteration: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        frames: Frames = ring.observations
        after = self._frames(ring, last_age, iteration, self._stack - 1)
        following = take(
            frames.seen, self._slot(jnp.maximum(last_age - self.num_envs, 0), iteration)
        )
        at_head = (last_age < self.num_envs)[:, None]
        truncated = take(ring.truncated, self._slot(last_age, iteration))[:, None]
        following = jnp.where(
            at_head, take(frames.newest, self.num_envs - 1 - last_age % self.num_envs), following
        )
        following = jnp.where(
            truncated, take(frames.cut_off, self._cut_off_row(last_age, iteration)), following
        )
        shape = (len(age), *self.observation_space.shape)
        return (
            self._frames(ring, age, iteration, self._stack).reshape(shape),
            jnp.concatenate([after, following[:, None]], axis=1).reshape(shape),
        )

    def _frames(self, ring: Ring, age: jax.Array, iteration: jax.Array, count: int) -> jax.Array:
        """[samples, count, frame]: those up to a step, with its episode's first for any before."""
        held = (jnp.minimum(iteration, self._places - 1) + 1) * self.rollout_size
        back = jnp.arange(count, dtype=jnp.int32)
        earlier = age[:, None] + (back + 1) * self.num_envs
        slots = self._slot(jnp.minimum(earlier, held - 1), iteration)
        ends = take(ring.terminated, slots) | take(ring.truncated, slots) | (earlier >= held)
        reach = jnp.where(ends, back, count).min(axis=1, keepdims=True, initial=count)
        ages = age[:, None] + jnp.minimum(back[::-1], reach) * self.num_envs
        return take(ring.observations.seen, self._slot(ages, iteration))

    def _cut_off_row(self, age: jax.Array, iteration: jax.Array) -> jax.Array:
        """An environment is truncated at most once in any period of `truncation_gap` steps."""
        slot, gap = self._slot(age, iteration), self.history.truncation_gap
        this_lap = age < (iteration % self._places + 1) * self.rollout_size
        lap = (iteration // self._places + this_lap) % self._laps
        period = slot // self.num_envs // gap
        return (self._laps * period + lap) * self.num_envs + slot % self.num_envs
