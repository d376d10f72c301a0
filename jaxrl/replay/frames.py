"""Replay for images: each frame is held once, however many stacks and steps it is part of."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from jaxrl.replay.steps import BEFORE_LOST, LOST, TRUNCATED, Replay
from jaxrl.replay.table import Columns, take
from jaxrl_envs import Space, Transition
from jaxrl_envs.history import History
from jaxrl_envs.spaces import ArraySpace, by_part, parts


def images_in(space: Space) -> dict[str, ArraySpace]:
    return {k: x for k, x in parts(space).items() if x.dtype == "uint8" and len(x.shape) in (3, 4)}


@dataclasses.dataclass(frozen=True)
class FrameReplay(Replay):
    """Each image has one array of flat frames, so that any stack is a single gather. Its rows:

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
    def _plain_parts(self) -> dict[str, ArraySpace]:
        return {k: x for k, x in super()._plain_parts.items() if k not in self._images}

    @property
    def _images(self) -> dict[str, ArraySpace]:
        return images_in(self.observation_space)

    def empty(self) -> Columns:
        periods = math.ceil(self._places * self.rollout_steps / self.history.truncation_gap)
        rows = self._slots + (1 + self._laps * periods) * self.num_envs
        return super().empty() | {
            f"frames{name}": jnp.zeros((rows, math.prod(space.shape) // self._stack), space.dtype)
            for name, space in self._images.items()
        }

    def add(self, stored: Columns, rollout: Transition, iteration: jax.Array) -> Columns:
        ages = jnp.arange(self.rollout_size, dtype=jnp.int32)[::-1]
        rows = self._next_row(ages, rollout.truncated.ravel(), iteration)
        sides = rollout.observation, rollout.next_observation
        after = super().add(stored, rollout, iteration)
        for name in self._images:
            frames, shape = stored[f"frames{name}"], (self.rollout_size, self._stack, -1)
            seen, led_to = (by_part(self.observation_space, x)[name].reshape(shape) for x in sides)
            own = jnp.where(rows < self._slots, len(frames), rows)  # or it is another step's frame
            frames = self._write(frames, seen[:, -1], iteration)
            after[f"frames{name}"] = frames.at[own].set(led_to[:, -1], mode="drop")
        return after

    def break_off(self, stored: Columns, iteration: jax.Array) -> Columns:
        """No row is sure to be free for the frame that the last step led to, so that step is lost.

        Its own frame stays, as the last of an episode that now ends one step earlier.
        """
        newest = jnp.arange(self.num_envs, dtype=jnp.int32)
        is_under_way = self._read(stored, "ending", newest, iteration) == 0
        stored = self._end(stored, iteration, 1, BEFORE_LOST, is_under_way)
        return self._end(stored, iteration, 0, LOST)

    def _is_whole(self, stored: Columns, age: jax.Array, iteration: jax.Array) -> jax.Array | None:
        if not self.history.may_break_off:
            return None
        return self._read(stored, "ending", age, iteration) != LOST

    def _observations(
        self, stored: Columns, age: jax.Array, last_age: jax.Array, iteration: jax.Array
    ) -> list[Columns]:
        truncated = self._read(stored, "ending", last_age, iteration) == TRUNCATED
        following = self._next_row(last_age, truncated, iteration)
        after = jnp.column_stack([self._stack_rows(stored, last_age, iteration)[:, 1:], following])
        sides = super()._observations(stored, age, last_age, iteration)
        for side, rows in zip(
            sides, (self._stack_rows(stored, age, iteration), after), strict=True
        ):
            for name, space in self._images.items():
                side[name] = take(stored[f"frames{name}"], rows).reshape(len(age), *space.shape)
        return sides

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
