"""Replay for images: each frame is held once, however many stacks and steps it is part of."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from jaxrl.replay.steps import TRUNCATED, Replay
from jaxrl.replay.table import Columns, take
from jaxrl_envs import Space, Transition
from jaxrl_envs.history import History


@dataclasses.dataclass(frozen=True)
class FrameReplay(Replay):
    """`frames` is one array of flat frames, so that any stack is a single gather. Its rows:

    1. for each slot, the newest frame of that step's observation;
    2. for each environment, the frame that its latest step led to;
    3. the last frames of truncated episodes. After termination there is no need of one.
    """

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
        """A period may hold steps of two laps of the buffer, which then need a row each."""
        return min(self.history.truncation_gap, 2)

    @property
    def _observation_fields(self) -> dict[str, Space]:
        return {}

    def empty(self) -> Columns:
        space = self.observation_space
        periods = math.ceil(self._places * self.rollout_steps / self.history.truncation_gap)
        rows = self._slots + (1 + self._laps * periods) * self.num_envs
        frames = jnp.zeros((rows, math.prod(space.shape) // self._stack), space.dtype)
        return super().empty() | {"frames": frames}

    def add(self, stored: Columns, rollout: Transition, iteration: jax.Array) -> Columns:
        frames = stored["frames"]
        seen, led_to = (
            observations.reshape(self.rollout_size, self._stack, -1)[:, -1]
            for observations in (rollout.observation, rollout.next_observation)
        )
        ages = jnp.arange(self.rollout_size, dtype=jnp.int32)[::-1]
        rows = self._next_row(ages, rollout.truncated.ravel(), iteration)
        rows = jnp.where(rows < self._slots, len(frames), rows)  # it is another step's own frame
        frames = self._write(frames, seen, iteration).at[rows].set(led_to, mode="drop")
        return super().add(stored, rollout, iteration) | {"frames": frames}

    def _observations(
        self, stored: Columns, age: jax.Array, last_age: jax.Array, iteration: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        truncated = self._read(stored, "ending", last_age, iteration) == TRUNCATED
        following = self._next_row(last_age, truncated, iteration)
        after = jnp.column_stack([self._stack_rows(stored, last_age, iteration)[:, 1:], following])
        shape = (len(age), *self.observation_space.shape)
        return (
            take(stored["frames"], self._stack_rows(stored, age, iteration)).reshape(shape),
            take(stored["frames"], after).reshape(shape),
        )

    def _stack_rows(self, stored: Columns, age: jax.Array, iteration: jax.Array) -> jax.Array:
        """[samples, stack]: the frames up to a step, with its episode's first for any before."""
        held = (jnp.minimum(iteration, self._places - 1) + 1) * self.rollout_size
        back = jnp.arange(self._stack, dtype=jnp.int32)
        earlier = age[:, None] + (back + 1) * self.num_envs
        ends = self._read(stored, "ending", jnp.minimum(earlier, held - 1), iteration) > 0
        reach = jnp.where(ends | (earlier >= held), back, self._stack).min(axis=1, keepdims=True)
        return self._slot(age[:, None] + jnp.minimum(back[::-1], reach) * self.num_envs, iteration)

    def _next_row(self, age: jax.Array, truncated: jax.Array, iteration: jax.Array) -> jax.Array:
        """Where the frame is that a step led to."""
        slot = self._slot(age, iteration)
        latest = self._slots + slot % self.num_envs
        # An environment is truncated at most once in any period of `truncation_gap` steps.
        period = slot // self.num_envs // self.history.truncation_gap
        this_lap = age < (iteration % self._places + 1) * self.rollout_size
        lap = (iteration // self._places + this_lap) % self._laps
        cut_off = latest + (1 + self._laps * period + lap) * self.num_envs
        usual = jnp.where(age < self.num_envs, latest, self._slot(age - self.num_envs, iteration))
        return jnp.where(truncated, cut_off, usual)
