"""The workloads of `jaxrl bench`."""

import functools
import math
import statistics
from collections.abc import Callable, Iterator
from typing import Any

from jaxrl.bench.workloads import Timing, time_environment, time_training
from jaxrl.engine import devices
from jaxrl.runs.display import Display
from jaxrl.runs.summary import versions
from jaxrl_envs import ENVIRONMENTS


def run(quick: bool = False) -> dict[str, Any]:
    devices.set_up()
    rows, display = [], Display()
    for name, work, measure in _workloads(quick):
        display.say(f"Timing {name}: {work}")
        timing = measure()
        learned = timing.return_mean is not None and math.isfinite(timing.return_mean)
        rows.append(
            {
                "name": name,
                "work": work,
                "steps": timing.steps,
                "steps_per_second": timing.steps_per_second,
                "seconds": statistics.median(timing.seconds),
                "all_seconds": timing.seconds,
                "compile_seconds": timing.compile_seconds,
                "return_mean": timing.return_mean if learned else None,
            }
        )
    return {"versions": versions(), "hardware": devices.hardware(), "workloads": rows}


def _workloads(quick: bool) -> Iterator[tuple[str, str, Callable[[], Timing]]]:
    """An accelerator gets larger sizes, enough to fill it."""
    repeats, scale = (3 if quick else 7), (1 if devices.on_cpu() else 64)
    copies, members = 4096 * scale, 8 * scale
    for name in ENVIRONMENTS:
        measure = functools.partial(time_environment, name, copies, 1000, repeats)
        yield name, f"{copies:,} copies, random actions", measure

    def training(algorithm: str, environment: str, **settings: Any) -> Callable[[], Timing]:
        return functools.partial(time_training, algorithm, environment, repeats, **settings)

    yield "dqn cartpole", "the default preset", training("dqn", "cartpole")
    yield "q_learning gridworld", "the default preset", training("q_learning", "gridworld")
    if quick:
        return
    work = f"the default preset, {members} members"
    yield "dqn cartpole population", work, training("dqn", "cartpole", seeds=members)
    envs = 1024 * scale
    yield (
        "dqn cartpole 64x64",
        f"{envs:,} environments, a sample replayed every 4 steps",
        training(
            "dqn",
            "cartpole",
            total_steps=envs * 8 * 200,
            num_envs=envs,
            updates=8,
            batch_size=envs // 4,
            replay_capacity=envs * 8 * 200,
            hidden=(64, 64),
        ),
    )
