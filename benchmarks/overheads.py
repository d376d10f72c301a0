"""What a large replay and its checkpoints cost. There is no peer here: we are held to ourselves."""

import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jaxrl
from benchmarks.harness import Result, peak_bytes
from benchmarks.training import PLAIN_DQN
from jaxrl.bench.workloads import time_training

_GIGABYTE_OF_STEPS = 24_500_000


def capacity() -> Iterator[Result]:
    """A write that copied the ring would make the step time grow with it."""
    for num_envs, seeds in ((1, 1), (256, 1), (256, 8)):
        work = PLAIN_DQN | {
            "num_envs": num_envs,
            "batch_size": 64,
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
        yield Result(title, f"{large / small:.2f} times")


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
            state = size * seeds * 41  # two observations, an action, a reward and a flag
            yield Result(
                f"Peak memory above idle JAX, {state / 1e9:.1f} GB of replay, seeds={seeds}",
                f"{(training - idle) / state:.2f} times the state; "
                f"{(resuming - idle) / state:.2f} to resume",
            )


def checkpoints() -> Iterator[Result]:
    """Training with 1 GB of replay, and all that is not training or compiling."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        summary = jaxrl.train(
            "dqn",
            "cartpole",
            out=Path(folder, "run"),
            total_steps=300_000_000,
            replay_capacity=_GIGABYTE_OF_STEPS,
            progress=False,
        ).summary
        rest = time.perf_counter() - began - summary["compile_seconds"] - summary["train_seconds"]
    yield Result(
        "Checkpoints, evaluation, logging and the curve, with 1 GB of replay",
        f"{rest / summary['train_seconds']:.1%} of {summary['train_seconds']:.0f} s of training",
    )
