"""Observations as small grey images, drawn in JAX inside the compiled loop."""

import abc
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_envs.env import Env
from jaxrl_envs.settings import count, fixed
from jaxrl_envs.spaces import Box

Point = tuple[ArrayLike, ArrayLike]


class Scene:
    """Coordinates are in image heights, from the centre, with y up."""

    def __init__(self, height: int, width: int) -> None:
        self._height = height
        self._x = (jnp.arange(width, dtype=jnp.float32) + 0.5 - width / 2) / height
        self._y = (height / 2 - 0.5 - jnp.arange(height, dtype=jnp.float32))[:, None] / height
        self._light = jnp.zeros((height, width), jnp.float32)

    def rod(self, start: Point, end: Point, radius: float, light: float = 1.0) -> None:
        """Its edge fades over one pixel, so that a move of less than a pixel still shows."""
        x, y = self._x - start[0], self._y - start[1]
        dx, dy = jnp.subtract(end[0], start[0]), jnp.subtract(end[1], start[1])
        along = jnp.clip((x * dx + y * dy) / (dx**2 + dy**2), 0, 1)
        distance = jnp.sqrt((x - along * dx) ** 2 + (y - along * dy) ** 2)
        cover = jnp.clip((radius - distance) * self._height + 0.5, 0, 1)
        self._light = jnp.maximum(self._light, light * cover)

    def pixels(self) -> jax.Array:
        return (self._light * 255 + 0.5).astype(jnp.uint8)[..., None]


class StateOrPixels(Env):
    """An environment that can be seen either way. One image shows no speeds: use `frame_stack`."""

    observation: Literal["state", "pixels"] = fixed("state", "What the agent sees.")
    image_height: int = count(32, "Of the pixel observation.", ge=8, le=512)

    @property
    @abc.abstractmethod
    def state_space(self) -> Box: ...

    @abc.abstractmethod
    def measure(self, state: Any) -> jax.Array:
        """The observation as numbers."""

    @abc.abstractmethod
    def paint(self, state: Any, scene: Scene) -> None: ...

    @property
    def image_width(self) -> int:
        return self.image_height

    @property
    def observation_space(self) -> Box:
        if self.observation == "state":
            return self.state_space
        return Box(0, 255, (self.image_height, self.image_width, 1), "uint8")

    def observe(self, state: Any) -> jax.Array:
        if self.observation == "state":
            return self.measure(state).astype(jnp.float32)
        scene = Scene(self.image_height, self.image_width)
        self.paint(state, scene)
        return scene.pixels()
