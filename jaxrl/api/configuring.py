"""From what a caller gives to a `Config`: a preset, under a file, under the given settings."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxrl import presets
from jaxrl.agents.agent import Agent
from jaxrl.runs import toml
from jaxrl.runs.code import Code
from jaxrl.runs.config import NAMES, Config
from jaxrl_envs import Env, TimeLimit, UsageError, Wrapper

Algorithm = str | Agent | Callable[[], Agent]
Environment = str | Env | Callable[..., Env]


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
        chosen = {name: getattr(algorithm, name) for name in algorithm.model_fields_set}
        algorithm, given = (
            type(algorithm),
            {k: v for k, v in chosen.items() if k in algorithm.names()} | given,
        )
    if isinstance(environment, TimeLimit) and not isinstance(environment.env, Wrapper):
        environment = environment.env.replace(max_steps=environment.max_steps)
    if isinstance(environment, Env) and not isinstance(environment, Wrapper):
        given = toml.merged({"env": environment.values()}, given)
        environment = type(environment)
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
    tuned = presets.get(
        names["algorithm"], names["environment"], preset, toml.merged(from_file, given)
    )
    return Config(toml.merged(tuned, from_file, given, names), code)
