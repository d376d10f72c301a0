"""Running a peer or a command in a process of its own, and stating a result."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.runs.display import short

_PEERS = Path(__file__).parent / "peers"
_SCRIPTS = {"plain": "plain_loops.py", "rejax": "rejax_agents.py", "mctx": "mctx_loops.py"}


class Result(NamedTuple):
    work: str
    ours: str
    other: str = ""
    ratio: float | None = None  # how many times as fast ours is

    def __str__(self) -> str:
        ratio = "" if self.ratio is None else f"{self.ratio:.1f}×"
        return f"| {self.work} | {self.ours} | {self.other} | {ratio} |"


def peer(family: str, **arguments: Any) -> Any:
    """`make bench` puts each family of peers in .venv-FAMILY. Without one, this Python serves."""
    python = _PEERS.parent.parent / f".venv-{family}/bin/python"
    command = [python if python.exists() else sys.executable, _PEERS / _SCRIPTS[family]]
    cpu_devices = str(os.cpu_count() if arguments.get("sharded") else 1)
    printed = output([*command, json.dumps(arguments)], JAX_NUM_CPU_DEVICES=cpu_devices)
    return json.loads(printed.splitlines()[-1])


def output(command: Sequence[Any], **environment: str) -> str:
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def peak_bytes(code: str, **environment: str) -> int:
    """The most memory that a Python process held, on Linux. `getrusage` counts its parent's."""
    status = output(
        [sys.executable, "-c", f"{code}; print(open('/proc/self/status').read())"], **environment
    )
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def jaxrl_command(*arguments: Any, **environment: str) -> str:
    return output([sys.executable, "-m", "jaxrl", *map(str, arguments)], **environment)


def wall_seconds(function: Any, *arguments: Any, **keywords: Any) -> float:
    began = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - began


def compare_times(work: str, ours: Sequence[float], other: Sequence[float]) -> Result:
    mine, theirs = statistics.median(ours), statistics.median(other)
    return Result(work, f"{mine:.3g} s", f"{theirs:.3g} s", theirs / mine)


def compare_rates(work: str, steps: int, ours: Sequence[float], other: Sequence[float]) -> Result:
    mine, theirs = (steps / statistics.median(seconds) for seconds in (ours, other))
    return Result(work, f"{short(mine)} steps/s", f"{short(theirs)} steps/s", mine / theirs)
