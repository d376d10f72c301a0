"""A ring of rollouts, sampled as n-step transitions.

The write position follows from the iteration, which a whole population shares. A position of each
member's own would turn the in-place write into a scatter under `vmap`.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_envs import Space, Transition
from jaxrl_envs.barrier import apart

# One column, as XLA's CPU compiler would copy one that holds a constant, such as never terminating.
TERMINATED, TRUNCATED = 1, 2


class Sample(NamedTuple):
    """Up to n steps as one: its target is `reward + discount * value(next_observation)`."""

    observation: jax.Array
    action: jax.Array
    reward: jax.Array  # the discounted sum
    discount: jax.Array  # 0 after termination, but not after truncation
    next_observation: jax.Array


class Ring(NamedTuple):
    """Steps in order of time and then of environment, so an episode's next is `num_envs` on."""

    observations: Any  # however the kind of replay stores them
    action: jax.Array  # [slots, *action]
    reward: jax.Array  # [slots]
    ending: jax.Array  # [slots] 0, TERMINATED or TRUNCATED


@dataclasses.dataclass(frozen=True)
class Replay:
    """The shape of a ring, and what can be done with one. A step's *age* is 0 for the newest."""

    observation_space: Space
    action_space: Space
    rollouts: int
    rollout_steps: int
    num_envs: int

    @property
    def rollout_size(self) -> int:
        return self.rollout_steps * self.num_envs

    @property
    def capacity(self) -> int:
        return self.rollouts * self.rollout_size

    def empty(self) -> Ring:
        action = self._column(self.action_space.dtype, self.action_space.shape)
        return Ring(self._no_observations(), action, self._column("float32"), self._column("int8"))

    def add(self, ring: Ring, rollout: Transition, iteration: jax.Array) -> Ring:
        """Store the rollout of this iteration, counted from 0, in place of the oldest."""
        ending = TERMINATED * rollout.terminated + TRUNCATED * rollout.truncated

        def write_rewards(iteration: jax.Array, column: jax.Array) -> jax.Array:
            return self._write(column, rollout.reward, iteration)

        return Ring(
            self._add_observations(ring.observations, rollout, iteration),
            self._write(ring.action, rollout.action, iteration),
            # A constant reward would be written inside the sampling, into a copy of the column.
            apart(write_rewards, jnp.asarray(iteration), ring.reward),
            self._write(ring.ending, ending, iteration),
        )

    def sample(
        self,
        ring: Ring,
        key: jax.Array,
        iteration: jax.Array,
        *,
        size: int,
        n_step: int,
        gamma: float | jax.Array,
        turns: int = 1,
    ) -> Sample:
        """Uniform samples, after this iteration's `add`.

        A window stops early where its episode ends or the stored steps do. Where players with
        rewards of their own take `turns`, a step is a whole round, from one player's side.
        """
        stored = (jnp.minimum(iteration, self.rollouts - 1) + 1) * self.rollout_size
        unanswered = jnp.minimum((turns - 1) * self.num_envs, stored - 1) if turns > 1 else 0
        age = jax.random.randint(key, (size,), unanswered, stored, jnp.int32)
        offsets = jnp.arange(n_step * turns, dtype=jnp.int32)[:, None]
        ages = age - offsets * self.num_envs
        window = self._slot(jnp.maximum(ages, 0), iteration)
        stops = (take(ring.ending, window) > 0) | (ages < self.num_envs)
        last = jnp.where(stops, offsets, len(offsets) - 1).min(axis=0)
        rounds, rewarded = (last + 1) // turns, window[turns - 1 :: turns]
        if turns > 1:  # back to the player's own last turn, if it has had another
            ends = (
                take(ring.ending, self._slot(age - last * self.num_envs, iteration)) == TERMINATED
            )
            last = jnp.where(ends | (rounds == 0), last, rounds * turns - 1)
        last_age = age - last * self.num_envs
        powers = jnp.float32(gamma) ** jnp.arange(n_step + 1, dtype=jnp.float32)
        rewards = jnp.where(
            offsets[:n_step] < rounds, powers[:-1, None] * take(ring.reward, rewarded), 0
        )
        terminated = take(ring.ending, self._slot(last_age, iteration)) == TERMINATED
        observation, next_observation = self._observations(ring, age, last_age, iteration)
        return Sample(
            observation,
            take(ring.action, self._slot(age, iteration)),
            rewards.sum(axis=0),
            jnp.where(terminated, 0, powers[rounds]),
            next_observation,
        )

    def _no_observations(self) -> Any:
        space = self.observation_space
        return self._column(space.dtype, space.shape), self._column(space.dtype, space.shape)

    def _add_observations(self, stored: Any, rollout: Transition, iteration: jax.Array) -> Any:
        before = self._write(stored[0], rollout.observation, iteration)
        return before, self._write(stored[1], rollout.next_observation, iteration)

    def _observations(
        self, ring: Ring, age: jax.Array, last_age: jax.Array, iteration: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """What was seen before one step, and after another."""
        before, after = ring.observations
        return take(before, self._slot(age, iteration)), take(
            after, self._slot(last_age, iteration)
        )

    @property
    def _doubled(self) -> int:
        """XLA's CPU compiler copies a whole array to write one element. So a lone step is written
        twice, into a ring with room to spare."""
        return int(self.rollout_size == 1)

    @property
    def _places(self) -> int:
        """For rollouts, some of which may be too old to be sampled."""
        return self.rollouts + self._doubled

    @property
    def _slots(self) -> int:
        return self._places * self.rollout_size + self._doubled

    def _column(self, dtype: str, shape: tuple[int, ...] = ()) -> jax.Array:
        return jnp.zeros((self._slots, *shape), dtype)

    def _write(self, column: jax.Array, new: jax.Array, iteration: jax.Array) -> jax.Array:
        new = new.reshape(-1, *column.shape[1:]).astype(column.dtype)
        start = iteration % self._places * self.rollout_size
        return _writer(0)(column, jnp.concatenate([new] * (1 + self._doubled)), start)

    def _slot(self, age: jax.Array, iteration: jax.Array) -> jax.Array:
        slot = (iteration % self._places + 1) * self.rollout_size - 1 - age
        return jnp.where(slot < 0, slot + self._places * self.rollout_size, slot)


def take(column: jax.Array, slots: jax.Array) -> jax.Array:
    return column.at[slots].get(mode="promise_in_bounds", wrap_negative_indices=False)


@functools.cache
def _writer(axis: int) -> Any:
    """`dynamic_update_slice` that stays one under `vmap`, where JAX would make it a scatter."""

    @jax.custom_batching.custom_vmap
    def write(column: jax.Array, new: jax.Array, start: jax.Array) -> jax.Array:
        return jax.lax.dynamic_update_slice_in_dim(column, new, start, axis)

    @write.def_vmap
    def _(size: int, batched: list[bool], *operands: jax.Array) -> tuple[jax.Array, bool]:
        *arrays, start = operands
        assert not batched[2], "a population shares its write position"
        column, new = (
            array if is_batched else jnp.broadcast_to(array, (size, *array.shape))
            for array, is_batched in zip(arrays, batched[:2], strict=True)
        )
        return _writer(axis + 1)(column, new, start), True

    return write
