"""Prints a Markdown table, a row at a time."""

import os
import sys

from benchmarks import (
    commands,
    equal_work,
    games,
    halving,
    harness,
    hosted,
    overheads,
    sweeps,
    training,
)
from jaxrl.engine import devices

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        equal_work.environment,
        equal_work.dqn,
        equal_work.ddpg,
        equal_work.ppo,
        equal_work.pqn,
        equal_work.sac,
        equal_work.convolution,
        equal_work.scaling,
        training.simulators,
        training.solving,
        training.whole_process,
        hosted.host,
        games.search,
        games.self_play,
        commands.commands,
        overheads.defaults,
        overheads.capacity,
        overheads.memory,
        overheads.checkpoints,
        sweeps.sweep,
        halving.halving,
        sweeps.population,
    )
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"Unknown: {', '.join(unknown)}. Known: {', '.join(BENCHMARKS)}.")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the peers need the same GPU
    devices.set_up()
    print(harness.heading())
    for name in names or BENCHMARKS:
        for result in BENCHMARKS[name]():
            print(result, flush=True)


main(sys.argv[1:])
