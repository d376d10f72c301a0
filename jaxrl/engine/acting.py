"""A policy's greedy actions, for observations as a user's own JAX code holds them."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.agents.agent import Agent
from jaxrl.learning.exploration import greedy
from jaxrl_envs import Space, UsageError


def act(agent: Agent, policy: Any, observations: jax.Array, legal: Any = None) -> jax.Array:
    """Greedy actions for observations with any leading axes, or none, among any `legal` ones."""
    shape = agent.observation_space.shape
    leading = leading_axes(observations, agent.observation_space)
    batch = observations.reshape(-1, *shape).astype(agent.observation_space.dtype)
    if legal is None:
        actions = agent.act(policy, batch)
    elif (preferences := agent.action_preferences(policy, batch)) is None:
        raise UsageError(f"{type(agent).__name__} takes no mask of legal actions.")
    elif legal.shape != (wanted := (*leading, preferences.shape[1])):
        raise UsageError(f"legal must be of shape {list(wanted)}, with a true in every row.")
    else:
        actions = greedy(jnp.where(legal.reshape(preferences.shape), preferences, -jnp.inf))
    return actions.reshape(leading + actions.shape[1:])


def leading_axes(observations: Any, space: Space) -> tuple[int, ...]:
    count = observations.ndim - len(space.shape)
    if count < 0 or observations.shape[count:] != space.shape:
        wanted = ", ".join(["batch", *map(str, space.shape)])
        raise UsageError(
            f"Observations must be of shape [{wanted}], not {list(observations.shape)}."
        )
    return observations.shape[:count]
