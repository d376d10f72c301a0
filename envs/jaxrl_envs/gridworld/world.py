"""The grid world's rules."""

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxrl_envs.animation import ActionValues, Animation
from jaxrl_envs.env import Env, Step, time_limit
from jaxrl_envs.errors import UsageError
from jaxrl_envs.gridworld import picture
from jaxrl_envs.gridworld.layout import MOVES, Layout, parse
from jaxrl_envs.settings import fixed, number
from jaxrl_envs.spaces import Discrete

TURNS = (0, -1, 1)  # a move goes as intended, or slips a quarter turn to either side


class GridWorld(Env):
    """Walk to an exit on slippery ground; Russell and Norvig's 4×3 world by default.

    The state and the observation are the cell's number, in reading order. The actions are up,
    right, down and left. A step earns `step_reward`, plus the payoff of an exit that it enters.
    """

    max_steps: int = time_limit(200)
    map: str = fixed(
        "...+/.#.-/S...",
        "Rows, split by / or line breaks, of . (free), # (wall), S (start), + and - (exits).",
    )
    step_reward: float = number(-0.04, "Earned on every step.")
    slip: float = number(0.2, "Chance of moving sideways, half to each side.", ge=0, le=1)

    @pydantic.field_validator("map")
    @classmethod
    def _is_readable(cls, text: str) -> str:
        parse(text)
        return text

    @property
    def layout(self) -> Layout:
        return parse(self.map)

    @property
    def observation_space(self) -> Discrete:
        return Discrete(self.layout.walls.size)

    @property
    def action_space(self) -> Discrete:
        return Discrete(len(MOVES))

    def reset(self, key: jax.Array) -> jax.Array:
        return jax.random.choice(key, jnp.asarray(self.layout.starts, jnp.int32))

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> Step:
        chance = jax.random.uniform(key)
        turn = jnp.where(chance < self.slip / 2, -1, jnp.where(chance < self.slip, 1, 0))
        cell = jnp.asarray(self.layout.neighbours, jnp.int32)[state, (action + turn) % len(MOVES)]
        reward = self.step_reward + jnp.asarray(self.layout.payoffs, jnp.float32)[cell]
        return Step(cell, reward, terminated=jnp.asarray(self.layout.exits)[cell])

    def observe(self, state: jax.Array) -> jax.Array:
        return jnp.asarray(state, jnp.int32)

    @property
    def has_chance(self) -> bool | jax.Array:
        return self.slip > 0

    def check_discount(self, gamma: float) -> None:
        if gamma == 1 and self.step_reward > 0:
            raise UsageError(
                f"With step_reward = {self.step_reward} the best policy never finishes, so at "
                "gamma = 1 its value is infinite. Use gamma < 1 or step_reward <= 0."
            )

    @property
    def animation(self) -> Animation:
        return Animation(3, with_values=self._render_values)

    def render(self, state: jax.Array) -> np.ndarray:
        return picture.draw(self.layout, agent=int(state))

    def _render_values(self, state: jax.Array, action_values: ActionValues) -> np.ndarray:
        table = action_values(np.arange(self.observation_space.n))
        return picture.draw(self.layout, int(state), table.max(axis=1), table.argmax(axis=1))

    def draw(self, values: np.ndarray, policy: np.ndarray) -> np.ndarray:
        """The map with a value and an arrow in each free cell, as height × width × 3 bytes."""
        return picture.draw(self.layout, values=np.ravel(values), policy=np.ravel(policy))
