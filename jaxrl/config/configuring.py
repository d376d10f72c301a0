"""From what a caller gives to a `Config`: a preset, under a file, under the given settings."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from jaxrl.agents.agent import Agent
from jaxrl.config import presets, toml
from jaxrl.config.code import Code
from jaxrl.config.config import NAMES, Config
from jaxrl.engine import devices
from jaxrl_envs import Env, TimeLimit, UsageError, Wrapper, count
from jaxrl_envs.host import HostEnv
from jaxrl_envs.host.adoption import FAMILIES
from jaxrl_envs.registry import EnvFactory, is_users_code
from jaxrl_envs.settings import Settings

Algorithm = str | Agent | Callable[[], Agent]
Environment = str | Env | EnvFactory

# Multiplied together, they leave the number of iterations and of gradient steps as it was.
_SIZES = {
    *("num_envs", "batch_size", "replay_capacity", "warmup_steps", "total_steps"),
    *("schedule_steps", "log_every", "eval_every", "snapshot_every", "checkpoint_every"),
}


class Scaling(Settings):
    preset_scale: int = count(
        0, "Multiplies the preset's environments, batch and steps; 0 suits the device.", ge=0
    )


def configure(
    algorithm: Algorithm,
    environment: Environment,
    settings: Mapping[str, Any],
    *,
    preset: str = "default",
    file: Path | str | None = None,
    code: Code | None = None,
) -> Config:
    code, given = code or Code(), toml.nested(settings)
    if isinstance(algorithm, Agent):
        given = algorithm.given_values() | given
        algorithm = type(algorithm)
    environment, given = _as_factory(environment, given)
    if callable(given.get("network")) or isinstance(given.get("network"), str):
        given["network"] = code.add(given["network"])

    names = {"algorithm": code.add(algorithm), "environment": code.add(environment)}
    from_file = toml.read_settings(file) if file is not None else {}
    for key in NAMES:
        for source, layer in ((file, from_file), ("A setting", given)):
            if str(layer.get(key, names[key])).lower() != names[key].lower():
                raise UsageError(
                    f"{source} has {key} = {layer[key]!r}, but {names[key]} was asked for."
                )
    if given.get("seeds", from_file.get("seeds")) != from_file.get("seeds") or "shards" in given:
        from_file.pop("members_per_device", None)  # it was chosen for another population
    chosen = toml.merged(from_file, given)
    family = _family(Config(toml.merged({"env": chosen.get("env", {})}, names), code))
    tuned = presets.get(names["algorithm"], names["environment"], preset, chosen, family)
    most = tuned.pop("accelerator_scale", 1)
    scale = Scaling(preset_scale=chosen.pop("preset_scale", 0)).preset_scale
    config = Config(toml.merged(tuned, chosen, names), code)
    if scale > 1:
        _values(config)  # so that a mistake in any other setting is reported as itself
        try:
            return _scaled(config, scale, kept=chosen.keys())
        except UsageError as error:
            raise UsageError(f"preset_scale = {scale} is too large. It makes {error}") from None
    if scale or most == 1 or chosen.keys() & _SIZES or devices.on_cpu():
        return config
    if chosen.get("fused") is True:  # a member has one multiprocessor, however large its batch
        return config
    run, available = config.run, devices.count()
    scale = most * min(run.seeds * (run.shards or available), available) // run.seeds
    while scale > 1:  # halved until every size is within its limits
        with contextlib.suppress(UsageError):
            return _scaled(config, scale)
        scale //= 2
    return config


def environment_alone(environment: Environment, settings: Mapping[str, Any]) -> Env:
    """As a run would make it, but with no agent or preset."""
    code, (environment, given) = Code(), _as_factory(environment, toml.nested(settings))
    return Config(given | {"environment": code.add(environment)}, code).env


def _as_factory(environment: Environment, given: toml.Document) -> tuple[Any, toml.Document]:
    """An object's parameters join the given settings, beneath them."""
    if isinstance(environment, TimeLimit) and not isinstance(environment.env, Wrapper):
        environment = environment.env.replace(max_steps=environment.max_steps)
    if isinstance(environment, HostEnv):
        environment, parameters = environment.origin()
        given = toml.merged({"env": parameters}, given)
    if isinstance(environment, Env) and not isinstance(environment, Wrapper):
        given = toml.merged({"env": environment.values()}, given)
        environment = type(environment)
    return environment, given


def _family(config: Config) -> str:
    """That of an environment on the host. A user's factory shows it only by what it makes."""
    name = config.document["environment"]
    if (prefix := name.partition(":")[0].lower()) in FAMILIES and ":" in name:
        return prefix
    with contextlib.suppress(UsageError):  # it comes again, once the settings have been checked
        if is_users_code("environment", name) and isinstance(env := config.env.unwrapped, HostEnv):
            return env.family
    return ""


def _scaled(config: Config, scale: int, kept: Collection[str] = ()) -> Config:
    values = _values(config)
    scaled = config.changed({k: scale * values[k] for k in _SIZES & values.keys() - set(kept)})
    _values(scaled)
    return scaled


def _values(config: Config) -> dict[str, Any]:
    """Of the run and the agent, which checks them."""
    return config.run.values() | config.unbound_agent.values()
