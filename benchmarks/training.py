"""The simulators' speed, and the time to a solution beside Rejax."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Result, compare_times, jaxrl_command, ours, peer, wall_seconds
from jaxrl.bench.stepping import time_environment
from jaxrl.engine import devices
from jaxrl.training.display import short
from jaxrl_envs.deeptraffic import DeepTraffic

# Our algorithm, the task, Rejax's algorithm, and the return that counts as solved.
_SOLVING = (
    ("dqn", "cartpole", "pqn", 475),
    ("ppo", "cartpole", "ppo", 475),
    ("pqn", "cartpole", "pqn", 475),
    ("ddpg", "pendulum", "td3", -175),
    ("ppo", "pendulum", "ppo", -200),
    ("sac", "pendulum", "sac", -200),
    ("td3", "pendulum", "td3", -200),
)
_UNTUNED_SEEDS = [*range(100, 120)]


def simulators() -> Iterator[Result]:
    """The originals do not run in Python beside us, so these have no peer."""
    scale = 1 if devices.on_cpu() else 64
    for cars, steps in ((1, 67 * 4), (11, 667 * 2)):
        timing = time_environment("deeptraffic", 512 * scale, steps, 5, divided=True, cars=cars)
        frames = timing.steps_per_second * 2000 / DeepTraffic(cars=cars).decisions
        yield Result(f"DeepTraffic, cars={cars}, a 7×40 view", f"{short(frames)} frames/s")
    timing = time_environment("lane", 128 * scale, 600, 5, divided=True, observation="camera")
    yield Result(
        "The lane with its camera, randomised", f"{short(timing.steps_per_second)} steps/s"
    )


def solving() -> Iterator[Result]:
    """Each side trains for as long as its own settings say, and compiles with an empty cache."""
    rejax = functools.cache(lambda name, task: peer("rejax", name=name, task=task, seeds=3))
    for algorithm, task, rival, bar in _SOLVING:
        with tempfile.TemporaryDirectory() as folder:
            asked = {"algorithm": algorithm, "environment": task, "seeds": _UNTUNED_SEEDS}
            mine = ours("solve", {"JAX_COMPILATION_CACHE_DIR": folder}, **asked)
        sides = mine, rejax(rival, task)
        solved = (f"{sum(x >= bar for x in s['returns'])} of {len(s['returns'])}" for s in sides)
        compiling = (f"{side['compile_seconds']:.1f} s" for side in sides)
        note = f"seeds that end at {bar} or more: {' against '.join(solved)}"
        title = f"Training `{algorithm} {task}`, against Rejax {rival.upper()}"
        result = compare_times(title, *(side["seconds"] for side in sides))
        yield result._replace(note=f"{note}; compiling: {' against '.join(compiling)}")


def whole_process() -> Iterator[Result]:
    """Both sides get a compilation cache: empty the first time, and filled the second."""
    rejax = functools.partial(peer, "rejax", name="pqn", task="cartpole", seeds=1)
    options = [rejax()["options"]]  # chosen outside the timing
    times: dict[tuple[str, str], list[float]] = {}
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            for cache in ("cold", "warm"):
                command = ("train", "dqn", "cartpole", "--out", Path(folder, cache))
                mine = wall_seconds(jaxrl_command, *command, XDG_CACHE_HOME=folder)
                other = wall_seconds(rejax, options=options, cache=f"{folder}/rejax")
                times.setdefault((cache, "ours"), []).append(mine)
                times.setdefault((cache, "other"), []).append(other)
    for cache in ("cold", "warm"):
        title = f"`jaxrl train dqn cartpole`, whole process, {cache} cache, against Rejax PQN"
        yield compare_times(title, times[cache, "ours"], times[cache, "other"])
    seconds = sorted(wall_seconds(jaxrl_command, "--help") for _ in range(9))
    yield Result("`jaxrl --help`", f"{seconds[4]:.2f} s")
