"""Training speed beside plain gymnax + flashbax loops, and time to a solution beside Rejax."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxrl
from benchmarks.harness import (
    Result,
    compare_rates,
    compare_times,
    jaxrl_command,
    peer,
    wall_seconds,
)
from jaxrl.bench.learning import time_training
from jaxrl.bench.stepping import time_environment
from jaxrl.engine import devices
from jaxrl.runs.display import short
from jaxrl_envs.deeptraffic import DeepTraffic

REPEATS = 3

# What makes our agents the algorithms of peers/plain_loops.py. Ours still log and clip gradients.
_PLAIN = {
    "preset": "none",
    "rollout_steps": 1,
    "updates": 1,
    "n_step": 1,
    "layer_norm": False,
    "normalize_observations": False,
    "learning_rate": 1e-3,
    "lr_schedule": "constant",
    "tau": 0.01,
}
PLAIN_DQN = _PLAIN | {"double": False, "epsilon_start": 0.1, "epsilon_end": 0.1}
PLAIN_DDPG = _PLAIN | {
    "noise": "gaussian",
    "noise_scale": 0.1,
    "noise_end_fraction": 1,
    "actor_lr_scale": 1,
}


def environment() -> Iterator[Result]:
    for copies in (4096,) if devices.on_cpu() else (4096, 2**20):
        ours = time_environment("cartpole", copies, 1000, 5)
        other = peer("plain", name="environment", work={"copies": copies, "steps": 1000}, repeats=5)
        title = f"CartPole alone, {copies:,} copies, against gymnax"
        yield compare_rates(title, ours.steps, ours.seconds, other["seconds"])


def simulators() -> Iterator[Result]:
    """The originals do not run in Python beside us, so these have no peer."""
    scale = 1 if devices.on_cpu() else 64
    for cars, steps in ((1, 67 * 4), (11, 667 * 2)):
        ours = time_environment("deeptraffic", 512 * scale, steps, 5, divided=True, cars=cars)
        frames = ours.steps_per_second * 2000 / DeepTraffic(cars=cars).decisions
        yield Result(f"DeepTraffic, cars={cars}, a 7×40 view", f"{short(frames)} frames/s")
    ours = time_environment("lane", 128 * scale, 600, 5, divided=True, observation="camera")
    yield Result("The lane with its camera, randomised", f"{short(ours.steps_per_second)} steps/s")


def dqn() -> Iterator[Result]:
    sizes = [
        (1024, 256, 1, 1900),
        (1024, 256, 8, 500),
        (1024, 256, 32, 300),
        (16, 64, 1, 5000),
        (16, 64, 32, 1000),
    ]
    if not devices.on_cpu():
        sizes = [(1024, 256, 1, 20_000), (1024, 256, 32, 8000), (65_536, 16_384, 1, 6000)]
    for size in sizes:
        yield from _equal_work("dqn", "cartpole", PLAIN_DQN, *size)


def ddpg() -> Iterator[Result]:
    longer = 1 if devices.on_cpu() else 8
    for size in [(256, 256, 1, 1500 * longer), (256, 256, 8, 1200 * longer)]:
        yield from _equal_work("ddpg", "pendulum", PLAIN_DDPG, *size)


def convolution() -> Iterator[Result]:
    iterations = 200 if devices.on_cpu() else 8000
    work = {
        "total_steps": 256 * iterations,
        "num_envs": 256,
        "batch_size": 256,
        "replay_capacity": 2**16,
    }
    network: dict[str, Any] = {"hidden": [128], "conv": [[16, 3, 1]]}
    ours = time_training("dqn", "gymnax:Breakout-MinAtar", REPEATS, **PLAIN_DQN, **work, **network)
    other = peer(
        "plain", name="dqn", work=work | network | {"name": "Breakout-MinAtar"}, repeats=REPEATS
    )
    title = "DQN with a convolution on MinAtar Breakout, 256 environments, batch 256"
    yield compare_rates(title, ours.steps, ours.seconds, other["seconds"])


def _equal_work(
    algorithm: str,
    name: str,
    plain: dict[str, Any],
    num_envs: int,
    batch_size: int,
    seeds: int,
    iterations: int,
) -> Iterator[Result]:
    work = {
        "total_steps": num_envs * iterations,
        "num_envs": num_envs,
        "batch_size": batch_size,
        "replay_capacity": max(2**17, 128 * num_envs),
        "hidden": [64, 64],
    }
    ours = time_training(algorithm, name, REPEATS, seeds=seeds, **plain, **work)
    title = f"{algorithm.upper()}, {num_envs:,} environments, batch {batch_size:,}, "
    title += f"{seeds} seeds" if seeds > 1 else "1 seed"
    for sharded in (False, True) if seeds == 8 and devices.on_cpu() else (False,):
        other = peer(
            "plain", name=algorithm, work=work, seeds=seeds, sharded=sharded, repeats=REPEATS
        )
        suffix = ", the loop given a device per core" * sharded
        yield compare_rates(title + suffix, ours.steps, ours.seconds, other["seconds"])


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
    times: dict[tuple[str, str], list[float]] = {}
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            for cache in ("cold", "warm"):
                command = ("train", "dqn", "cartpole", "--out", Path(folder, cache))
                ours = wall_seconds(jaxrl_command, *command, XDG_CACHE_HOME=folder)
                other = wall_seconds(peer, "rejax", name="pqn", seeds=1, cache=f"{folder}/rejax")
                times.setdefault((cache, "ours"), []).append(ours)
                times.setdefault((cache, "other"), []).append(other)
    for cache in ("cold", "warm"):
        title = f"`jaxrl train dqn cartpole`, whole process, {cache} cache, against Rejax PQN"
        yield compare_times(title, times[cache, "ours"], times[cache, "other"])
    seconds = sorted(wall_seconds(jaxrl_command, "--help") for _ in range(9))
    yield Result("`jaxrl --help`", f"{seconds[4]:.2f} s")
