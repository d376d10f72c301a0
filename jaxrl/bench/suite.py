"""The workloads of `jaxrl bench`."""

import functools
import importlib.util
import math
import statistics
from collections.abc import Callable, Iterator
from typing import Any

from jaxrl.bench.searching import RULES, time_search
from jaxrl.bench.workloads import Timing, time_environment, time_training
from jaxrl.engine import devices
from jaxrl.runs.display import Display
from jaxrl.runs.summary import versions
from jaxrl_envs import ENVIRONMENTS
from jaxrl_envs.registry import LIBRARIES

# A name, a remark, copies, steps and parameters.
_SIMULATORS: tuple[tuple[str, str, int, int, dict[str, Any]], ...] = (
    ("deeptraffic", "; a step is 30 frames", 512, 134, {}),
    ("deeptraffic 11 cars", "; a step is 3 frames", 512, 667, {"cars": 11}),
    ("lane camera", "; 80×60, randomised", 128, 300, {"observation": "camera"}),
    ("lane state", "", 1024, 900, {}),
)
# Presets that take minutes. One whose library is not installed is left out.
_SHORTENED = (
    ("ddpg swing-up", "ddpg", "cartpole_continuous", "swingup", 204_800),
    ("ddpg pendulum pixels", "ddpg", "pendulum", "pixels", 12_800),
    ("dqn breakout", "dqn", "gymnax:Breakout-MinAtar", "default", 204_800),
    ("ddpg brax", "ddpg", "brax:halfcheetah", "default", 20_480),
    ("alphazero tic-tac-toe", "alphazero", "tic_tac_toe", "default", 102_400),
    ("alphazero connect four", "alphazero", "connect_four", "default", 102_400),
    ("alphazero go", "alphazero", "pgx:go_9x9", "default", 4096),
    ("dqn deeptraffic", "dqn", "deeptraffic", "default", 102_400),
    ("dqn deeptraffic 11 cars", "dqn", "deeptraffic", "eleven", 512_000),
    ("ddpg lane", "ddpg", "lane", "default", 512_000),
    ("pretrain supervised", "supervised", "lane", "default", 20_480),
    ("pretrain vae", "vae", "lane", "default", 10_240),
)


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
    for name in (name for name in ENVIRONMENTS if name not in ("deeptraffic", "lane")):
        measure = functools.partial(time_environment, name, copies, 1000, repeats)
        yield name, f"{copies:,} copies, random actions", measure
    for name, remark, size, steps, parameters in _SIMULATORS[:: 2 if quick else 1]:
        measure = functools.partial(
            time_environment, name.split()[0], size * scale, steps, repeats, True, **parameters
        )
        yield name, f"{size * scale:,} copies over all devices, random actions{remark}", measure

    def training(algorithm: str, environment: str, **settings: Any) -> Callable[[], Timing]:
        return functools.partial(time_training, algorithm, environment, repeats, **settings)

    yield "dqn cartpole", "the default preset", training("dqn", "cartpole")
    yield "q_learning gridworld", "the default preset", training("q_learning", "gridworld")
    yield "ddpg pendulum", "the default preset", training("ddpg", "pendulum")
    for rule in RULES:
        work = f"{copies // 4:,} games of Connect Four, 64×64 MLP; a step is one of 32 simulations"
        yield f"search {rule}", work, functools.partial(time_search, rule, copies // 4, 32, repeats)
    if quick:
        return
    yield (
        "ddpg pendulum population",
        f"the default preset, {members} members",
        training("ddpg", "pendulum", seeds=members),
    )
    for name, algorithm, environment, preset, steps in _SHORTENED:
        library = environment.partition(":")[0]
        if library not in LIBRARIES or importlib.util.find_spec(library):
            measure = functools.partial(
                time_training,
                algorithm,
                environment,
                3,
                preset=preset,
                total_steps=steps,
                eval_episodes=8,
            )
            yield name, f"the {preset} preset, cut to {steps:,} steps", measure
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
