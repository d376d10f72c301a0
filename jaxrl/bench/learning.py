"""Timing whole runs of training."""

import functools
import itertools
from typing import Any

import numpy as np

from jaxrl.api.training import train
from jaxrl.bench.arithmetic import load_of
from jaxrl.bench.census import census
from jaxrl.bench.timing import Repeat, Timing
from jaxrl.config import Population
from jaxrl.engine import devices
from jaxrl.engine.footprint import measure
from jaxrl.engine.member import Chunk
from jaxrl.networks.extractor import FeatureExtractor
from jaxrl.storage.run import Run
from jaxrl.training.plan import plan

SIZES = (
    *("algorithm", "environment", "total_steps", "seeds", "shards", "members_per_device"),
    *("num_envs", "rollout_steps", "updates", "batch_size", "replay_capacity", "n_step"),
    *("network", "conv", "hidden", "layer_norm", "optimizer", "search", "simulations"),
    *("bfloat16", "fused", "deterministic_gpu", "epochs", "minibatches", "recurrent"),
)
_TRACED_ITERATIONS = 3


def time_training(
    algorithm: str, environment: str, repeats: int, seeds: int = 1, **settings: Any
) -> Timing:
    """`train_seconds` of runs on different seeds, with their logging at its default."""
    settings = {
        "seeds": seeds,
        "preset_scale": 1,
        "eval_every": 2**62,
        "progress": False,
        **settings,
    }
    fresh = (train(algorithm, environment, seed=k, **settings) for k in itertools.count(0, seeds))

    def repeat(at_least: float) -> Repeat:
        runs = [next(fresh)]
        while sum(seconds := _seconds(runs)) < at_least:
            runs.append(next(fresh))
        return Repeat(sum(seconds) / len(runs), _returns(runs))

    runs = list(itertools.islice(fresh, repeats))
    run = runs[0]
    task = plan(run.population, run.folder, [])[0]
    program = task.program(run.population)
    members = program.place(task.as_arrays(run.population))
    program.compile(["init", "learn"])
    iterations = task.timetable.learning_iterations(0, task.timetable.end)
    counted = functools.partial(census, program.executable("learn"), program.block)
    return Timing(
        run.summary["env_steps"] * seeds,
        _seconds(runs),
        run.summary["compile_seconds"],
        task.layout.devices,
        program.peak_bytes(),
        load_of(_plain_iteration(run)).times(iterations * seeds * task.layout.shards),
        _sizes(run),
        repeat,
        lambda: program.advance(
            members, program.init(members), Chunk(0, _TRACED_ITERATIONS, iterations, True)
        ),
        _returns(runs),
        counted if devices.available()[0].platform == "gpu" else None,
    )


def _seconds(runs: list[Run]) -> list[float]:
    return [run.summary["train_seconds"] for run in runs]


def _returns(runs: list[Run]) -> list[float]:
    return np.concatenate([run.returns for run in runs]).tolist()


def _plain_iteration(run: Run) -> Any:
    """A kernel does the same work, but its trace does not show it."""
    config = run.population.base.changed({"fused": False} if run.config.get("fused") else {})
    return measure(Population(config).member(0).signature(), config.run.eval_episodes).iteration


def _sizes(run: Run) -> dict[str, Any]:
    agent = run.population.base.agent
    sizes = {name: run.config[name] for name in SIZES if name in run.config}
    if isinstance(extractor := getattr(agent, "extractor", None), FeatureExtractor):
        sizes["conv"] = extractor.torso.layers  # in place of `auto`
    return sizes | {"updates_per_step": agent.updates_per_iteration / agent.steps_per_iteration}
