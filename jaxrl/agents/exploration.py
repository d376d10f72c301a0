"""ε-greedy exploration, for agents that learn the value of each discrete action."""

import abc
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.agents.agent import Agent, Clock
from jaxrl_envs import Batch, Discrete, Env, Transition, UsageError, number


class ValueAgent(Agent):
    """An agent that acts on `action_values`."""

    epsilon_start: float = number(1.0, "Chance of a random action at the start.", ge=0, le=1)
    epsilon_end: float = number(0.05, "Chance of a random action at the end.", ge=0, le=1)
    epsilon_fraction: float = number(
        0.5, "The share of schedule_steps over which ε falls, linearly.", ge=0, le=1
    )

    @abc.abstractmethod
    def action_values(self, policy: Any, observations: jax.Array) -> jax.Array: ...

    @property
    def num_actions(self) -> int:
        assert isinstance(self.action_space, Discrete)
        return self.action_space.n

    def check(self, env: Env) -> None:
        if not isinstance(env.action_space, Discrete):
            raise UsageError(
                f"{type(self).__name__} needs discrete actions, but those of "
                f"{type(env.unwrapped).__name__} are continuous. Try ddpg."
            )
        super().check(env)

    def act(self, policy: Any, observations: jax.Array) -> jax.Array:
        return jnp.argmax(self.action_values(policy, observations), axis=-1).astype(jnp.int32)

    def epsilon(self, clock: Clock) -> jax.Array:
        left = jnp.where(
            clock.progress < self.epsilon_fraction, 1 - clock.progress / self.epsilon_fraction, 0
        )
        return self.epsilon_end + (self.epsilon_start - self.epsilon_end) * left

    def explore(
        self, key: jax.Array, policy: Any, envs: Batch, clock: Clock
    ) -> tuple[Batch, Transition]:
        """An ε-greedy rollout."""
        epsilon = self.epsilon(clock)

        def behave(key: jax.Array, observations: jax.Array) -> jax.Array:
            chance, choice = jax.random.uniform(key, (2, len(observations)), jnp.float32)
            at_random = (choice * self.num_actions).astype(jnp.int32)
            return jnp.where(chance < epsilon, at_random, self.act(policy, observations))

        return self.collect(key, envs, behave)
