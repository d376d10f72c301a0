"""The speeds that we aim at on an H100. A CPU runs them in small, only to show that they run."""

import statistics
import tempfile
from collections.abc import Iterator

import jaxrl
from benchmarks.harness import Result, jaxrl_command, wall_seconds
from jaxrl.bench.stepping import time_environment
from jaxrl.bench.suite import lean_dqn
from jaxrl.engine import devices
from jaxrl.runs.display import short


def targets() -> Iterator[Result]:
    small = 256 if devices.on_cpu() else 1
    copies, envs, seeds = 2**20 // small, 2**17 // small, 2048 // small

    speed = time_environment("cartpole", copies, 1000, 5).steps_per_second
    yield Result(f"CartPole alone, {copies:,} copies", f"{short(speed)} steps/s", "target: 2G")

    dqn = lean_dqn(envs)(3)
    yield Result(
        f"DQN, 64×64, {envs:,} environments, a sample replayed every 4 steps",
        f"{short(dqn.steps_per_second)} steps/s; return {statistics.mean(dqn.returns):.0f}",
        "target: 100M",
    )

    with tempfile.TemporaryDirectory() as folder:
        for cache in ("cold", "warm"):
            command = ("train", "dqn", "cartpole", "--seeds", seeds, "--out", f"{folder}/{cache}")
            seconds = wall_seconds(
                jaxrl_command, *command, "checkpoints=off", XDG_CACHE_HOME=folder
            )
            solved = (jaxrl.open_run(f"{folder}/{cache}").returns >= 475).sum()
            title = f"{seeds:,} CartPole agents, whole process, {cache} cache"
            yield Result(title, f"{seconds:.1f} s; {solved:,} solved", "target: 10 s")
