"""Many copies of one environment, each starting again as soon as its episode ends."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_envs import faults
from jaxrl_envs.barrier import computed_once
from jaxrl_envs.env import Env, Step
from jaxrl_envs.host import env as host
from jaxrl_envs.wrappers import select

_RESTART_GROUPS = 16


class Transition(NamedTuple):
    """One step of every copy. Each field has a leading axis of copies."""

    observation: Any  # what the action was chosen on
    action: jax.Array  # the action that was taken
    reward: jax.Array  # what it earned
    next_observation: Any  # what followed; where an episode ended, its true last observation
    terminated: jax.Array  # true where the task ended
    truncated: jax.Array  # true where the episode was cut short; never together with `terminated`
    next_legal: Any = None  # the mask that goes with `next_observation`, if there is one


class BatchState(NamedTuple):
    """Everything that changes in a batch. Each leaf has a leading axis of copies."""

    env_state: Any
    observation: Any  # of `env_state`: what to act on next
    score: jax.Array  # of the episode under way
    finished_score: jax.Array  # the sum over finished episodes
    finished_episodes: jax.Array
    fault: jax.Array  # see `faults.record`


class Batch(NamedTuple):
    """An environment with the state of its copies. It is a pytree, so a scan can carry it."""

    env: Env  # the environment that is copied
    state: BatchState  # the state of every copy

    @classmethod
    def reset(cls, env: Env, key: jax.Array, size: int) -> "Batch":
        """Make `size` copies of `env`, each at the start of an episode."""
        state = reset_each(key, env, size)
        scores, counts = jnp.zeros(size, jnp.float32), jnp.zeros(size, jnp.int32)
        observation = jax.vmap(env.observe)(state)
        return cls(env, BatchState(state, observation, scores, scores, counts, counts))

    @property
    def observation(self) -> Any:
        """Each copy's observation to act on next."""
        return self.state.observation

    @property
    def legal_actions(self) -> jax.Array | None:
        """[copies, actions] to go with `observation`, or None if every action is always legal."""
        return jax.vmap(self.env.legal_actions)(self.state.env_state)

    def step(self, key: jax.Array, action: jax.Array) -> tuple["Batch", Transition]:
        """Step each copy, and restart any that ends. Give the new batch and the `Transition`."""
        (env, before), action = self, computed_once(action)
        step = _taken_once(step_each(key, env, before.env_state, action))
        keys = jax.random.split(key, (2, len(action)))[1]  # the first half are the step's
        last, score = computed_once(jax.vmap(env.observe)(step.state)), before.score + step.score

        state, observation = _restart(env, keys, step.done, step.state, last)

        space = env.observation_space
        last = faults.without_wrecks(space, last, step.terminated)
        legal = jax.vmap(env.legal_actions)(step.state)
        taken = Transition(
            before.observation, action, step.reward, last, step.terminated, step.truncated, legal
        )
        is_over = step.done & ~host.game_goes_on(env, step.state) if env.on_host else step.done
        after = BatchState(
            state,
            observation,
            jnp.where(is_over, 0, score),
            before.finished_score + jnp.where(is_over, score, 0),
            before.finished_episodes + is_over,
            faults.record(before.fault, space, before.observation, action, step.reward, last),
        )
        return Batch(env, after), taken


def reset_each(key: jax.Array, env: Env, size: int) -> Any:
    return jax.vmap(env.reset)(jax.random.split(key, size))


def step_each(key: jax.Array, env: Env, states: Any, actions: jax.Array) -> Step:
    """One step of a batch of states, with no reset."""
    keys = jax.random.split(key, len(actions))
    return jax.vmap(lambda *each: env.step(*each).completed())(keys, states, actions)


def _taken_once(step: Step) -> Step:
    """A GPU would otherwise take it anew in each kernel that reads it, from copies of the state."""
    state, terminated, truncated = jax.lax.optimization_barrier(step[:1] + step[2:4])
    return Step(state, step.reward, terminated, truncated, step.score)


def _restart(env: Env, keys: jax.Array, done: jax.Array, *copies: Any) -> Any:
    """Give the copies that are done a first state and observation."""
    if env.on_host:
        return host.restart(env, keys, done, *copies)
    every, few = (functools.partial(how, env, keys, done) for how in (_restart_all, _restart_few))
    if env.reset_is_costly == "cpu":
        return jax.lax.platform_dependent(*copies, cpu=few, default=every)
    return few(*copies) if env.reset_is_costly else every(*copies)


def _restart_all(env: Env, keys: jax.Array, done: jax.Array, state: Any, last: Any) -> Any:
    first = jax.vmap(env.reset)(keys)
    return jax.vmap(select)(done, (first, jax.vmap(env.observe)(first)), (state, last))


def _restart_few(env: Env, keys: jax.Array, done: jax.Array, *copies: Any) -> Any:
    size = len(done)

    def restart(carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        (chosen,) = jnp.nonzero(carry[1], size=-(-size // _RESTART_GROUPS), fill_value=size)
        state = jax.vmap(env.reset)(keys[jnp.minimum(chosen, size - 1)])
        fresh = (state, jax.vmap(env.observe)(state)), jnp.zeros(len(chosen), bool)
        return jax.tree.map(lambda old, new: old.at[chosen].set(new, mode="drop"), carry, fresh)

    return jax.lax.while_loop(lambda carry: carry[1].any(), restart, (copies, done))[0]
