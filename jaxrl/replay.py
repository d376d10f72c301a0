"""Replay on the device: a ring of rollouts, sampled as n-step transitions.

The write position follows from the iteration, which a whole population shares. A position of each
member's own would turn the in-place write into a scatter under `vmap`.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_envs import Space, Transition


class Sample(NamedTuple):
    """Up to n steps as one: its target is `reward + discount * value(next_observation)`."""

    observation: jax.Array
    action: jax.Array
    reward: jax.Array  # the discounted sum
    discount: jax.Array  # 0 after termination, but not after truncation
    next_observation: jax.Array


class Replay(NamedTuple):
    """The shape of a ring. The ring itself is a `Transition`, each field [capacity, ...].

    Steps lie in order of time and then of environment, so the next of an episode is `num_envs` on.
    """

    rollouts: int
    rollout_steps: int
    num_envs: int

    @property
    def rollout_size(self) -> int:
        return self.rollout_steps * self.num_envs

    @property
    def capacity(self) -> int:
        return self.rollouts * self.rollout_size

    @property
    def _spare(self) -> int:
        """XLA's CPU compiler copies a whole array to write one element, so a lone step is written
        twice, and the ring has room for that."""
        return int(self.rollout_size == 1)

    @property
    def _places(self) -> int:
        return self.rollouts + self._spare

    def empty(self, observations: Space, actions: Space) -> Transition:
        def column(dtype: str, shape: tuple[int, ...] = ()) -> jax.Array:
            return jnp.zeros((self.capacity + 2 * self._spare, *shape), dtype)

        return Transition(
            observation=column(observations.dtype, observations.shape),
            action=column(actions.dtype, actions.shape),
            reward=column("float32"),
            next_observation=column(observations.dtype, observations.shape),
            terminated=column("bool"),
            truncated=column("bool"),
        )

    def add(self, ring: Transition, rollout: Transition, iteration: jax.Array) -> Transition:
        """Store the rollout of this iteration, counted from 0, in place of the oldest."""
        start = iteration % self._places * self.rollout_size

        def write(column: jax.Array, new: jax.Array) -> Any:
            new = new.reshape(-1, *column.shape[1:]).astype(column.dtype)
            return _writer(0)(column, jnp.concatenate([new] * (1 + self._spare)), start)

        return Transition(*map(write, ring, rollout))

    def sample(
        self,
        ring: Transition,
        key: jax.Array,
        iteration: jax.Array,
        *,
        size: int,
        n_step: int,
        gamma: float | jax.Array,
    ) -> Sample:
        """Uniform samples, after this iteration's `add`.

        A window stops early where its episode ends or the stored steps do.
        """
        newest = (iteration % self._places + 1) * self.rollout_size - 1
        stored = (jnp.minimum(iteration, self.rollouts - 1) + 1) * self.rollout_size
        age = jax.random.randint(key, (size,), 0, stored, jnp.int32)

        def read(column: jax.Array, steps_on: int | jax.Array) -> jax.Array:
            index = newest - jnp.maximum(age - steps_on * self.num_envs, 0)
            index = jnp.where(index < 0, index + self._places * self.rollout_size, index)
            return column.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

        offsets = jnp.arange(n_step, dtype=jnp.int32)[:, None]
        at_head = age < (offsets + 1) * self.num_envs
        stops = read(ring.terminated, offsets) | read(ring.truncated, offsets) | at_head
        last = jnp.where(stops, offsets, n_step - 1).min(axis=0)
        powers = jnp.float32(gamma) ** jnp.arange(n_step + 1, dtype=jnp.float32)
        rewards = jnp.where(offsets <= last, powers[:-1, None] * read(ring.reward, offsets), 0)
        return Sample(
            observation=read(ring.observation, 0),
            action=read(ring.action, 0),
            reward=rewards.sum(axis=0),
            discount=jnp.where(read(ring.terminated, last), 0, powers[last + 1]),
            next_observation=read(ring.next_observation, last),
        )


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
