"""Timing an environment alone."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_envs
from jaxrl.bench.timing import Timing, time_divided
from jaxrl.engine import devices, footprint
from jaxrl.search import random_action
from jaxrl_envs import Batch
from jaxrl_envs.batch import BatchState

Carry = tuple[Batch, jax.Array]

_STATES_HELD = 6  # the first one, the loop's two, and what a step makes


def time_environment(
    name: str, copies: int, steps: int, repeats: int, divided: bool = False, **parameters: Any
) -> Timing:
    """Random actions with auto-reset. Every observation and reward is used, so none is skipped.

    If `divided`, each device takes a share of the copies.
    """
    devices.set_up()
    env = jaxrl_envs.make(name, **parameters)
    parts = math.gcd(copies, jax.device_count()) if divided else 1
    share = copies // parts

    def vector_step(carry: Carry, keys: jax.Array) -> tuple[Carry, None]:
        envs, total = carry
        if env.competitive:
            action = random_action(keys[1], env, envs.state.env_state)
        else:
            action = env.action_space.sample(keys[1], (share,))
        envs, step = envs.step(keys[0], action)
        seen = envs.observation.reshape(share, -1).sum(axis=1, dtype=jnp.float32)
        return (envs, total + seen + step.reward), None

    def play(part: tuple[BatchState, jax.Array]) -> jax.Array:
        state, (seed,) = part
        keys = jax.random.split(jaxrl_envs.key(seed), (steps, 2))
        return jax.lax.scan(vector_step, (Batch(env, state), jnp.zeros(share)), keys)[0][1]

    start = jax.jit(lambda seed: Batch.reset(env, jaxrl_envs.key(seed), copies).state)
    if _STATES_HELD * footprint.bytes_of(start.eval_shape(parts)) > devices.free_memory():
        raise devices.OutOfMemory(f"{copies:,} copies of {name} do not fit in memory.")
    return time_divided(
        play,
        (),
        lambda: (start(parts), np.arange(parts, dtype=np.uint32)),
        parts=parts,
        steps=copies * steps,
        repeats=repeats,
        sizes={"environment": name, **parameters, "num_envs": copies, "vector_steps": steps},
    )
