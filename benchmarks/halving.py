"""Successive halving, beside random search and beside Optuna driving Rejax."""

import statistics
import time
from collections.abc import Iterator
from typing import Any

import jaxrl
from benchmarks.harness import Result, compare_times, ours, peer
from jaxrl.engine import devices
from jaxrl.evaluation.statistics import mean_estimate

# Each with its name in gymnax, for Rejax.
_TASKS = {"cartpole": "CartPole-v1", "pendulum": "Pendulum-v1", "gymnax:Acrobot-v1": "Acrobot-v1"}
_WORK: dict[str, Any] = {
    "total_steps": 196_608,
    "num_envs": 64,
    "rollout_steps": 32,
    "epochs": 3,
    "minibatches": 4,
    "hidden": [32, 32],
    "eval_episodes": 32,
}
_SEARCH = {
    "learning_rate": {"log": [1e-5, 1e-1]},
    "gamma": {"linear": [0.9, 0.999]},
    "gae_lambda": {"linear": [0.5, 1]},
    "entropy_weight": {"log": [1e-4, 0.1]},
}
_SIZES = {"trials": 128, "rounds": 3, "reduction": 4}
_REPEATS, _FIRST_SEED = 5, 100


def searches(environment: str, first_seed: int) -> dict[str, Any]:
    """Both methods get the same draws, and their winners the same fresh seeds."""
    found: dict[str, Any] = {}
    common: dict[str, Any] = _WORK | {"eval_every": 10**12, "progress": False}
    # Halving takes this width by itself, and it is random search's fastest.
    common |= {"members_per_device": 4} if devices.on_cpu() else {}
    for seed in range(first_seed, first_seed + _REPEATS):
        for method, sizes in (("halving", _SIZES), ("random", {"trials": _SIZES["trials"]})):
            asked: dict[str, Any] = {"method": method, "search": _SEARCH, "final_seeds": 0, **sizes}
            began = time.perf_counter()
            sweep = jaxrl.sweep("ppo", environment, seed=seed, seeds=1, **asked, **common)
            seconds = time.perf_counter() - began - sweep.summary["compile_seconds"]
            fresh = common | sweep.trials[0].settings | {"seed": 1000 * seed, "seeds": 8}
            score = jaxrl.train("ppo", environment, **fresh).returns.mean()
            found.setdefault(method, []).append((seconds, float(score)))
    return found


def halving() -> Iterator[Result]:
    """A time is that of a whole search, with its evaluations and files, but without compiling."""
    for environment, task in _TASKS.items():
        found = ours("searches", environment=environment, first_seed=_FIRST_SEED)
        (seconds, scores), (others, rivals) = (zip(*each, strict=True) for each in found.values())
        gap, low, high = mean_estimate([a - b for a, b in zip(scores, rivals, strict=True)])
        note = (
            f"on fresh seeds {statistics.mean(scores):.1f} against {statistics.mean(rivals):.1f}; "
            f"difference {gap:.1f} ({low:.1f} to {high:.1f})"
        )
        title = f"Halving on `{environment}`, against"
        yield compare_times(f"{title} random search", seconds, others)._replace(note=note)
        asked: dict[str, Any] = {
            "task": task,
            "work": _WORK,
            "search": _SEARCH,
            "sizes": _SIZES | {"repeats": 3},
        }
        optuna = peer("rejax optuna", is_spread=True, **asked)
        yield compare_times(f"{title} Optuna and Rejax", seconds, optuna["seconds"])
