"""Timing one piece of work. Compilation is reported apart, and the time is a median."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_envs
from jaxrl.api.training import train
from jaxrl.engine import devices
from jaxrl.search import random_action
from jaxrl_envs import Batch
from jaxrl_envs.batch import Slots


class Timing(NamedTuple):
    steps: int
    seconds: list[float]
    compile_seconds: float
    return_mean: float | None = None  # of the last policies, to show that the run still learns

    @property
    def steps_per_second(self) -> float:
        return self.steps / statistics.median(self.seconds)


def time_environment(
    name: str, copies: int, steps: int, repeats: int, divided: bool = False, **parameters: Any
) -> Timing:
    """Random actions with auto-reset. Every observation and reward is used, so none is skipped.

    If `divided`, each device takes a share of the copies.
    """
    devices.set_up()
    env, parts = (
        jaxrl_envs.make(name, **parameters),
        math.gcd(copies, jax.device_count()) if divided else 1,
    )
    all_steps, copies = copies * steps, copies // parts
    Carry = tuple[Batch, jax.Array]

    def vector_step(carry: Carry, keys: jax.Array) -> tuple[Carry, None]:
        envs, total = carry
        if env.competitive:
            action = random_action(keys[1], env, envs.slots.state)
        else:
            action = env.action_space.sample(keys[1], (copies,))
        envs, step = envs.step(keys[0], action)
        seen = envs.observation.reshape(copies, -1).sum(axis=1)
        return (envs, total + seen + step.reward), None

    def play(envs: Batch, seed: jax.Array) -> jax.Array:
        keys = jax.random.split(jaxrl_envs.key(seed), (steps, 2))
        return jax.lax.scan(vector_step, (envs, jnp.zeros(copies)), keys)[0][1]

    def play_part(part: tuple[Slots, jax.Array]) -> jax.Array:
        return play(Batch(env, part[0]), part[1][0])

    start = jax.jit(lambda seed: Batch.reset(env, jaxrl_envs.key(seed), parts * copies).slots)
    inputs, began = (
        (jax.device_get(start(parts)), np.arange(parts, dtype=np.uint32)),
        time.perf_counter(),
    )
    lowered = jax.jit(over_devices(play_part, parts)).lower(inputs)
    program = lowered.compile(devices.compiler_options(one_core_each=parts > 1))
    compile_seconds = time.perf_counter() - began
    return Timing(all_steps, seconds_of(lambda: program(inputs), repeats), compile_seconds)


def over_devices(function: Callable[..., Any], parts: int, common: int = 0) -> Callable[..., Any]:
    """Its last argument, after `common` others, is divided along its first axis."""
    mesh, each = jax.sharding.Mesh(jax.devices()[:parts], "parts"), jax.P("parts")
    inputs = (*[jax.P()] * common, each)
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=each, check_vma=False)


def seconds_of(work: Callable[[], Any], repeats: int) -> list[float]:
    """After a first run, which is not counted."""
    seconds = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        jax.block_until_ready(work())
        seconds.append(time.perf_counter() - began)
    return seconds[1:]


def time_training(algorithm: str, environment: str, repeats: int, **settings: Any) -> Timing:
    """`train_seconds` of whole runs, with their logging at its default."""
    runs = [
        train(algorithm, environment, progress=False, eval_every=2**62, **settings)
        for _ in range(repeats)
    ]
    return Timing(
        runs[0].summary["env_steps"] * len(runs[0].returns),
        [run.summary["train_seconds"] for run in runs],
        runs[0].summary["compile_seconds"],
        float(runs[0].returns.mean()),
    )
