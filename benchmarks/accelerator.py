"""What to measure first on a GPU or TPU, within ten minutes: python -m benchmarks.accelerator

The most valuable rows come first, and each is written as soon as it is known. A CPU runs them in
small, only to show that they run.
"""

import argparse
import datetime
import functools
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jaxrl
from benchmarks import equal_work, harness
from benchmarks.harness import Result, jaxrl_command, on_cpu, ours, wall_seconds
from jaxrl.training.display import short

_LOOPS = "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL"
_COMMAND_BUFFERS = {
    "loops in command buffers": _LOOPS,
    "concurrent regions": f"{_LOOPS} --xla_gpu_command_buffer_scheduling_mode=CONCURRENT_REGIONS",
    "unrolled loops": f"{_LOOPS} --xla_gpu_command_buffer_unroll_loops=true",
}
_CONVOLUTIONS = {"convolutions in command buffers": f"{_LOOPS},+CONVOLUTION"}
_SOLVED = {"cartpole": ("dqn", 475), "pendulum": ("ddpg", -200)}
_FUSED_SECONDS = 120

Row = Callable[[], Result]


def rows() -> Iterator[Row]:
    works = equal_work.ON_AN_ACCELERATOR
    if on_cpu():
        works = tuple(each._replace(iterations=4) for each in works[:-1])
    compare = functools.partial(equal_work.compare, repeats=3)
    yield functools.partial(compare, works[0])
    yield from _fused(_agreement, *(functools.partial(_preset, "cartpole", n) for n in (2048, 1)))
    yield from (functools.partial(compare, each) for each in works[1:])
    yield from _fused(*(functools.partial(compare, each) for each in equal_work.FUSED))
    yield from _fused(*(functools.partial(_preset, "pendulum", n) for n in (2048, 1)))
    if harness.machine()["hardware"]["platform"] == "gpu":
        for work, options in ((works[0], _COMMAND_BUFFERS), (works[3], _CONVOLUTIONS)):
            yield from (functools.partial(_with_flags, work, *each) for each in options.items())
    yield from (_population, _many_environments, _environment_alone)


def _fused(*rows: Row) -> Iterator[Row]:
    """A kernel that hangs must not take the other rows' time."""

    def in_time(row: Row) -> Result:
        try:
            with harness.deadline(_FUSED_SECONDS):
                return row()
        except subprocess.TimeoutExpired:
            raise harness.Failed("A row of the fused learner ran out of time.") from None

    if not (obstacle := harness.machine()["cannot_fuse"]):
        yield from (functools.partial(in_time, row) for row in rows)
    elif _agreement in rows:
        yield lambda: Result("The fused learner", "not possible here", note=obstacle)


def _agreement() -> Result:
    cases = ours("agreement", cases=2)
    if wrong := [errors for agrees, errors in cases if not agrees]:
        raise harness.Failed(f"The fused learner disagrees with the plain path: {wrong}")
    return Result("The fused learner against the plain path", "agrees", note=cases[-1][1])


def _preset(environment: str, seeds: int) -> Result:
    algorithm, bar = _SOLVED[environment]
    work = {"algorithm": algorithm, "environment": environment, "seeds": seeds, "repeats": 3}
    fused, plain = (ours("training", fused=each, **work) for each in (True, False))
    solved = [statistics.mean(x >= bar for x in each["returns"]) for each in (fused, plain)]
    title = f"{algorithm} {environment}, {seeds:,} seed{'s' * (seeds > 1)}, fused against not"
    result = harness.compare_times(title, fused["seconds"], plain["seconds"])
    note = f"{solved[0]:.0%} solved against {solved[1]:.0%}; target: 5×"
    if solved[0] <= 0.5:
        return Result(title, "did not learn", result.other, note=note)
    return result._replace(note=note + " and 0.3 s" * ((environment, seeds) == ("cartpole", 2048)))


def _with_flags(work: equal_work.Work, name: str, flags: str) -> Result:
    result = equal_work.compare(work, 3, XLA_FLAGS=f"{os.environ.get('XLA_FLAGS', '')} {flags}")
    return result._replace(work=f"{result.work}; both with {name}")


def _sized(count: int) -> int:
    return count // 256 if on_cpu() else count


def _population() -> Result:
    seeds, seconds = _sized(2048), []
    with tempfile.TemporaryDirectory() as folder:
        for cache in ("cold", "warm"):
            command = ("train", "dqn", "cartpole", "--seeds", seeds, "--out", f"{folder}/{cache}")
            seconds += [
                wall_seconds(jaxrl_command, *command, "checkpoints=off", XDG_CACHE_HOME=folder)
            ]
        solved = (jaxrl.open_run(f"{folder}/warm").returns >= 475).sum()
    title = f"{seeds:,} CartPole agents, whole process, with a cold cache and a warm one"
    return Result(
        title, f"{seconds[0]:.1f} s, {seconds[1]:.1f} s", note=f"{solved:,} solved; target: 10 s"
    )


def _many_environments() -> Result:
    timed = ours("lean_dqn", envs=(envs := _sized(2**17)), repeats=3)
    note = f"return {statistics.mean(timed['returns']):.0f}; target: 100M"
    return Result(f"DQN with LayerNorm, {envs:,} environments", _speed(timed), note=note)


def _environment_alone() -> Result:
    timed = ours(
        "environment", name="cartpole", copies=(copies := _sized(2**20)), steps=1000, repeats=5
    )
    return Result(f"CartPole alone, {copies:,} copies", _speed(timed), note="target: 2G")


def _speed(timed: dict[str, Any]) -> str:
    return f"{short(timed['steps'] / statistics.median(timed['seconds']))} steps/s"


def measure(out: Path, seconds: float) -> bool:
    """Whether no row failed. One that fails does not stop the others."""

    def write(line: str) -> None:
        print(line, flush=True)
        with out.open("a", encoding="utf-8") as file:
            file.write(f"{line}\n")

    out.parent.mkdir(parents=True, exist_ok=True)
    is_sound = True
    try:
        with harness.deadline(seconds):
            write(harness.heading())
            for row in rows():
                try:
                    write(str(row()))
                except harness.Failed as error:
                    is_sound = False
                    write(str(Result("This row failed", "", note=str(error).splitlines()[-1])))
    except subprocess.TimeoutExpired:
        write(f"\nThe other rows did not fit in {seconds:.0f} s.")
    return is_sound


if __name__ == "__main__":
    name = f"runs/accelerator-{datetime.datetime.now():%Y%m%d-%H%M%S}.md"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(name))
    parser.add_argument("--seconds", type=float, default=570)
    asked = parser.parse_args()
    raise SystemExit(not measure(asked.out, asked.seconds))
