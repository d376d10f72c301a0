"""Prints a Markdown table, a row at a time."""

import os
import sys

from benchmarks import accelerator, commands, games, overheads, sweeps, training
from jaxrl.engine import devices
from jaxrl.runs.summary import versions

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        training.environment,
        training.simulators,
        training.dqn,
        training.ddpg,
        training.convolution,
        training.solving,
        training.whole_process,
        games.search,
        games.self_play,
        accelerator.targets,
        commands.commands,
        overheads.defaults,
        overheads.capacity,
        overheads.memory,
        overheads.checkpoints,
        sweeps.sweep,
        sweeps.population,
    )
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"Unknown: {', '.join(unknown)}. Known: {', '.join(BENCHMARKS)}.")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the peers need the same GPU
    devices.set_up()
    print(f"{devices.hardware()}\n{versions()}\n")
    print("| Work | jaxrl | Peer | Speed-up |\n|---|---|---|---|")
    for name in names or BENCHMARKS:
        for result in BENCHMARKS[name]():
            print(result, flush=True)


main(sys.argv[1:])
