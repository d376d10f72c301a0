"""The cart-pole of Barto, Sutton and Anderson (1983), with discrete or continuous pushes."""

import math
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_envs import pictures
from jaxrl_envs.animation import Animation
from jaxrl_envs.env import Step, time_limit
from jaxrl_envs.pixels import Scene, StateOrPixels
from jaxrl_envs.settings import fixed, number
from jaxrl_envs.spaces import Box, Discrete

TRACK_LIMIT = 2.4  # metres either side of the centre
ANGLE_LIMIT = math.radians(12)
MAX_SPIN = 20.0  # radians/s; Euler steps feed energy to a spinning pole


class CartPoleState(NamedTuple):
    position: jax.Array  # [] m
    velocity: jax.Array  # [] m/s
    angle: jax.Array  # [] radians clockwise from upright
    angular_velocity: jax.Array  # [] radians/s


class _Apparatus(StateOrPixels):
    """The physics and the pictures of both cart-poles. The task is to keep the pole upright."""

    max_steps: int = time_limit(500)
    gravity: float = number(9.8, "Acceleration of gravity, m/s².", ge=0)
    cart_mass: float = number(1.0, "Mass of the cart, kg.", gt=0)
    pole_mass: float = number(0.1, "Mass of the pole, kg.", gt=0)
    half_length: float = number(0.5, "Half the pole's length, m.", gt=0)
    force: float = number(10.0, "Strength of the hardest push, N.", ge=0)
    time_step: float = number(0.02, "Duration of a step, s.", gt=0)

    @property
    def state_space(self) -> Box:
        high = np.array([2 * TRACK_LIMIT, np.inf, 2 * ANGLE_LIMIT, np.inf])
        return Box(-high, high)

    def reset(self, key: jax.Array) -> CartPoleState:
        return CartPoleState(*jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05))

    def measure(self, state: CartPoleState) -> jax.Array:
        return jnp.stack(state)

    def _balance(self, state: CartPoleState, force: jax.Array) -> Step:
        state = self._push(state, force)
        fell = (jnp.abs(state.position) > TRACK_LIMIT) | (jnp.abs(state.angle) > ANGLE_LIMIT)
        return Step(state, reward=1.0, terminated=fell)

    def _push(self, state: CartPoleState, force: jax.Array) -> CartPoleState:
        """One explicit Euler step of the frictionless equations of motion (Florian 2007)."""
        sin, cos = jnp.sin(state.angle), jnp.cos(state.angle)
        total_mass = self.cart_mass + self.pole_mass
        pole_share = self.pole_mass / total_mass
        lever = pole_share * self.half_length
        push = force / total_mass + lever * state.angular_velocity**2 * sin
        angular_acceleration = (self.gravity * sin - cos * push) / (
            self.half_length * (4 / 3 - pole_share * cos**2)
        )
        acceleration = push - lever * angular_acceleration * cos
        rates = (state.velocity, acceleration, state.angular_velocity, angular_acceleration)
        return CartPoleState(*(x + self.time_step * dx for x, dx in zip(state, rates, strict=True)))

    @property
    def image_width(self) -> int:
        return 2 * self.image_height

    def paint(self, state: CartPoleState, scene: Scene) -> None:
        x = state.position * 0.85 / TRACK_LIMIT
        scene.rod((x - 0.08, 0), (x + 0.08, 0), 0.06, light=0.5)
        scene.rod((x, 0), (x + 0.44 * jnp.sin(state.angle), 0.44 * jnp.cos(state.angle)), 0.035)

    @property
    def animation(self) -> Animation:
        return Animation(1 / self.time_step)

    def render(self, state: CartPoleState) -> np.ndarray:
        return pictures.cartpole(state.position, state.angle, 2 * self.half_length, TRACK_LIMIT)


class CartPole(_Apparatus):
    """Push a cart left or right to keep a pole upright; Gymnasium's CartPole-v1."""

    hide_speeds: bool = fixed(False, "Observe only position and angle, so that it takes a memory.")

    @property
    def state_space(self) -> Box:
        low, high = super().state_space.bounds()
        return Box(low[:: self._stride], high[:: self._stride])

    @property
    def _stride(self) -> int:
        return 2 if self.hide_speeds else 1

    def measure(self, state: CartPoleState) -> jax.Array:
        return jnp.stack(state[:: self._stride])

    @property
    def action_space(self) -> Discrete:
        return Discrete(2)

    def step(self, key: jax.Array, state: CartPoleState, action: jax.Array) -> Step:
        return self._balance(state, jnp.where(action == 1, self.force, -self.force))


class ContinuousCartPole(_Apparatus):
    """A cart-pole pushed with any force: balance the pole, or swing it up from hanging.

    The action, from −1 to 1, is a share of `force`. In the swing-up a step earns from 0, hanging,
    to 1, upright and still in the middle of the track. Only leaving the track ends the episode.
    """

    task: Literal["balance", "swingup"] = fixed("balance", "Where the pole starts.")

    @property
    def state_space(self) -> Box:
        if self.task == "balance":
            return super().state_space
        high = np.array([2 * TRACK_LIMIT, np.inf, 1, 1, MAX_SPIN])
        return Box(-high, high)

    @property
    def action_space(self) -> Box:
        return Box(-1, 1, (1,))

    def reset(self, key: jax.Array) -> CartPoleState:
        state = super().reset(key)
        return state._replace(angle=state.angle + math.pi * (self.task == "swingup"))

    def step(self, key: jax.Array, state: CartPoleState, action: jax.Array) -> Step:
        force = self.force * jnp.clip(action[0], -1, 1)
        if self.task == "balance":
            return self._balance(state, force)
        state = self._push(state, force)
        state = state._replace(
            angular_velocity=jnp.clip(state.angular_velocity, -MAX_SPIN, MAX_SPIN)
        )
        centred = 1 - 0.2 * (state.position / TRACK_LIMIT) ** 2
        # The cosine alone is so flat at the top that a wobble would cost next to nothing.
        calm = (1 + 1 / (1 + state.angular_velocity**2)) / 2
        reward = (1 + jnp.cos(state.angle)) / 2 * centred * calm
        return Step(state, reward, terminated=jnp.abs(state.position) > TRACK_LIMIT)

    def measure(self, state: CartPoleState) -> jax.Array:
        if self.task == "balance":
            return super().measure(state)
        position, velocity, angle, spin = state
        return jnp.stack([position, velocity, jnp.cos(angle), jnp.sin(angle), spin])
