"""Tabular Q-learning (Watkins 1989) over many environments at once."""

import jax
import jax.numpy as jnp

from jaxrl.agents.agent import Agent, Clock
from jaxrl.learning import exploration, returns, schedules
from jaxrl.learning.loops import Metrics
from jaxrl_envs import Batch, Discrete, Env, Transition, UsageError, count, group, number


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

    def check(self, env: Env) -> None:
        if not isinstance(env.observation_space, Discrete):
            raise UsageError(
                f"q_learning needs discrete observations, but {type(env.unwrapped).__name__} gives "
                f"arrays of shape {env.observation_space.shape}. Try dqn."
            )
        if env.own_rewards and env.num_players > 1:
            raise UsageError("q_learning cannot follow players with rewards of their own. Try dqn.")
        self.require_discrete_actions(env)
        super().check(env)

    def init(self, key: jax.Array) -> jax.Array:
        assert isinstance(self.observation_space, Discrete)
        shape = (self.observation_space.n, self.num_actions)
        return jnp.full(shape, self.initial_value, jnp.float32)

    def action_values(self, policy: jax.Array, observations: jax.Array) -> jax.Array:
        return policy[observations]

    def act(self, policy: jax.Array, observations: jax.Array) -> jax.Array:
        return exploration.greedy(policy[observations])

    def step(
        self, key: jax.Array, state: jax.Array, envs: Batch, clock: Clock
    ) -> tuple[jax.Array, Batch, Metrics]:
        epsilon = exploration.epsilon(self.exploring, clock.progress)

        def behave(key: jax.Array, observations: jax.Array) -> jax.Array:
            return exploration.epsilon_greedy(key, state[observations], epsilon)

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
        cells = (steps.observation, steps.action)
        discount = jnp.where(steps.terminated, 0, self.gamma)
        future = table[steps.next_observation].max(axis=-1)
        error = returns.td_target(steps.reward, discount, future) - table[cells]
        tally = jnp.zeros((*table.shape, 2), table.dtype)
        tally = clock.sum(tally.at[cells].add(jnp.stack([error, jnp.ones_like(error)], axis=-1)))
        errors, visits = tally[..., 0], tally[..., 1]
        rate = schedules.learning_rate(self.schedule, clock.progress)
        share = -jnp.expm1(visits * jnp.log1p(-rate))
        change = jnp.where(visits > 0, share * errors / jnp.maximum(visits, 1), 0)
        metrics = {"loss": jnp.mean(error**2) / 2, "q_mean": table[cells].mean()}
        return table + change, metrics | {"learning_rate": rate}
