"""From names and settings to training as a pure function."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.config import Population, toml
from jaxrl.config.configuring import Algorithm, Environment, configure
from jaxrl.engine.job import Job
from jaxrl.training import plan
from jaxrl.training.timetable import Timetable
from jaxrl_envs import UsageError

# A run's settings that would change what is learned, and what a job does in their place.
_OF_A_HOST = {
    "seed": "give the seed to job.train",
    "seeds": "map job.train over seeds with jax.vmap",
    "shards": "it runs on one device",
    "earlier_schedules": "it has one schedule",
    "setting_schedule": "call job.replace between steps",
    "init_from": "start from job.init",
}


def build(
    algorithm: Algorithm,
    environment: Environment,
    /,
    *,
    preset: str | None = None,
    env_params: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Job:
    """The training that `train` would do for one seed, as pure functions. Nothing is compiled yet.

    Args:
        algorithm: A built-in name, `module:factory`, an `Agent` or its class.
        environment: A name, `module:factory`, an `Env` or a library's own object, or a factory.
        preset: The tuned settings to start from, if not the default ones.
        env_params: The environment's parameters.
        **settings: All else that `jaxrl config` lists. Numbers may be traced.
    """
    given = {f"env.{name}": value for name, value in (env_params or {}).items()} | settings
    arrays = {name: given.pop(name) for name, x in dict(given).items() if isinstance(x, jax.Array)}
    for name, instead in _OF_A_HOST.items():
        if name in settings and (name not in ("seeds", "shards") or settings[name] != 1):
            raise UsageError(f"A job has no setting {name}: {instead}.")
    config = configure(algorithm, environment, toml.nested(given), preset=preset or "default")
    population = Population(config.changed({"shards": 1}))
    if population.base.env.on_host:
        raise UsageError(
            f"A job is pure, but the simulator of {config.document['environment']} keeps its state "
            "on the host, where it cannot be copied or stepped twice. Use jaxrl.train."
        )
    plan.require_learning(population)
    plan.require_fusing(population)
    plan.check(population, range(1))

    timetable = Timetable(config.run, config.agent)
    stops = [timetable.warmup]
    while stops[-1] < timetable.end:
        stops.append(timetable.next_stop(stops[-1]))
    row_ends = tuple(filter(timetable.has_row, stops[1:]))
    schedule = np.float32(timetable.stage(0).schedule)
    return Job(*population.member(0).as_arrays()[:2], schedule, row_ends).replace(**arrays)
