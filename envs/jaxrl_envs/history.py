"""How an environment's successive steps relate, which an agent needs to know."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxrl_envs.env import Env
from jaxrl_envs.host import HostEnv
from jaxrl_envs.spaces import parts
from jaxrl_envs.wrappers import ActionRepeat, ClipRewards, FrameStack, TimeLimit, Wrapper


class History(NamedTuple):
    stacked: int = 0  # frames in an observation; 0 if it is not a stack
    truncation_gap: int = 1  # no truncated episode is shorter than this
    turns: int = 1  # steps from a player's move to its next, where each has its own rewards
    may_break_off: bool = False  # a resumed run cannot go on with the episodes under way


def history(env: Env, with_gap: bool = False) -> History:
    layer = env
    while type(layer) in (ClipRewards, TimeLimit) and isinstance(layer, Wrapper):
        layer = layer.env
    stacked = layer.frames if type(layer) is FrameStack else 0
    # Finding the gap takes a trace of the step, so unless asked, it is found only for images.
    has_bytes = any(part.dtype == "uint8" for part in parts(env.observation_space).values())
    gap = _truncation_gap(env) if has_bytes or with_gap else 1
    turns = env.num_players if env.own_rewards else 1
    return History(stacked, 1 if gap == math.inf else int(gap), turns, env.on_host)


def _truncation_gap(env: Env) -> float:
    if type(env) is TimeLimit:
        return min(env.max_steps, _truncation_gap(env.env))
    if isinstance(env, HostEnv):
        return env.truncation_gap
    if type(env) is ActionRepeat:
        return float(np.ceil(_truncation_gap(env.env) / env.repeat))
    if isinstance(env, Wrapper) and type(env).step in (
        Wrapper.step,
        FrameStack.step,
        ClipRewards.step,
    ):
        return _truncation_gap(env.env)
    return math.inf if _own_truncation.eval_shape(env) is None else 1


@jax.jit  # so that it is traced once for all values of the numbers
def _own_truncation(env: Env) -> jax.Array | None:
    key = jax.random.key(0)
    truncated = env.step(key, env.reset(key), env.action_space.sample(key)).truncated
    return None if truncated is False else truncated
