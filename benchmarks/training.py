"""The simulators' speed, and the time to a solution beside Rejax."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import jaxrl
from benchmarks.harness import Result, compare_times, jaxrl_command, peer, wall_seconds
from jaxrl.bench.stepping import time_environment
from jaxrl.engine import devices
from jaxrl.training.display import short
from jaxrl_envs.deeptraffic import DeepTraffic


def simulators() -> Iterator[Result]:
    """The originals do not run in Python beside us, so these have no peer."""
    scale = 1 if devices.on_cpu() else 64
    for cars, steps in ((1, 67 * 4), (11, 667 * 2)):
        ours = time_environment("deeptraffic", 512 * scale, steps, 5, divided=True, cars=cars)
        frames = ours.steps_per_second * 2000 / DeepTraffic(cars=cars).decisions
        yield Result(f"DeepTraffic, cars={cars}, a 7×40 view", f"{short(frames)} frames/s")
    ours = time_environment("lane", 128 * scale, 600, 5, divided=True, observation="camera")
    yield Result("The lane with its camera, randomised", f"{short(ours.steps_per_second)} steps/s")


def solving() -> Iterator[Result]:
    for algorithm, name, rival, solved in (
        ("dqn", "cartpole", "pqn", 475),
        ("ddpg", "pendulum", "td3", -175),
    ):
        runs = [jaxrl.train(algorithm, name, seed=seed, progress=False) for seed in range(20)]
        other = peer("rejax", name=rival, seeds=5)
        seconds = [run.summary["train_seconds"] for run in runs]
        title = f"Training the {name} preset, against Rejax {rival.upper()}"
        yield compare_times(title, seconds, other["seconds"])
        yield Result(
            f"Seeds that end at {solved} or more",
            f"{sum(run.returns[0] >= solved for run in runs)} of {len(runs)}",
            f"{sum(score >= solved for score in other['returns'])} of {len(other['returns'])}",
        )


def whole_process() -> Iterator[Result]:
    """Both sides get a compilation cache: empty the first time, and filled the second."""
    options = [peer("rejax", name="pqn", seeds=1)["options"]]  # chosen outside the timing
    times: dict[tuple[str, str], list[float]] = {}
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            for cache in ("cold", "warm"):
                command = ("train", "dqn", "cartpole", "--out", Path(folder, cache))
                ours = wall_seconds(jaxrl_command, *command, XDG_CACHE_HOME=folder)
                other = wall_seconds(
                    peer, "rejax", name="pqn", seeds=1, options=options, cache=f"{folder}/rejax"
                )
                times.setdefault((cache, "ours"), []).append(ours)
                times.setdefault((cache, "other"), []).append(other)
    for cache in ("cold", "warm"):
        title = f"`jaxrl train dqn cartpole`, whole process, {cache} cache, against Rejax PQN"
        yield compare_times(title, times[cache, "ours"], times[cache, "other"])
    seconds = sorted(wall_seconds(jaxrl_command, "--help") for _ in range(9))
    yield Result("`jaxrl --help`", f"{seconds[4]:.2f} s")
