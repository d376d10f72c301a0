"""A hand-written policy to measure learned ones against."""

import jax
import jax.numpy as jnp

from jaxrl_envs.deeptraffic.road import FASTER, LEFT, RIGHT
from jaxrl_envs.deeptraffic.view import View

RULE_VIEW = View(lanes_side=1, patches_ahead=20, patches_behind=4)


def rule(observation: jax.Array) -> jax.Array:
    """Speed up; but with under ten free rows ahead, turn to an open side that has more."""
    ahead = RULE_VIEW.patches_ahead
    taken = observation.reshape(RULE_VIEW.shape) < 0.5
    gap = jnp.where(taken[:ahead], jnp.arange(ahead)[::-1, None], ahead).min(axis=0)
    left, _, right = jnp.where(taken[ahead - 6 :].any(axis=0), -1, gap)
    turns = (gap[1] < 10) & (jnp.maximum(left, right) > gap[1])
    return jnp.int32(jnp.where(turns, jnp.where(left >= right, LEFT, RIGHT), FASTER))
