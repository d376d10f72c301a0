"""Many copies of one environment, each starting again as soon as its episode ends."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_envs.env import Env, Step
from jaxrl_envs.wrappers import select

_RESTART_GROUPS = 16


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
        state = reset_each(key, env, size)
        zeros = jnp.zeros(size, jnp.float32)
        observation = jax.vmap(env.observe)(state)
        return cls(env, Slots(state, observation, zeros, zeros, jnp.zeros(size, jnp.int32)))

    @property
    def observation(self) -> jax.Array:
        return self.slots.observation

    def step(self, key: jax.Array, action: jax.Array) -> tuple["Batch", Transition]:
        env, slots = self
        step = step_each(key, env, slots.state, action)
        keys = jax.random.split(key, (2, len(action)))[1]  # the first half are the step's
        last, score = jax.vmap(env.observe)(step.state), slots.score + step.score

        if env.reset_is_costly:
            state, observation = _restart_few(env, keys, step.done, (step.state, last))
        else:
            state = jax.vmap(select)(step.done, jax.vmap(env.reset)(keys), step.state)
            observation = jax.vmap(env.observe)(state)
        after = Slots(
            state,
            observation,
            jnp.where(step.done, 0, score),
            slots.finished_score + jnp.where(step.done, score, 0),
            slots.finished_episodes + step.done,
        )
        return Batch(env, after), Transition(
            slots.observation, action, step.reward, last, step.terminated, step.truncated
        )


def reset_each(key: jax.Array, env: Env, size: int) -> Any:
    return jax.vmap(env.reset)(jax.random.split(key, size))


def step_each(key: jax.Array, env: Env, states: Any, actions: jax.Array) -> Step:
    """One step of a batch of states, with no reset."""
    keys = jax.random.split(key, len(actions))
    return jax.vmap(lambda *each: env.step(*each).completed())(keys, states, actions)


def _restart_few(env: Env, keys: jax.Array, done: jax.Array, copies: Any) -> Any:
    """Give the copies that are done a first state and observation, a few at a time."""
    size = len(done)

    def restart(carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        (chosen,) = jnp.nonzero(carry[1], size=-(-size // _RESTART_GROUPS), fill_value=size)
        state = jax.vmap(env.reset)(keys[jnp.minimum(chosen, size - 1)])
        fresh = (state, jax.vmap(env.observe)(state)), jnp.zeros(len(chosen), bool)
        return jax.tree.map(lambda old, new: old.at[chosen].set(new, mode="drop"), carry, fresh)

    return jax.lax.while_loop(lambda carry: carry[1].any(), restart, (copies, done))[0]
