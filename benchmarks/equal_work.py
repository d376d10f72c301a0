"""Our agents beside plain gymnax + flashbax loops that do the same work.

Each side gets the faster of one device and a device for each core, and the peer the best of our
compiler options.
"""

import functools
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import Result, compare_rates, layouts, on_cpu, ours, peer
from jaxrl.training.display import short

REPEATS = 5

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
# Our algorithm and environment, our settings, and what the loop needs to be told besides.
_TASKS: dict[str, tuple[str, str, dict[str, Any], dict[str, Any]]] = {
    "DQN": ("dqn", "cartpole", PLAIN_DQN, {}),
    "DDPG": ("ddpg", "pendulum", PLAIN_DDPG, {}),
    "DQN on MinAtar Breakout": (
        "dqn",
        "gymnax:Breakout-MinAtar",
        PLAIN_DQN,
        {"name": "Breakout-MinAtar", "conv": [[16, 3, 1]]},
    ),
}


class Work(NamedTuple):
    task: str
    num_envs: int
    batch_size: int
    hidden: tuple[int, ...]
    seeds: int
    iterations: int
    fused: bool = False

    def __str__(self) -> str:
        sizes = f"{self.num_envs:,} environments, batch {self.batch_size:,}"
        network, plural = "×".join(map(str, self.hidden)), "s" * (self.seeds > 1)
        return (
            f"{self.task}, {sizes}, {network}, {self.seeds:,} seed{plural}{', fused' * self.fused}"
        )

    @property
    def sizes(self) -> dict[str, Any]:
        return {
            "total_steps": self.num_envs * self.iterations,
            "num_envs": self.num_envs,
            "batch_size": self.batch_size,
            "replay_capacity": 128 * max(self.num_envs, 512),
            "hidden": self.hidden,
        }


# No preset has these shapes.
ON_A_CPU = (
    Work("DQN", 1536, 384, (64, 64), 1, 4000),
    Work("DQN", 1536, 384, (64, 64), 8, 800),
    Work("DQN", 48, 96, (48, 48), 1, 20_000),
    Work("DQN", 48, 96, (48, 48), 24, 1500),
    Work("DQN", 640, 512, (128, 128), 1, 1500),
    Work("DQN", 640, 512, (128, 128), 12, 250),
    Work("DDPG", 256, 256, (64, 64), 1, 4000),
    Work("DDPG", 256, 256, (64, 64), 8, 1000),
    Work("DQN on MinAtar Breakout", 256, 256, (128,), 1, 250),
)
# The most valuable first.
ON_AN_ACCELERATOR = (
    Work("DQN", 1024, 256, (64, 64), 1, 10_000),
    Work("DQN", 1024, 256, (64, 64), 32, 5000),
    Work("DDPG", 256, 256, (64, 64), 1, 6000),
    Work("DQN on MinAtar Breakout", 256, 256, (128,), 1, 4000),
    Work("DDPG", 256, 256, (64, 64), 8, 5000),
    Work("DQN", 65_536, 16_384, (64, 64), 1, 3000),
)
FUSED = (ON_AN_ACCELERATOR[0]._replace(fused=True), Work("DQN", 64, 128, (64, 64), 2048, 500, True))


def dqn() -> Iterator[Result]:
    return _rows_of("DQN")


def ddpg() -> Iterator[Result]:
    return _rows_of("DDPG")


def convolution() -> Iterator[Result]:
    return _rows_of("DQN on MinAtar Breakout")


def environment() -> Iterator[Result]:
    for copies in (4096,) if on_cpu() else (4096, 2**20):
        work = {"copies": copies, "steps": 2000}
        mine = [
            ours("environment", name="cartpole", repeats=REPEATS, divided=x, **work)
            for x in layouts()
        ]
        theirs = [
            peer("plain", name="environment", work=work, repeats=REPEATS, sharded=x)
            for x in layouts()
        ]
        title = f"CartPole alone, {copies:,} copies, against gymnax"
        yield compare_rates(
            title, mine[0]["steps"], _best(mine)["seconds"], _best(theirs)["seconds"]
        )


def compare(work: Work, repeats: int = REPEATS, **variables: str) -> Result:
    """`variables` go into the environment of both sides."""
    algorithm, name, settings, extra = _TASKS[work.task]
    settings = settings | work.sizes | {"algorithm": algorithm, "environment": name}
    settings |= {"fused": work.fused}
    settings |= {"conv": extra["conv"]} if extra else {}
    common = {"seeds": work.seeds, "repeats": repeats, "variables": variables}
    # A population is spread over the devices by itself, and a lone seed if it has shards.
    shards = (1, 0) if work.seeds == 1 and on_cpu() else (1,)
    mine = _best([ours("training", shards=each, **settings, **common) for each in shards])
    with tempfile.TemporaryDirectory() as folder:
        hlo, told = Path(folder, "loop.hlo"), work.sizes | extra
        theirs = _best(
            [
                peer("plain", name=algorithm, work=told, sharded=x, hlo=str(hlo), **common)
                for x in layouts()
            ]
        )
        loop = mine["census"] and ours("census", hlo=str(hlo))
    share = mine["flops"] / statistics.median(mine["seconds"]) / _matrix_limit()
    note = f"{share:.0%} of the matrix limit"
    if loop:
        for name, own, other in zip(("launches", "chain"), mine["census"], loop, strict=False):
            note += f"; {name} {own} against {other}, which foretells {other / own:.1f}×"
    result = compare_rates(str(work), mine["steps"], mine["seconds"], theirs["seconds"])
    return result._replace(note=note)


def scaling() -> Iterator[Result]:
    """The suite's `dqn/N`, which has no peer: many environments should be as fast as few."""
    speeds = {}
    for envs in (512, 4096, 32_768, 262_144):
        timed = ours("lean_dqn", envs=envs, repeats=3 if envs < 10**5 else 1)
        speeds[envs] = timed["steps"] / statistics.median(timed["seconds"])
    for envs, speed in speeds.items():
        share = f"{speed / max(speeds.values()):.0%} of the best"
        yield Result(
            f"DQN with LayerNorm, {envs:,} environments", f"{short(speed)} steps/s", note=share
        )


def _rows_of(task: str) -> Iterator[Result]:
    every = ON_A_CPU if on_cpu() else ON_AN_ACCELERATOR
    return (compare(work) for work in every if work.task == task)


def _best(timings: list[dict[str, Any]]) -> dict[str, Any]:
    return min(timings, key=lambda timing: statistics.median(timing["seconds"]))


@functools.cache
def _matrix_limit() -> float:
    """In float32, of all a CPU's cores or of one accelerator."""
    return ours("limits")["float32_flops"]
