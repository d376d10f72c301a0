"""Our agents beside hand-written loops, and Rejax, that do the same work.

Each side gets the faster of one device and a device for each core, and each peer the best of our
compiler options. Rejax cannot divide one seed among devices. A ratio is to the fastest peer.

For PPO, PQN and SAC, all three sides have the same environments, rollouts, batches, updates and
ReLU networks. Only PQN has LayerNorm, and none normalises observations or rewards. These cannot be
matched, and favour the peers:

- We keep metrics, stop to log them, and bootstrap through time limits.
- We clip gradients by their norm. Rejax clips each element, and the loop's SAC does not clip.

These favour us:

- The peers sort to shuffle each epoch. We deal the samples to the minibatches, without a sort.
- The peers' PPO standardises advantages in each minibatch, and ours once for a rollout.
- Rejax's PQN applies its network twice at each step. The loop, like us, does so once.
- Rejax's SAC draws without replacement, in time proportional to the replay's capacity. That is
  small here for its sake.

Each side also has its own code for the environment, its own random numbers and its own first
weights. The returns only show that each side learns: nobody's settings are tuned.
"""

import functools
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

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
PLAIN_SAC = _PLAIN | {
    "gamma": 0.97,
    "learning_rate": 5e-3,
    "tau": 0.1,
    "actor_lr_scale": 1,
    "critics": 2,
    "policy_delay": 1,
    "temperature": 1,
    "ou_theta": 1,
}
# Likewise for peers/on_policy_loops.py.
_ON_POLICY = {
    "preset": "none",
    "normalize_observations": False,
    "gamma": 0.99,
    "learning_rate": 1e-3,
    "lr_schedule": "constant",
    "max_grad_norm": 0.5,
}
PLAIN_PPO = _ON_POLICY | {
    "layer_norm": False,
    "shared_network": False,
    "normalize_rewards": False,
    "normalize_advantages": True,
    "gae_lambda": 0.95,
    "clip": 0.2,
    "value_clip": 0.2,
    "value_weight": 0.5,
    "entropy_weight": 0.01,
}
PLAIN_PQN = _ON_POLICY | {
    "layer_norm": True,
    "td_lambda": 0.95,
    "epsilon_start": 0.2,
    "epsilon_end": 0.2,
}


class Task(NamedTuple):
    algorithm: str
    environment: str
    settings: dict[str, Any]  # ours
    told: dict[str, Any] | None = None  # what the loop needs besides the sizes
    has_rejax: bool = False


_CONV = {"conv": [[16, 3, 1]]}
_TASKS = {
    "DQN": Task("dqn", "cartpole", PLAIN_DQN),
    "DDPG": Task("ddpg", "pendulum", PLAIN_DDPG),
    "DQN on MinAtar Breakout": Task(
        "dqn", "gymnax:Breakout-MinAtar", PLAIN_DQN | _CONV, {"name": "Breakout-MinAtar"} | _CONV
    ),
    "PPO": Task("ppo", "cartpole", PLAIN_PPO, has_rejax=True),
    "PQN": Task("pqn", "cartpole", PLAIN_PQN, has_rejax=True),
    "SAC": Task("sac", "pendulum", PLAIN_SAC, has_rejax=True),
}


class Work(NamedTuple):
    task: str
    num_envs: int
    batch_size: int
    hidden: tuple[int, ...]
    seeds: int
    iterations: int
    fused: bool = False
    rollout_steps: int = 1
    epochs: int = 0  # passes over each rollout; with none, it learns from replay
    replay_capacity: int | None = None

    def __str__(self) -> str:
        sizes = f"{self.num_envs:,} environments, batch {self.batch_size:,}"
        if self.epochs:
            sizes += f", rollouts of {self.rollout_steps}, {self.epochs} epochs"
        network, plural = "×".join(map(str, self.hidden)), "s" * (self.seeds > 1)
        return (
            f"{self.task}, {sizes}, {network}, {self.seeds:,} seed{plural}{', fused' * self.fused}"
        )

    @property
    def sizes(self) -> dict[str, Any]:
        rollout = self.num_envs * self.rollout_steps
        sizes = {
            "total_steps": rollout * self.iterations,
            "num_envs": self.num_envs,
            "hidden": self.hidden,
        }
        if self.epochs:
            passes = {"epochs": self.epochs, "minibatches": rollout // self.batch_size}
            return sizes | passes | {"rollout_steps": self.rollout_steps}
        capacity = self.replay_capacity or 128 * max(self.num_envs, 512)
        return sizes | {"batch_size": self.batch_size, "replay_capacity": capacity}


_on_policy = functools.partial(Work, rollout_steps=32, epochs=4)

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
    _on_policy("PPO", 48, 192, (64, 64), 1, 80),
    _on_policy("PPO", 48, 192, (64, 64), 8, 24),
    _on_policy("PQN", 48, 192, (64, 64), 1, 100),
    _on_policy("PQN", 48, 192, (64, 64), 8, 32),
    Work("SAC", 32, 128, (64, 64), 1, 2000, replay_capacity=8192),
    Work("SAC", 32, 128, (64, 64), 8, 1600, replay_capacity=8192),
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
BASELINES_ON_AN_ACCELERATOR = (
    _on_policy("PPO", 1024, 4096, (64, 64), 1, 200),
    _on_policy("PQN", 1024, 4096, (64, 64), 1, 200),
    Work("SAC", 256, 256, (64, 64), 1, 4000),
    _on_policy("PPO", 1024, 4096, (64, 64), 8, 100),
    _on_policy("PQN", 1024, 4096, (64, 64), 8, 100),
    Work("SAC", 256, 256, (64, 64), 8, 3000),
)
FUSED = (ON_AN_ACCELERATOR[0]._replace(fused=True), Work("DQN", 64, 128, (64, 64), 2048, 500, True))


def dqn() -> Iterator[Result]:
    return _rows_of("DQN")


def ddpg() -> Iterator[Result]:
    return _rows_of("DDPG")


def ppo() -> Iterator[Result]:
    return _rows_of("PPO", repeats=3)


def pqn() -> Iterator[Result]:
    return _rows_of("PQN", repeats=3)


def sac() -> Iterator[Result]:
    return _rows_of("SAC", repeats=3)


def convolution() -> Iterator[Result]:
    return _rows_of("DQN on MinAtar Breakout")


def environment() -> Iterator[Result]:
    for copies in (4096,) if on_cpu() else (4096, 2**20):
        work = {"copies": copies, "steps": 2000}
        mine = [
            ours("environment", name="cartpole", repeats=REPEATS, divided=x, **work)
            for x in layouts()
        ]
        theirs = peer("plain", name="environment", work=work, repeats=REPEATS, layouts=layouts())
        title = f"CartPole alone, {copies:,} copies, against gymnax"
        yield compare_rates(title, mine[0]["steps"], _best(mine)["seconds"], theirs["seconds"])


def compare(work: Work, repeats: int = REPEATS, **variables: str) -> Result:
    """`variables` go into the environment of both sides."""
    task = _TASKS[work.task]
    settings = task.settings | work.sizes | ({"fused": True} if work.fused else {})
    settings |= {"algorithm": task.algorithm, "environment": task.environment}
    common = {"seeds": work.seeds, "repeats": repeats, "variables": variables}
    # A population is spread over the devices by itself, and a lone seed if it has shards.
    shards = (1, 0) if work.seeds == 1 and on_cpu() else (1,)
    mine = _best([ours("training", shards=each, **settings, **common) for each in shards])
    asked = common | {"name": task.algorithm, "work": work.sizes | (task.told or {})}
    # Compilation is not timed here, so the peers may keep theirs beside ours.
    cache = platformdirs.user_cache_path("jaxrl") / "peers"
    asked["variables"] = variables | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    with tempfile.TemporaryDirectory() as folder:
        hlo = str(Path(folder, "loop.hlo"))
        peers = {"the loop": peer("plain", layouts=layouts(), hlo=hlo, **asked)}
        loop = mine["census"] and ours("census", hlo=hlo)
    if task.has_rejax:
        possible = layouts() if work.seeds > 1 else (False,)
        peers["Rejax"] = peer("rejax", layouts=possible, **asked)
    share = mine["flops"] / statistics.median(mine["seconds"]) / _matrix_limit()
    note = f"{share:.0%} of the matrix limit"
    if loop:
        for name, own, other in zip(("launches", "chain"), mine["census"], loop, strict=False):
            note += f"; {name} {own} against {other}, which foretells {other / own:.1f}×"
    if task.has_rejax:
        note += f"; our return {statistics.mean(mine['returns']):.0f}"
        for name, timing in peers.items():
            speed = short(mine["steps"] / statistics.median(timing["seconds"]))
            note += f"; {name}: {speed} steps/s, return {statistics.mean(timing['returns']):.0f}"
    theirs = _best([*peers.values()])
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


def _rows_of(task: str, repeats: int = REPEATS) -> Iterator[Result]:
    every = ON_A_CPU if on_cpu() else ON_AN_ACCELERATOR + BASELINES_ON_AN_ACCELERATOR
    return (compare(work, repeats) for work in every if work.task == task)


def _best(timings: list[dict[str, Any]]) -> dict[str, Any]:
    return min(timings, key=lambda timing: statistics.median(timing["seconds"]))


@functools.cache
def _matrix_limit() -> float:
    """In float32, of all a CPU's cores or of one accelerator."""
    return ours("limits")["float32_flops"]
