"""How the learning rate changes over a run, as a function of its progress from 0 to 1."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_envs import fixed, number
from jaxrl_envs.settings import Settings


class ScheduleSettings(Settings):
    learning_rate: float = number(3e-3, "The learning rate at the start.", ge=0)
    lr_schedule: Literal["constant", "linear", "cosine"] = fixed(
        "linear", "How the learning rate falls over schedule_steps."
    )
    lr_end_fraction: float = number(0.0, "The share of it that is left at the end.", ge=0, le=1)


def learning_rate(settings: ScheduleSettings, progress: jax.Array) -> jax.Array:
    if settings.lr_schedule == "constant":
        return jnp.asarray(settings.learning_rate)
    left = 1 - progress
    if settings.lr_schedule == "cosine":
        left = jnp.sin(left * jnp.pi / 2) ** 2
    end = settings.lr_end_fraction
    return settings.learning_rate * (end + (1 - end) * left)


def linear(start: ArrayLike, end: ArrayLike, progress: jax.Array, over: ArrayLike = 1) -> jax.Array:
    """From `start` to `end` over that share of the run, and level from then on."""
    is_moving = progress < over
    left = jnp.where(is_moving, 1 - progress / jnp.where(is_moving, over, 1), 0)
    return jnp.subtract(start, end) * left + end
