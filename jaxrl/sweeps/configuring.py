"""From a sweep file's keys to a checked sweep of one algorithm in one environment."""

from collections.abc import Mapping
from typing import Any

from jaxrl.config import Code, Config
from jaxrl.config.configuring import Algorithm, Environment, configure
from jaxrl.sweeps.spec import DEFAULT_SEEDS, Spec, split
from jaxrl.training.launch import with_shards_resolved


def specified(
    algorithm: Algorithm, environment: Environment, document: Mapping[str, Any], code: Code
) -> Spec:
    search, options, settings = split(document)
    settings = {"seeds": DEFAULT_SEEDS, "checkpoints": "while_running"} | settings
    return Spec.checked(configured(algorithm, environment, settings, code), search, options)


def configured(
    algorithm: Algorithm, environment: Environment, settings: Mapping[str, Any], code: Code
) -> Config:
    """A preset keeps its sizes on any device, so that what is compared does not depend on it."""
    given = {"preset_scale": 1, **settings}
    preset = str(given.pop("preset", "default"))
    return with_shards_resolved(configure(algorithm, environment, given, preset=preset, code=code))
