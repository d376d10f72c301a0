"""Timing one piece of work. Compilation is reported apart, and the time is a median."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jaxrl_envs
from jaxrl.api.training import train
from jaxrl.engine import devices
from jaxrl.search import random_action
from jaxrl_envs import Batch


class Timing(NamedTuple):
    steps: int
    seconds: list[float]
    compile_seconds: float
    return_mean: float | None = None  # of the last policies, to show that the run still learns

    @property
    def steps_per_second(self) -> float:
        return self.steps / statistics.median(self.seconds)


def time_environment(name: str, copies: int, steps: int, repeats: int) -> Timing:
    """Random actions with auto-reset. Every observation and reward is used, so none is skipped."""
    devices.set_up()
    env = jaxrl_envs.make(name)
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

    def play(seed: int) -> jax.Array:
        reset_key, key = jax.random.split(jaxrl_envs.key(seed))
        start = (Batch.reset(env, reset_key, copies), jnp.zeros(copies))
        return jax.lax.scan(vector_step, start, jax.random.split(key, (steps, 2)))[0][1]

    began = time.perf_counter()
    program = jax.jit(play).lower(0).compile(devices.compiler_options(one_core_each=False))
    compile_seconds = time.perf_counter() - began
    return Timing(copies * steps, seconds_of(lambda: program(0), repeats), compile_seconds)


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
