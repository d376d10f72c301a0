"""What all games between two opponents share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_envs.animation import Animation
from jaxrl_envs.env import Env, Step
from jaxrl_envs.games import picture


class Game(Env):
    """One player's reward is the other's loss. Player 0 moves first, and the score is theirs."""

    @property
    def num_players(self) -> int:
        return 2

    @property
    def competitive(self) -> bool:
        return True

    def result(self, before: Any, after: Any, reward: jax.Array, over: jax.Array) -> Step:
        """The step from one state to the next. `reward` is the mover's."""
        return Step(after, reward, over, score=jnp.where(self.player(before) == 0, reward, -reward))

    @property
    def animation(self) -> Animation:
        return Animation(max(1.5, self.max_steps / 30))

    def render(self, state: Any) -> np.ndarray:
        if self.board is None:
            return super().render(state)
        owners = self.board.owners(np.asarray(self.observe(state)), int(self.player(state)))
        return picture.draw(owners)
