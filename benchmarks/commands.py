"""Every command as a whole process, at a usual size and at ten times it, on shapes of no preset.

Each runs twice on one compilation cache. The second run of a command must compile nothing.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Result

# `python -m jaxrl`, or a line of Python, and then how many programs it had to compile.
_COUNTING = """
import atexit, collections, os, runpy, sys
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"  # as the CLI does, before JAX loads
import jax.monitoring
events = collections.Counter()
jax.monitoring.register_event_listener(lambda name, **_: events.update([name.split("/")[-1]]))
atexit.register(lambda: print(events["compile_requests_use_cache"] - events["cache_hits"]))
if sys.argv[1] == "python":
    import jaxrl, numpy
    exec(sys.argv[2])
else:
    runpy.run_module("jaxrl", run_name="__main__")
"""
_SWEEP = """
algorithm = "dqn"
environment = "cartpole"
seeds = 1
final_seeds = 2
[search]
learning_rate = {log = [0.003, 0.03]}
"""
_DRIVER = Path(__file__).parents[1] / "experiments/deeptraffic/eleven_cars.js"
_ACT = "policy = jaxrl.load('odd'); [policy.act(numpy.ones((1, 4))) for _ in range({})]"

# A command, and the usual value of {}. Later ones read the folders of earlier ones.
COMMANDS = (
    ("list", 0),
    ("config ddpg lane", 0),
    ("check cartpole", 0),
    ("train dqn cartpole num_envs=1001 batch_size=99 total_steps={} --out odd", 400_000),
    ("train dqn cartpole hidden=[{},77] --out wide", 50),
    ("train dqn cartpole replay_capacity={} --out large", 2_000_000),
    ("resume large total_steps=500000", 0),
    ("train dqn cartpole --seeds {} --out many", 7),
    ("sweep search.toml trials={} --out swept", 5),
    ("report many swept", 0),
    ("eval odd episodes={}", 2500),
    ("render odd episodes={}", 1),
    ("export odd --format stablehlo", 0),
    (f"python {shlex.quote(_ACT)}", 10_000),
    ("train alphazero tic_tac_toe num_envs=99 total_steps={} --out game", 40_000),
    ("eval game opponent=mcts:{}", 100),
    ("play game simulations={}", 100),
    ("eval driver.js episodes={}", 500),
    ("pretrain supervised lane batch_size=50 total_steps={} eval_episodes=50 --out encoder", 5000),
)


def commands() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        folders = [Path(name, each) for each in ("first", "again", "tenfold")]
        for folder in folders:
            folder.mkdir()
            (folder / "search.toml").write_text(_SWEEP)
            (folder / "driver.js").write_bytes(_DRIVER.read_bytes())
        for command, usual in COMMANDS:
            cold, _ = _run(command.format(usual), folders[0])
            warm, compiled = _run(command.format(usual), folders[1])
            tenfold, _ = _run(command.format(10 * usual), folders[2])
            yield Result(
                f"`{command.format(usual).partition(' --out')[0]}`",
                f"{cold:.1f} s; again {warm:.1f} s, compiling {compiled}; tenfold {tenfold:.1f} s",
            )


def _run(command: str, folder: Path) -> tuple[float, int]:
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _COUNTING, *shlex.split(command)],
        cwd=folder,
        env=os.environ | {"XDG_CACHE_HOME": str(folder.parent / "cache")},
        input="\n".join("123456789" * 5),  # moves for `play`, which passes over the illegal ones
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-2000:]}")
    return time.perf_counter() - began, int(done.stdout.split()[-1])
