"""Tabular Q-learning (Watkins 1989) over many environments at once."""

import jax
import jax.numpy as jnp

from jaxrl.agents.agent import Clock, Metrics
from jaxrl.agents.exploration import ValueAgent
from jaxrl.agents.schedules import ScheduledAgent
from jaxrl_envs import Batch, Discrete, Env, Transition, UsageError, count, number


class QLearning(ScheduledAgent, ValueAgent):
    """Tabular Q-learning, for discrete observations and actions.

    The state, which is also the policy, is the table: [observations, actions].
    """

    rollout_steps: int = count(1, "Vector steps between updates of the table.")
    learning_rate: float = number(0.1, "The step size of one visit, at the start.", ge=0, le=1)
    initial_value: float = number(0.0, "Fills the table; a high one makes the agent explore.")

    def check(self, env: Env) -> None:
        if not isinstance(env.observation_space, Discrete):
            raise UsageError(
                f"q_learning needs discrete observations, but {type(env.unwrapped).__name__} gives "
                f"arrays of shape {env.observation_space.shape}. Try dqn."
            )
        super().check(env)

    def init(self, key: jax.Array) -> jax.Array:
        assert isinstance(self.observation_space, Discrete)
        shape = (self.observation_space.n, self.num_actions)
        return jnp.full(shape, self.initial_value, jnp.float32)

    def action_values(self, policy: jax.Array, observations: jax.Array) -> jax.Array:
        return policy[observations]

    def step(
        self, key: jax.Array, state: jax.Array, envs: Batch, clock: Clock
    ) -> tuple[jax.Array, Batch, Metrics]:
        envs, rollout = self.explore(key, state, envs, clock)
        table, metrics = self.update(state, rollout, clock)
        return table, envs, metrics | {"epsilon": self.epsilon(clock)}

    def update(
        self, table: jax.Array, steps: Transition, clock: Clock
    ) -> tuple[jax.Array, Metrics]:
        """Move each visited cell toward the mean of its targets.

        k visits at step size α move it 1 − (1 − α)ᵏ of the way, as they would one after another.
        Adding up their steps would overshoot, and keeping the last would waste the rest.
        """
        cells = (steps.observation, steps.action)
        future = jnp.where(steps.terminated, 0, table[steps.next_observation].max(axis=-1))
        error = steps.reward + self.gamma * future - table[cells]
        tally = jnp.zeros((*table.shape, 2), table.dtype)
        tally = clock.sum(tally.at[cells].add(jnp.stack([error, jnp.ones_like(error)], axis=-1)))
        errors, visits = tally[..., 0], tally[..., 1]
        rate = self.current_learning_rate(clock)
        share = -jnp.expm1(visits * jnp.log1p(-rate))
        change = jnp.where(visits > 0, share * errors / visits, 0)
        metrics = {"loss": jnp.mean(error**2) / 2, "q_mean": table[cells].mean()}
        return table + change, metrics | {"learning_rate": rate}
