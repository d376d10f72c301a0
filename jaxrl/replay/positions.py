"""A circular buffer of searched positions, whose value targets are revised as their games go on."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl.replay.table import take
from jaxrl_envs import Space
from jaxrl_envs.spaces import map_parts


class Positions(NamedTuple):
    """Each field is [steps, num_envs, ...].

    Once the next position is stored, `target` becomes `own_part + carry × that one's target`.
    """

    observation: Any
    weights: jax.Array  # the search's policy
    target: jax.Array  # the value to learn, for the player to move
    own_part: jax.Array
    carry: jax.Array  # 0 at the end of a game

    @classmethod
    def empty(cls, steps: int, num_envs: int, observations: Space, actions: int) -> Self:
        zeros = jnp.zeros((steps, num_envs), jnp.float32)
        return cls(
            map_parts(lambda x: jnp.zeros((steps, num_envs, *x.shape), x.dtype), observations),
            jnp.zeros((steps, num_envs, actions), jnp.float32),
            *[zeros] * 3,
        )

    def add(self, rollout: "Positions", iteration: jax.Array, longest_game: int) -> Self:
        """Store this iteration's rollout in place of the oldest, and pass its news back in time."""
        steps, new = len(self.target), len(rollout.target)
        start = iteration % (steps // new) * new
        stored: Self = jax.tree.map(
            lambda old, rows: jax.lax.dynamic_update_slice_in_dim(old, rows, start, 0),
            self,
            rollout,
        )

        def revise(later: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            target = step[0] + step[1] * later
            return target, target

        ages = jnp.arange(1, min(steps, new + longest_game), dtype=jnp.int32)
        earlier = (start + new - 1 - ages) % steps
        parts = take(stored.own_part, earlier), take(stored.carry, earlier)
        _, targets = jax.lax.scan(revise, rollout.target[-1], parts)
        return stored._replace(target=stored.target.at[earlier].set(targets, unique_indices=True))

    def sample(
        self, key: jax.Array, steps_taken: jax.Array, size: int
    ) -> tuple[Any, jax.Array, jax.Array]:
        """Observations, weights and targets, drawn uniformly."""
        steps, num_envs = self.target.shape
        stored = jnp.minimum(steps_taken, steps) * num_envs
        slots = jax.random.randint(key, (size,), 0, stored, jnp.int32)
        return jax.tree.map(lambda x: take(x.reshape(-1, *x.shape[2:]), slots), self[:3])
