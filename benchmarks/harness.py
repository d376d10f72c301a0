"""Running a peer or a command in a process of its own, and stating a result."""

import contextlib
import contextvars
import functools
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.training.display import short

_PEERS = Path(__file__).parent / "peers"
_SCRIPTS = {
    "plain": "plain_loops.py",
    "rejax": "rejax_agents.py",
    "rejax optuna": "optuna_rejax.py",
    "mctx": "mctx_loops.py",
    "sb3": "sb3_agents.py",
}
_DEADLINE = contextvars.ContextVar[float | None]("deadline", default=None)


class Failed(RuntimeError):
    """A process ended with an error."""


class Result(NamedTuple):
    work: str
    ours: str
    other: str = ""
    ratio: float | None = None  # how many times as fast ours is
    note: str = ""

    def __str__(self) -> str:
        ratio = "" if self.ratio is None else f"{self.ratio:.1f}×"
        return f"| {self.work} | {self.ours} | {self.other} | {ratio} | {self.note} |"


def heading() -> str:
    about = f"{machine()['hardware']}\n{machine()['versions']}"
    return f"{about}\n\n| Work | jaxrl | Peer | Speed-up | |\n|---|---|---|---|---|"


@functools.cache
def machine() -> dict[str, Any]:
    return ours("machine")


def on_cpu() -> bool:
    return machine()["hardware"]["platform"] == "cpu"


def layouts() -> tuple[bool, ...]:
    """Whether work is sharded, with a device for each of a CPU's cores."""
    return (False, True) if on_cpu() else (False,)


def peer_options() -> list[dict[str, Any]]:
    """None, and each set of compiler options that we use here. The last is for one device."""
    return [{}, *filter(None, machine()["options"])]


def ours(what: str, variables: Mapping[str, str] | None = None, **arguments: Any) -> Any:
    asked = json.dumps({"what": what, "arguments": arguments})
    printed = output([sys.executable, "-m", "benchmarks.ours", asked], **variables or {})
    return json.loads(printed.splitlines()[-1])


def peer(
    family: str,
    variables: Mapping[str, str] | None = None,
    options: Sequence[Mapping[str, Any]] | None = None,
    is_spread: bool = False,
    **arguments: Any,
) -> Any:
    """`make bench` puts each family of peers in .venv-FAMILY. Without one, this Python serves."""
    python = _PEERS.parent.parent / f".venv-{family.split()[0]}/bin/python"
    command = [python if python.exists() else sys.executable, _PEERS / _SCRIPTS[family]]
    is_spread = is_spread or arguments.get("sharded") or any(arguments.get("layouts", ()))
    cores = machine()["hardware"]["cpu_cores"] if is_spread else 1
    printed = output(
        [*command, json.dumps(arguments)],
        JAX_NUM_CPU_DEVICES=str(cores),
        PEER_COMPILER_OPTIONS=json.dumps(options or peer_options()),
        **variables or {},
    )
    return json.loads(printed.splitlines()[-1])


@contextlib.contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """A process that is running by then is ended, with `subprocess.TimeoutExpired`."""
    token = _DEADLINE.set(min(time.monotonic() + seconds, _DEADLINE.get() or math.inf))
    try:
        yield
    finally:
        _DEADLINE.reset(token)


def output(command: Sequence[Any], **environment: str) -> str:
    left = (end := _DEADLINE.get()) and end - time.monotonic()
    variables = os.environ | environment
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=left)
    if done.returncode:
        raise Failed(f"{command} failed:\n{done.stderr[-2000:]}")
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
