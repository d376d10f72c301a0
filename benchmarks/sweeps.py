"""Sweeps, large populations and the report. Every time here is of a whole process."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jaxrl
from benchmarks.equal_work import PLAIN_DQN
from benchmarks.harness import (
    Result,
    compare_times,
    jaxrl_command,
    layouts,
    peak_bytes,
    peer,
    wall_seconds,
)
from jaxrl.config import toml

_WORK = {
    "total_steps": 409_600,
    "num_envs": 1024,
    "batch_size": 256,
    "replay_capacity": 2**17,
    "hidden": [64, 64],
}
_GRID = {
    "learning_rate": [1e-4 * 2**i for i in range(8)],
    "tau": [0.002 * 2**i for i in range(8)],
}


def sweep() -> Iterator[Result]:
    """Ours also logs, evaluates every member at the end, stores it, and trains the winner again."""
    settings = {"algorithm": "dqn", "environment": "cartpole", "seeds": 4, "eval_every": 10**9}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "sweep.toml")
        lines = (
            toml.line(*item) for item in (settings | PLAIN_DQN | _WORK | {"search": _GRID}).items()
        )
        file.write_text("\n".join(lines))
        programs = json.loads(jaxrl_command("sweep", file, "--dry-run", "--json"))["programs"]
        ours = wall_seconds(
            jaxrl_command, "sweep", file, "--out", f"{folder}/out", XDG_CACHE_HOME=folder
        )
    asked = {"name": "dqn", "seeds": 4, "grid": _GRID, "repeats": 1}
    short_work = _WORK | {"total_steps": 20 * _WORK["num_envs"]}  # to choose outside the timing
    best = peer("plain", work=short_work, layouts=layouts(), **asked)
    chosen = {"layouts": [best["sharded"]], "options": [best["options"]]}
    other = wall_seconds(peer, "plain", work=_WORK, **chosen, **asked)
    yield compare_times(f"64 settings × 4 seeds of DQN, in {programs} program", [ours], [other])


def population() -> Iterator[Result]:
    """With every setting at its default, and an empty compilation cache."""
    measured = []
    with tempfile.TemporaryDirectory() as folder:
        for seeds in (205, 2048):
            out = f"{folder}/{seeds}"
            script = f"import jaxrl; jaxrl.train('dqn', 'cartpole', seeds={seeds}, out={out!r})"
            began = time.perf_counter()
            peak = peak_bytes(script, XDG_CACHE_HOME=f"{out}.cache") / 1e9
            measured.append((seconds := time.perf_counter() - began, peak))
        run = jaxrl.open_run(out)
        solved, training = (run.returns >= 475).mean(), run.summary["train_seconds"]
        yield Result(
            "2,048 CartPole agents",
            f"{seconds:.0f} s, of which {training:.3g} s training; {solved:.1%} solved",
        )
        (few_seconds, few_peak), (_, peak) = measured
        yield Result(
            "Ten times the members, 205 to 2,048",
            f"{seconds / few_seconds:.1f} times the time; memory {few_peak:.2f} to {peak:.2f} GB",
        )
        seconds = wall_seconds(
            jaxrl_command, "report", out, XDG_CACHE_HOME=f"{folder}/report.cache"
        )
        size = Path(out, "report.html").stat().st_size
        yield Result("A report on those 2,048", f"{seconds:.1f} s, {size / 1e6:.1f} MB")
