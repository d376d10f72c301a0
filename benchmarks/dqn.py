"""CartPole and DQN beside gymnax, flashbax and Rejax."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import jaxrl
from benchmarks.harness import (
    Result,
    compare_rates,
    compare_times,
    jaxrl_command,
    peer,
    wall_seconds,
)
from jaxrl.bench.workloads import time_environment, time_training
from jaxrl.engine import devices

REPEATS = 5

# What makes our DQN the algorithm of peers/plain_loops.py. Ours still logs and clips gradients.
PLAIN = {
    "preset": "none",
    "rollout_steps": 1,
    "updates": 1,
    "n_step": 1,
    "layer_norm": False,
    "normalize_observations": False,
    "double": False,
    "loss": "squared",
    "learning_rate": 1e-3,
    "lr_schedule": "constant",
    "tau": 0.01,
    "epsilon_start": 0.1,
    "epsilon_end": 0.1,
}


def environment() -> Iterator[Result]:
    for copies in (4096,) if devices.on_cpu() else (4096, 2**20):
        ours = time_environment("cartpole", copies, 1000, REPEATS)
        work = {"copies": copies, "steps": 1000}
        other = peer("plain", name="environment", work=work, repeats=REPEATS)
        title = f"CartPole alone, {copies:,} copies, against gymnax"
        yield compare_rates(title, ours.steps, ours.seconds, other["seconds"])


def equal_work() -> Iterator[Result]:
    sizes = [(1024, 256, 1, 1500), (1024, 256, 8, 300), (1024, 256, 32, 150)]
    sizes += [(16, 64, 1, 5000), (16, 64, 8, 2500), (16, 64, 32, 1000)]
    if not devices.on_cpu():
        sizes = [(1024, 256, 1, 5000), (1024, 256, 32, 2000), (65_536, 16_384, 1, 2000)]
    for num_envs, batch_size, seeds, iterations in sizes:
        work = {
            "total_steps": num_envs * iterations,
            "num_envs": num_envs,
            "batch_size": batch_size,
            "replay_capacity": max(2**17, 128 * num_envs),
            "hidden": [64, 64],
        }
        ours = time_training("dqn", "cartpole", REPEATS, seeds=seeds, **PLAIN, **work)
        title = (
            f"DQN, {num_envs:,} environments, batch {batch_size:,}, {seeds} seed{'s' * (seeds > 1)}"
        )
        for sharded in (False, True) if seeds == 8 and devices.on_cpu() else (False,):
            other = peer("plain", name="dqn", work=work, seeds=seeds, sharded=sharded, repeats=3)
            suffix = ", the loop given a device per core" * sharded
            yield compare_rates(title + suffix, ours.steps, ours.seconds, other["seconds"])


def solving() -> Iterator[Result]:
    runs = [jaxrl.train("dqn", "cartpole", seed=seed, progress=False) for seed in range(20)]
    other = peer("rejax", name="pqn", seeds=5)
    seconds = [run.summary["train_seconds"] for run in runs]
    yield compare_times(
        "Training the CartPole preset, against Rejax PQN", seconds, other["seconds"]
    )
    yield Result(
        "Seeds that end at 475 or more",
        f"{sum(run.returns[0] >= 475 for run in runs)} of {len(runs)}",
        f"{sum(score >= 475 for score in other['returns'])} of {len(other['returns'])}",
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
