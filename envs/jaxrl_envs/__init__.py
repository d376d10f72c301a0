"""Reinforcement-learning environments as pure JAX functions."""

from typing import TYPE_CHECKING

from jaxrl_envs.batch import Batch, Transition
from jaxrl_envs.board import Board
from jaxrl_envs.conformance import ConformanceError, check
from jaxrl_envs.env import Env, Median, Step
from jaxrl_envs.errors import UsageError, require_extra
from jaxrl_envs.random import key
from jaxrl_envs.registry import ENVIRONMENTS, make
from jaxrl_envs.settings import count, fixed, group, number
from jaxrl_envs.spaces import Box, Dict, Discrete, MultiDiscrete, Space
from jaxrl_envs.wrappers import ActionRepeat, ClipRewards, FrameStack, TimeLimit, Wrapper

if TYPE_CHECKING:
    from jaxrl_envs.gymnasium_view import GymnasiumView

__all__ = [
    "ENVIRONMENTS",
    "ActionRepeat",
    "Batch",
    "Board",
    "Box",
    "ClipRewards",
    "ConformanceError",
    "Dict",
    "Discrete",
    "Env",
    "FrameStack",
    "Median",
    "MultiDiscrete",
    "Space",
    "Step",
    "TimeLimit",
    "Transition",
    "UsageError",
    "Wrapper",
    "check",
    "count",
    "fixed",
    "group",
    "key",
    "make",
    "number",
    "to_gymnasium",
]


def to_gymnasium(env: Env | str, render_mode: str | None = None) -> "GymnasiumView":
    """An environment, or the one of that name, as a `gymnasium.Env`."""
    require_extra("gymnasium", "gymnasium")
    from jaxrl_envs.gymnasium_view import GymnasiumView

    return GymnasiumView(env if isinstance(env, Env) else make(env), render_mode)
