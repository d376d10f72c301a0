"""A circular buffer of rollouts, sampled as n-step transitions.

The write position follows from the iteration, which a whole population shares. A position of each
member's own would turn the in-place write into a scatter under `vmap`.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.replay.table import Columns, Table, write
from jaxrl_envs import Box, Discrete, Space, Transition, numbering
from jaxrl_envs.spaces import ArraySpace, by_part, from_parts, parts

TERMINATED, TRUNCATED = 1, 2  # a step's `ending`, which is otherwise 0
BEFORE_LOST, LOST = 3, 4  # see `FrameReplay.break_off`
_SIDES = ("observation", "next_observation")


class Sample(NamedTuple):
    """Up to n steps as one: its target is `reward + discount * value(next_observation)`."""

    observation: Any
    action: jax.Array
    reward: jax.Array  # the discounted sum
    discount: jax.Array  # 0 after termination, but not after truncation
    next_observation: Any
    has_target: jax.Array | None = None  # not if it was cut off before its player's next turn
    next_legal: jax.Array | None = None  # [actions] with `next_observation`
    weight: jax.Array | None = None  # in the loss, if steps are drawn by priority
    slot: jax.Array | None = None  # where that priority is kept

    def seen_through(self, change: Callable[[Any], Any]) -> "Sample":
        before, after = change(self.observation), change(self.next_observation)
        return self._replace(observation=before, next_observation=after)


@dataclasses.dataclass(frozen=True)
class Replay:
    """The shape of a buffer, and what can be done with it. A step's *age* is 0 for the newest.

    Steps lie in order of time and then of environment, so an episode's next is `num_envs` on.
    """

    observation_space: Space
    action_space: ArraySpace
    rollouts: int
    rollout_steps: int
    num_envs: int
    has_masks: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def rollout_size(self) -> int:
        return self.rollout_steps * self.num_envs

    @property
    def capacity(self) -> int:
        return self.rollouts * self.rollout_size

    @functools.cached_property
    def table(self) -> Table:
        fields = {side + name: x for side in _SIDES for name, x in self._plain_parts.items()}
        fields |= {"action": self.action_space, "reward": Box(-np.inf, np.inf, ())}
        fields["ending"] = Discrete(5)
        if self.has_masks:
            fields["next_legal"] = Box(0, 1, (int(numbering.size(self.action_space)),), bool)
        return Table(fields)

    def empty(self) -> Columns:
        return self.table.empty(self._slots)

    def add(self, stored: Columns, rollout: Transition, iteration: jax.Array) -> Columns:
        """Store the rollout of this iteration, counted from 0, in place of the oldest."""
        ending = TERMINATED * rollout.terminated + TRUNCATED * rollout.truncated
        values = rollout._asdict() | {"ending": ending}
        for side in _SIDES:
            values |= {
                side + k: x for k, x in by_part(self.observation_space, values[side]).items()
            }
        new = self.table.columns(jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), values))
        return stored | {name: self._write(stored[name], x, iteration) for name, x in new.items()}

    def sample(
        self,
        stored: Columns,
        key: jax.Array,
        iteration: jax.Array,
        *,
        shape: tuple[int, ...],
        n_step: int,
        gamma: float | jax.Array,
        turns: int = 1,
        spared_rollouts: int = 0,
    ) -> Sample:
        """Uniform samples, after this iteration's `add`. A full buffer's oldest can be spared."""
        rollouts = jnp.minimum(iteration, self.rollouts - spared_rollouts - 1) + 1
        held = rollouts * self.rollout_size
        unanswered = jnp.minimum((turns - 1) * self.num_envs, held - 1) if turns > 1 else 0
        age = jax.random.randint(key, shape, unanswered, held, jnp.int32)
        return self.windows(stored, age, iteration, n_step, gamma, turns)

    def windows(
        self,
        stored: Columns,
        age: jax.Array,
        iteration: jax.Array,
        n_step: int,
        gamma: float | jax.Array,
        turns: int,
    ) -> Sample:
        """The samples that begin with the steps of these ages.

        A window stops early where its episode ends or the stored steps do. Where players with
        rewards of their own take `turns`, a step is a whole round, from one player's side.
        """

        def read(name: str, ages: jax.Array) -> jax.Array:
            return self._read(stored, name, ages, iteration)

        shape, age = age.shape, age.ravel()
        offsets = jnp.arange(n_step * turns, dtype=jnp.int32)[:, None]
        ages = age - offsets * self.num_envs
        window = jnp.maximum(ages, 0)
        stops = (read("ending", window) > 0) | (ages < self.num_envs)
        last = jnp.where(stops, offsets, len(offsets) - 1).min(axis=0) if len(offsets) > 1 else 0
        terminated = read("ending", age - last * self.num_envs) == TERMINATED
        rounds, has_target = (last + 1) // turns, self._is_whole(stored, age, iteration)
        if turns > 1:  # back to the player's own last turn, if it has had another
            has_target = terminated | (rounds > 0)
            last = jnp.where(terminated | (rounds == 0), last, rounds * turns - 1)
        powers = jnp.float32(gamma) ** jnp.arange(n_step + 1, dtype=jnp.float32)
        rewards = powers[:-1, None] * read("reward", window[turns - 1 :: turns])
        last_age = age - last * self.num_envs
        before, after = self._observations(stored, age, last_age, iteration)
        sample = Sample(
            from_parts(self.observation_space, before),
            read("action", age),
            jnp.where(offsets[:n_step] < rounds, rewards, 0).sum(axis=0),
            jnp.where(terminated, 0, powers[rounds]),
            from_parts(self.observation_space, after),
            has_target,
            read("next_legal", last_age) if self.has_masks else None,
        )
        return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), sample)

    def break_off(self, stored: Columns, iteration: jax.Array) -> Columns:
        """After this iteration's `add`, truncate the episodes under way."""
        return self._end(stored, iteration, 0, TRUNCATED)

    def _end(
        self, stored: Columns, iteration: jax.Array, back: int, ending: int, where: Any = True
    ) -> Columns:
        """Give an ending to each environment's step so far `back`, unless it has one."""
        ages = back * self.num_envs + jnp.arange(self.num_envs, dtype=jnp.int32)
        old = self._read(stored, "ending", ages, iteration)
        new = jnp.where(where & (old == 0), ending, old)
        return self.table.changed(stored, "ending", self._slot(ages, iteration), new)

    def _is_whole(self, stored: Columns, age: jax.Array, iteration: jax.Array) -> jax.Array | None:
        """Whether what a step led to is known, or None if it always is."""
        return None

    @property
    def _plain_parts(self) -> dict[str, ArraySpace]:
        """Those of an observation that are stored both before and after each step."""
        return parts(self.observation_space)

    def _observations(
        self, stored: Columns, age: jax.Array, last_age: jax.Array, iteration: jax.Array
    ) -> list[Columns]:
        """The parts of what was seen before one step, and after another."""
        return [
            {name: self._read(stored, side + name, at, iteration) for name in self._plain_parts}
            for side, at in zip(_SIDES, (age, last_age), strict=True)
        ]

    @property
    def _doubled(self) -> int:
        """XLA's CPU compiler copies a whole array to write one element. So a lone step is written
        twice, into a buffer with room to spare."""
        return int(self.rollout_size == 1)

    @property
    def _places(self) -> int:
        """For rollouts, some of which may be too old to be sampled."""
        return self.rollouts + self._doubled

    @property
    def _slots(self) -> int:
        return self._places * self.rollout_size + self._doubled

    def _write(self, column: jax.Array, new: jax.Array, iteration: jax.Array) -> jax.Array:
        start = iteration % self._places * self.rollout_size
        return write(column, jnp.concatenate([new] * (1 + self._doubled)), start)

    def _read(self, stored: Columns, name: str, age: jax.Array, iteration: jax.Array) -> jax.Array:
        return self.table.read(stored, name, self._slot(age, iteration))

    def _slot(self, age: jax.Array, iteration: jax.Array) -> jax.Array:
        slot = (iteration % self._places + 1) * self.rollout_size - 1 - age
        return jnp.where(slot < 0, slot + self._places * self.rollout_size, slot)
