"""Tabular Q-learning (Watkins 1989) over many environments at once."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxrl.agents.agent import Agent, Clock
from jaxrl.learning import exploration, returns, schedules
from jaxrl.learning.loops import Metrics
from jaxrl_envs import Batch, Env, Transition, UsageError, count, group, number, numbering
from jaxrl_envs.settings import INT32_MAX


class StepSizeSettings(schedules.ScheduleSettings):
    learning_rate: float = number(0.1, "The step size of one visit, at the start.", ge=0, le=1)


class QLearning(Agent):
    """Tabular Q-learning, for discrete observations and actions.

    The state, which is also the policy, is the table: [observations, actions].
    """

    rollout_steps: int = count(1, "Vector steps between updates of the table.")
    exploring: exploration.EpsilonSettings = group()
    schedule: StepSizeSettings = group()
    initial_value: float = number(0.0, "Fills the table; a high one makes the agent explore.")

    takes_legal_actions: ClassVar[bool] = True

    def check(self, env: Env) -> None:
        if numbering.size(env.observation_space) > INT32_MAX:
            raise UsageError(
                f"q_learning needs discrete observations, and a row for each, but those of "
                f"{type(env.unwrapped).__name__} are too many for a table. Try dqn."
            )
        self.require_one_return(env)
        self.require_discrete_actions(env)
        super().check(env)

    def init(self, key: jax.Array) -> jax.Array:
        shape = (int(numbering.size(self.observation_space)), self.num_actions)
        return jnp.full(shape, self.initial_value, jnp.float32)

    def action_values(self, policy: jax.Array, observations: Any) -> jax.Array:
        return policy[numbering.number_of(self.observation_space, observations)]

    def act(self, policy: jax.Array, observations: Any) -> jax.Array:
        best = exploration.greedy(self.action_values(policy, observations))
        return numbering.value_of(self.action_space, best)

    def step(
        self, key: jax.Array, state: jax.Array, envs: Batch, clock: Clock
    ) -> tuple[jax.Array, Batch, Metrics]:
        epsilon = exploration.epsilon(self.exploring, clock.progress)

        def behave(key: jax.Array, observations: Any, legal: jax.Array | None = None) -> jax.Array:
            values = self.action_values(state, observations)
            chosen = exploration.epsilon_greedy(key, values, epsilon, legal)
            return numbering.value_of(self.action_space, chosen)

        envs, rollout = self.collect(key, envs, behave)
        table, metrics = self.update(state, rollout, clock)
        return table, envs, metrics | {"epsilon": epsilon}

    def update(
        self, table: jax.Array, steps: Transition, clock: Clock
    ) -> tuple[jax.Array, Metrics]:
        """Move each visited cell toward the mean of its targets.

        k visits at step size α move it 1 − (1 − α)ᵏ of the way, as they would one after another.
        Adding up their steps would overshoot, and keeping the last would waste the rest.
        """
        rows = numbering.number_of(self.observation_space, steps.observation)
        cells = (rows, numbering.number_of(self.action_space, steps.action))
        discount = jnp.where(steps.terminated, 0, self.gamma)
        values, legal = self.action_values(table, steps.next_observation), steps.next_legal
        future = values.max(axis=-1, where=legal, initial=-jnp.inf)
        future = future if legal is None else jnp.where(legal.any(axis=-1), future, 0)
        error = returns.td_target(steps.reward, discount, future) - table[cells]
        tally = jnp.zeros((*table.shape, 2), table.dtype)
        tally = clock.sum(tally.at[cells].add(jnp.stack([error, jnp.ones_like(error)], axis=-1)))
        errors, visits = tally[..., 0], tally[..., 1]
        rate = schedules.learning_rate(self.schedule, clock.progress)
        share = -jnp.expm1(visits * jnp.log1p(-rate))
        change = jnp.where(visits > 0, share * errors / jnp.maximum(visits, 1), 0)
        metrics = {"loss": jnp.mean(error**2) / 2, "q_mean": table[cells].mean()}
        return table + change, metrics | {"learning_rate": rate}
