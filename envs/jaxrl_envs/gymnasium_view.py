"""Any of our environments behind Gymnasium's stateful interface."""

from typing import Any

import gymnasium
import jax
import numpy as np

from jaxrl_envs import random
from jaxrl_envs.env import Env
from jaxrl_envs.errors import UsageError
from jaxrl_envs.spaces import Classes, Dict, Discrete, MultiDiscrete, Space, map_parts
from jaxrl_envs.wrappers import time_limited


class GymnasiumView(gymnasium.Env[Any, Any]):
    """`info` holds `action_mask` and `player` where the environment has them."""

    def __init__(self, env: Env, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise UsageError(f"render_mode = {render_mode!r}: input should be 'rgb_array' or None.")
        self._env = time_limited(env)
        self._state: Any = None
        self.metadata = {
            "render_modes": ["rgb_array"],
            "render_fps": env.animation.steps_per_second,
        }
        self.render_mode = render_mode
        self.observation_space = _convert(env.observation_space)
        self.action_space = _convert(env.action_space)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, view = _reset(self._env, self._draw_seed())
        return self._present(view)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        space = self._env.action_space
        if isinstance(space, Classes) and not space.contains(action):
            raise UsageError(f"The action {action!r} is not in {space}.")
        step, view = _step(
            self._env, self._draw_seed(), self._state, np.asarray(action, space.dtype)
        )
        self._state = step.state
        observation, info = self._present(view)
        return observation, float(step.reward), bool(step.terminated), bool(step.truncated), info

    def render(self) -> Any:
        return self._env.render(jax.device_get(self._state)) if self.render_mode else None

    def _draw_seed(self) -> np.uint32:
        return self.np_random.integers(random.MAX_SEED, dtype=np.uint32, endpoint=True)

    def _present(self, view: tuple[Any, dict[str, jax.Array]]) -> tuple[Any, dict[str, Any]]:
        observation, info = jax.tree.map(np.array, view)
        widened = map_parts(
            lambda part, x: np.int64(x) if isinstance(part, Classes) else x,
            self._env.observation_space,
            observation,
        )
        return widened, info


@jax.jit
def _reset(env: Env, seed: jax.Array) -> tuple[Any, Any]:
    state = env.reset(random.key(seed))
    return state, _view(env, state)


@jax.jit
def _step(env: Env, seed: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Any]:
    step = env.step(random.key(seed), state, action).completed()
    return step, _view(env, step.state)


def _view(env: Env, state: Any) -> tuple[Any, dict[str, jax.Array]]:
    info = {}
    if (legal := env.legal_actions(state)) is not None:
        info["action_mask"] = legal.astype(np.int8)
    if env.num_players > 1:
        info["player"] = env.player(state)
    return env.observe(state), info


def _convert(space: Space) -> gymnasium.Space[Any]:
    if isinstance(space, Discrete):
        return gymnasium.spaces.Discrete(space.n, start=space.start)
    if isinstance(space, MultiDiscrete):
        return gymnasium.spaces.MultiDiscrete(np.array(space.nvec), start=np.array(space.start))
    if isinstance(space, Dict):
        return gymnasium.spaces.Dict({name: _convert(inner) for name, inner in space.items})
    return gymnasium.spaces.Box(*space.bounds(), dtype=np.dtype(space.dtype).type)
