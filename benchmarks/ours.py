"""Our side of a comparison, in a process of its own like the peer's. Prints times as JSON.

A TPU belongs to one process at a time, so whoever starts both sides must not touch it.
"""

import json
import sys
from pathlib import Path
from typing import Any

import jax

import jaxrl
from benchmarks import fused, halving
from jaxrl.bench import limits
from jaxrl.bench.census import of_text
from jaxrl.bench.learning import time_training
from jaxrl.bench.stepping import time_environment
from jaxrl.bench.suite import lean_dqn
from jaxrl.engine import devices
from jaxrl.kernels import support
from jaxrl.storage.summary import versions

_TIMED = {
    "training": time_training,
    "environment": time_environment,
    "lean_dqn": lambda envs, repeats: lean_dqn(envs)(repeats),
}


def solve(algorithm: str, environment: str, seeds: list[int]) -> dict[str, Any]:
    """With its preset, one seed after another."""
    runs = [jaxrl.train(algorithm, environment, seed=seed, progress=False) for seed in seeds]
    return {
        "seconds": [run.summary["train_seconds"] for run in runs],
        "compile_seconds": runs[0].summary["compile_seconds"],
        "returns": [float(run.returns[0]) for run in runs],
    }


def main(what: str, arguments: dict[str, Any]) -> Any:
    devices.set_up()
    if what == "machine":
        options = [devices.compiler_options(one_core_each) for one_core_each in (True, False)]
        about = {"hardware": devices.hardware(), "versions": versions(), "options": options}
        return about | {"cannot_fuse": support.obstacle(jax.devices()[0])}
    if what == "agreement":
        return [(each.agree, str(each)) for each in fused.agreement(**arguments)]
    if what == "solve":
        return solve(**arguments)
    if what == "searches":
        return halving.searches(**arguments)
    if what == "limits":
        return limits.measure().model_dump()
    if what == "census":
        return of_text(Path(arguments["hlo"]).read_text("utf-8"))
    timing = _TIMED[what](**arguments)
    return {
        "steps": timing.steps,
        "seconds": timing.seconds,
        "flops": timing.load.flops,
        "returns": timing.returns,
        "census": timing.census and timing.census(),
    }


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))
