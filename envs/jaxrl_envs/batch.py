"""Many copies of one environment, each starting again as soon as its episode ends."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_envs.env import Env
from jaxrl_envs.wrappers import select


class Transition(NamedTuple):
    """One step of every copy. Each field has a leading axis of copies."""

    observation: jax.Array
    action: jax.Array
    reward: jax.Array
    next_observation: jax.Array  # the episode's true last one where it ended, not the next's first
    terminated: jax.Array
    truncated: jax.Array  # never together with `terminated`


class Slots(NamedTuple):
    """Everything that changes in a batch. Each leaf has a leading axis of copies."""

    state: Any
    observation: jax.Array  # of `state`: what to act on next
    score: jax.Array  # of the episode under way
    finished_score: jax.Array  # the sum over finished episodes
    finished_episodes: jax.Array


class Batch(NamedTuple):
    """An environment with the state of its copies. It is a pytree, so a scan can carry it."""

    env: Env
    slots: Slots

    @classmethod
    def reset(cls, env: Env, key: jax.Array, size: int) -> "Batch":
        state = jax.vmap(env.reset)(jax.random.split(key, size))
        zeros = jnp.zeros(size, jnp.float32)
        observation = jax.vmap(env.observe)(state)
        return cls(env, Slots(state, observation, zeros, zeros, jnp.zeros(size, jnp.int32)))

    @property
    def observation(self) -> jax.Array:
        return self.slots.observation

    def step(self, key: jax.Array, action: jax.Array) -> tuple["Batch", Transition]:
        keys = jax.random.split(key, (2, len(self.observation)))
        slots, transition = jax.vmap(self._step_slot)(keys[0], keys[1], self.slots, action)
        return Batch(self.env, slots), transition

    def _step_slot(
        self, step_key: jax.Array, reset_key: jax.Array, slot: Slots, action: jax.Array
    ) -> tuple[Slots, Transition]:
        env = self.env
        step = env.step(step_key, slot.state, action).completed()
        state = select(step.done, env.reset(reset_key), step.state)
        score = slot.score + step.score
        after = Slots(
            state,
            env.observe(state),
            jnp.where(step.done, 0, score),
            slot.finished_score + jnp.where(step.done, score, 0),
            slot.finished_episodes + step.done,
        )
        last = env.observe(step.state)
        return after, Transition(
            slot.observation, action, step.reward, last, step.terminated, step.truncated
        )
