"""The under-powered pendulum, as Gymnasium's Pendulum-v1 defines it."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_envs import pictures
from jaxrl_envs.animation import Animation
from jaxrl_envs.env import Step, time_limit
from jaxrl_envs.pixels import Scene, StateOrPixels
from jaxrl_envs.settings import number
from jaxrl_envs.spaces import Box

MAX_SPEED, MAX_TORQUE = 8.0, 2.0


class PendulumState(NamedTuple):
    angle: jax.Array  # [] radians anticlockwise from upright
    speed: jax.Array  # [] radians/s


class Pendulum(StateOrPixels):
    """Swing a pendulum up and hold it there, with a motor too weak to lift it."""

    max_steps: int = time_limit(200)
    gravity: float = number(10.0, "Acceleration of gravity, m/s².", ge=0)
    mass: float = number(1.0, "Mass of the rod, kg.", gt=0)
    length: float = number(1.0, "Length of the rod, m.", gt=0)
    time_step: float = number(0.05, "Duration of a step, s.", gt=0)

    @property
    def state_space(self) -> Box:
        return Box([-1, -1, -MAX_SPEED], [1, 1, MAX_SPEED])

    @property
    def action_space(self) -> Box:
        return Box(-MAX_TORQUE, MAX_TORQUE, (1,))

    def reset(self, key: jax.Array) -> PendulumState:
        angle, speed = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        return PendulumState(math.pi * angle, speed)

    def step(self, key: jax.Array, state: PendulumState, action: jax.Array) -> Step:
        torque = jnp.clip(action[0], -MAX_TORQUE, MAX_TORQUE)
        from_upright = (state.angle + math.pi) % math.tau - math.pi
        cost = from_upright**2 + 0.1 * state.speed**2 + 0.001 * torque**2
        falling = 1.5 * self.gravity / self.length * jnp.sin(state.angle)
        acceleration = falling + 3 * torque / (self.mass * self.length**2)
        speed = jnp.clip(state.speed + self.time_step * acceleration, -MAX_SPEED, MAX_SPEED)
        # From the wrapped angle, which keeps float32 exact however often the rod goes round.
        return Step(PendulumState(from_upright + self.time_step * speed, speed), -cost, False)

    def measure(self, state: PendulumState) -> jax.Array:
        return jnp.stack([jnp.cos(state.angle), jnp.sin(state.angle), state.speed])

    def paint(self, state: PendulumState, scene: Scene) -> None:
        scene.rod((0, 0), (-0.42 * jnp.sin(state.angle), 0.42 * jnp.cos(state.angle)), 0.06)

    @property
    def animation(self) -> Animation:
        return Animation(1 / self.time_step)

    def render(self, state: PendulumState) -> np.ndarray:
        return pictures.pendulum(state.angle)
