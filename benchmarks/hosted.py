"""Simulators on the host, beside Stable-Baselines3: the time to a solution, and Atari's speed."""

import json
import os
import queue
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jaxrl
from benchmarks.harness import Result, compare_rates, compare_times, jaxrl_command, layouts, peer

SEEDS, EPISODES = 5, 100
# Our algorithm, the return that counts as solved, and how many of the peer's slow seeds are run.
TASKS = {
    "LunarLander-v3": ("dqn", 200, 1),
    "Pendulum-v1": ("ddpg", -175, 1),
    "CartPole-v1": ("dqn", 475, 2),
}
ATARI: dict[str, Any] = {"game": "Breakout", "envs": 8, "warmup": 512, "steps": 2560}
NETWORKS = {
    "the paper's network": ([[32, 8, 4], [64, 4, 2], [64, 3, 1]], 512),
    "our default's network": ([[16, 4, 4], [32, 3, 2]], 128),
}


def host() -> Iterator[Result]:
    yield from solving()
    yield from atari()


def solving() -> Iterator[Result]:
    """Each run is a process on one core, as many at a time as there are cores."""
    jobs: dict[tuple[str, str, int], Callable[[], Any]] = {}
    for task, (_, _, seeds) in TASKS.items():
        jobs |= {(task, "peer", seed): partial(_peer, task, seed) for seed in range(seeds)}
    for task in TASKS:
        jobs |= {(task, "ours", seed): partial(_ours, task, seed) for seed in range(SEEDS)}
    done = dict(zip(jobs, _a_core_each(list(jobs.values())), strict=True))
    for task, (algorithm, solved, _) in TASKS.items():
        sides = [[x for k, x in done.items() if k[:2] == (task, side)] for side in ("ours", "peer")]
        for title, clock in (("training", "seconds"), ("whole process", "process_seconds")):
            times = ([run[clock] for run in side] for side in sides)
            yield compare_times(f"`{algorithm} gymnasium:{task}`, {title}", *times)
        scores = [[round(run["return"]) for run in side] for side in sides]
        counts = [f"{sum(run['return'] >= solved for run in x)} of {len(x)}" for x in sides]
        cells = [f"{count}: {each}" for count, each in zip(counts, scores, strict=True)]
        yield Result(f"Seeds that end at {solved} or more", *cells)


def atari() -> Iterator[Result]:
    """Adam, a batch of 32 for every four steps, and all the cores for each side in turn."""
    for name, (conv, hidden) in NETWORKS.items():
        ours = min(_atari_seconds(conv, hidden, sharded) for sharded in layouts())
        other = peer("sb3", what="atari", conv=conv, hidden=hidden, **ATARI)["seconds"]
        yield compare_rates(f"DQN on Breakout, equal work, {name}", ATARI["steps"], [ours], [other])


def _atari_seconds(conv: list[list[int]], hidden: int, sharded: bool) -> float:
    envs, warmup, steps = ATARI["envs"], ATARI["warmup"], ATARI["steps"]
    run = jaxrl.train(
        "dqn",
        f"atari:{ATARI['game']}",
        preset="paper",
        progress=False,
        conv=conv,
        hidden=[hidden],
        optimizer="adam",
        learning_rate=1e-4,
        optimizer_epsilon=1e-8,
        max_grad_norm=10,
        num_envs=envs,
        updates=envs,
        replay_capacity=10_000,
        warmup_steps=warmup // 2,
        epsilon_start=0.01,
        epsilon_end=0.01,
        total_steps=warmup + steps,
        log_every=warmup,
        eval_episodes=1,
        shards=0 if sharded else 1,
    )
    return run.metrics["seconds"][-1] - run.metrics["seconds"][0]


def _ours(task: str, seed: int) -> dict[str, float]:
    """The process includes the preset's own evaluation and its curve. The score is apart."""
    with tempfile.TemporaryDirectory() as folder:
        out, began = Path(folder, "run"), time.perf_counter()
        jaxrl_command("train", TASKS[task][0], f"gymnasium:{task}", f"seed={seed}", "--out", out)
        whole = time.perf_counter() - began
        scores = jaxrl_command("eval", out, f"episodes={EPISODES}", f"seed={seed}", "--json")
        return {
            "seconds": jaxrl.open_run(out).summary["train_seconds"],
            "process_seconds": whole,
            "return": json.loads(scores)["return_mean"],
        }


def _peer(task: str, seed: int) -> dict[str, float]:
    began = time.perf_counter()
    result = peer("sb3", what="solve", task=task, seed=seed, episodes=EPISODES)
    return result | {"process_seconds": time.perf_counter() - began - result["scoring_seconds"]}


def _a_core_each(jobs: list[Callable[[], Any]]) -> list[Any]:
    """On Linux, where a process takes the cores of the thread that starts it."""
    cores: queue.SimpleQueue[int] = queue.SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)
    with ThreadPoolExecutor(
        cores.qsize(), initializer=lambda: os.sched_setaffinity(0, {cores.get()})
    ) as pool:
        return list(pool.map(lambda job: job(), jobs))
