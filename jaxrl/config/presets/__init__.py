"""Tuned settings: a file for each algorithm, with a table [ENVIRONMENT.NAME] for each preset."""

import fnmatch
import importlib.resources
import tomllib
from collections.abc import Mapping
from typing import Any

from jaxrl.agents import ALGORITHMS
from jaxrl.networks.two_headed import TwoHeadedSettings
from jaxrl_envs.errors import unknown

_OF_EVALUATION = ("opponent", "eval_episodes", "eval_simulations", "considered_actions")


def tables(algorithm: str) -> dict[str, dict[str, Any]]:
    """Presets by environment, then by name. Those under `any` change any one's default.

    An environment's own preset of the same name as one of those changes that in turn.
    """
    if algorithm not in ALGORITHMS:
        return {}
    return _read(algorithm)


def on_host(algorithm: str) -> dict[str, dict[str, Any]]:
    """Likewise, for environments on the host. `FAMILY:*` stands for any other of that family."""
    return _read("host").get(algorithm, {}) if algorithm in ALGORITHMS else {}


def get(
    algorithm: str, environment: str, name: str, given: Mapping[str, Any], family: str = ""
) -> dict[str, Any]:
    """`none` is the agent's own defaults, and so is `default` where nothing was tuned.

    A preset with `default_unless = {KEY = VALUE}` stands in for `default` once the caller has
    `given` KEY any other value, since that makes it another task. `accelerator_scale` is what
    its sizes are multiplied by, to fill an accelerator. An environment on the host has a `family`.
    """
    if algorithm == "imitation":  # so that self-play can go on from it, with its own preset
        tuned = get("alphazero", environment, name, given, family)
        return {k: tuned[k] for k in (*TwoHeadedSettings.names(), *_OF_EVALUATION) if k in tuned}
    found, name = tables(algorithm), name.lower()
    own, beneath = _matching(found, environment), {}
    if family:
        hosted, beneath = on_host(algorithm), _read("host")["any"][f"{family}:*"]
        own = hosted.get(environment.lower()) or hosted.get(f"{family}:*", {})
    default = "default"
    for other, preset in own.items():
        for key, usual in preset.pop("default_unless", {}).items():
            table, _, setting = key.rpartition(".")
            value = (given.get(table, {}) if table else given).get(setting, usual)
            value = value.lower() if isinstance(value, str) else value
            if default == "default" and value != usual:
                default = other
    general = {name: _on(own.get(default, {}), each) for name, each in found.get("any", {}).items()}
    presets: dict[str, Any] = {"default": {}, "none": {}} | general | own
    if name not in presets:
        raise unknown("preset", name, presets)
    return beneath | general.get(name, {}) | presets[default if name == "default" else name]


def _matching(tables: dict[str, dict[str, Any]], environment: str) -> dict[str, Any]:
    """An environment's presets. In a table's name `*` is any text, and later ones amend earlier."""
    found: dict[str, Any] = {}
    for pattern, presets in tables.items():
        for name in presets if fnmatch.fnmatchcase(environment.lower(), pattern) else ():
            found[name] = found.get(name, {}) | presets[name]
    return found


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads((importlib.resources.files(__name__) / f"{name}.toml").read_text("utf-8"))


def _on(default: dict[str, Any], general: dict[str, Any]) -> dict[str, Any]:
    """A preset that is `untuned` keeps only how the default poses and scores the task."""
    if general.pop("untuned", False):
        default = {key: value for key, value in default.items() if key in ("env", "eval_episodes")}
    return default | general
