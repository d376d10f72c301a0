"""What a large replay and its checkpoints cost. There is no peer here: we are held to ourselves."""

import itertools
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jaxrl
from benchmarks.equal_work import PLAIN_DQN
from benchmarks.harness import Result, peak_bytes
from jaxrl.bench.learning import time_training

_GIGABYTE_OF_STEPS = 22_700_000


def capacity() -> Iterator[Result]:
    """A write that copied the buffer would make the step time grow with it."""
    shapes = ((1, 1), (256, 1), (256, 8))
    for prioritized, (num_envs, seeds) in itertools.product((False, True), shapes):
        work = PLAIN_DQN | {
            "num_envs": num_envs,
            "batch_size": 64,
            "prioritized": prioritized,
            "total_steps": num_envs * 10_000,
        }
        small, large = (
            statistics.median(
                time_training(
                    "dqn", "cartpole", 3, seeds=seeds, replay_capacity=size, **work
                ).seconds
            )
            for size in (20_000, 2_000_000)
        )
        title = f"Time at 100 times the replay capacity, num_envs={num_envs}, seeds={seeds}"
        yield Result(title + ", prioritized" * prioritized, f"{large / small:.2f} times")


def memory() -> Iterator[Result]:
    def peak(code: str) -> int:
        return peak_bytes("import jaxrl" + code)

    idle = peak("; import jax; jax.numpy.ones(1).block_until_ready()")
    with tempfile.TemporaryDirectory() as folder:
        for seeds, gigabytes in ((1, 1), (1, 4), (4, 1)):
            out = json.dumps(f"{folder}/{seeds}-{gigabytes}")
            size = _GIGABYTE_OF_STEPS * gigabytes // seeds
            training = peak(
                f"; jaxrl.train('dqn', 'cartpole', out={out}, seeds={seeds}, "
                f"replay_capacity={size}, checkpoint_every=200_000)"
            )
            resuming = peak(f"; jaxrl.resume({out}, total_steps=500_000)")
            state = size * seeds * 44  # two observations, an action, a reward and an ending
            yield Result(
                f"Peak memory above idle JAX, {state / 1e9:.1f} GB of replay, seeds={seeds}",
                f"{(training - idle) / state:.2f} times the state; "
                f"{(resuming - idle) / state:.2f} to resume",
            )


def defaults() -> Iterator[Result]:
    """Runs of about a minute on two cores, and all of them that is not training or compiling."""
    for algorithm, environment, steps in (
        ("dqn", "cartpole", 300_000_000),
        ("dqn", "deeptraffic", 3_500_000),
        ("ddpg", "lane", 9_000_000),
        ("alphazero", "connect_four", 700_000),
    ):
        yield _overhead(f"{algorithm} {environment}", algorithm, environment, total_steps=steps)


def checkpoints() -> Iterator[Result]:
    settings = {"total_steps": 300_000_000, "replay_capacity": _GIGABYTE_OF_STEPS}
    yield _overhead("1 GB of replay", "dqn", "cartpole", **settings)


def _overhead(title: str, *task: str, **settings: int) -> Result:
    """Saving, evaluation, logging, the curve, and checking and sizing the run."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        summary = jaxrl.train(*task, out=Path(folder, "run"), progress=False, **settings).summary
        rest = time.perf_counter() - began - summary["compile_seconds"] - summary["train_seconds"]
    training = summary["train_seconds"]
    return Result(f"Overhead, {title}", f"{rest / training:.1%} of {training:.0f} s of training")
