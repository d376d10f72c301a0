"""A policy's greedy actions, for observations as a user's own JAX code holds them."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.abilities import Searches
from jaxrl.agents.agent import Agent
from jaxrl_envs import Dict, Discrete, Space, UsageError, numbering
from jaxrl_envs.spaces import as_plain, map_parts, parts


def act(agent: Agent, policy: Any, observations: Any, legal: Any = None, memory: Any = None) -> Any:
    """Greedy actions for observations with any leading axes, or none, among any `legal` ones.

    Given a `memory`, it gives the next one too.
    """
    space = agent.observation_space
    observations = as_arrays(space, observations, jnp.asarray)
    leading = _leading_axes(observations, space)
    batch = map_parts(lambda s, x: x.reshape(-1, *s.shape).astype(s.dtype), space, observations)
    if legal is None and needs_legal(agent):
        raise UsageError(
            "This policy never learned the values of illegal actions, so it needs legal, the mask "
            "that the environment's legal_actions gives."
        )
    percepts, after = agent.perceive(policy, as_memory(agent, memory, leading), batch)
    if legal is not None:
        legal = as_mask(agent, legal, leading).reshape(-1, mask_size(agent))
    actions = agent.act_among(policy, percepts, legal)
    actions = actions.reshape(leading + actions.shape[1:])
    return actions if memory is None else (actions, after.reshape(np.shape(memory)))


def as_memory(agent: Agent, memory: Any, leading: tuple[int, ...]) -> jax.Array | None:
    """[batch, memory_size], from [*leading, memory_size]."""
    if memory is None and agent.memory_size:
        raise UsageError(
            "This policy is recurrent, so it needs its memory. Start an episode with memory = "
            "blank_memory(batch), and then call: actions, memory = act(..., memory=memory)."
        )
    if memory is None:
        return None
    if np.shape(memory) != (wanted := (*leading, agent.memory_size)):
        raise UsageError(f"memory must be of shape {list(wanted)}, not {list(np.shape(memory))}.")
    return jnp.asarray(memory, jnp.float32).reshape(math.prod(leading), agent.memory_size)


def needs_legal(agent: Agent) -> bool:
    """A search teaches its network to shun illegal actions, but no other agent ever tries one."""
    return agent.legal_actions_vary and not isinstance(agent, Searches)


def mask_size(agent: Agent) -> int:
    space = agent.action_space
    if np.issubdtype(space.dtype, np.floating):
        raise UsageError(f"{type(agent).__name__} takes no mask, as its actions are continuous.")
    if not isinstance(space, Discrete) and numbering.size(space) > numbering.MAX_ACTIONS:
        raise UsageError(f"A mask can cover at most {numbering.MAX_ACTIONS:,} joint actions.")
    return agent.num_actions


def as_mask(agent: Agent, legal: Any, leading: tuple[int, ...], array: Any = jnp.asarray) -> Any:
    """[*leading, actions], from any form that `legal_actions` may have."""
    wanted = (*leading, mask_size(agent))
    is_by_element = isinstance(legal, tuple) and bool(agent.action_space.shape)
    given = tuple(array(x, bool) for x in legal) if is_by_element else array(legal, bool)
    mask = numbering.flat_mask(agent.action_space, given, leading)
    if getattr(mask, "shape", None) != wanted:
        raise UsageError(f"legal must be of shape {list(wanted)}, with a true in every row.")
    return mask


def as_arrays(space: Space, observations: Any, array: Any, name: str = "") -> Any:
    """In the form of the space, with each part made an `array`."""
    if not isinstance(space, Dict):
        return array(observations)
    given, names = as_plain(observations), [key for key, _ in space.items]
    if not isinstance(given, dict) or given.keys() != set(names):
        found = list(given) if isinstance(given, dict) else f"a {type(observations).__name__}"
        raise UsageError(f"Observations{name} must be a dictionary of {names}, not {found}.")
    return {k: as_arrays(inner, given[k], array, f"{name}.{k}") for k, inner in space.items}


def _leading_axes(observations: Any, space: Space) -> tuple[int, ...]:
    leading = None
    for (name, part), x in zip(parts(space).items(), jax.tree.leaves(observations), strict=True):
        if leading is None:
            leading = x.shape[: max(x.ndim - len(part.shape), 0)]
        if x.shape != leading + part.shape:
            wanted = ", ".join(["batch", *map(str, part.shape)])
            raise UsageError(
                f"Observations{name} must be of shape [{wanted}], not {list(x.shape)}."
            )
    return leading or ()
