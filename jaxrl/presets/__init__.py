"""Tuned settings: a file for each algorithm, with a table [ENVIRONMENT.NAME] for each preset."""

import importlib.resources
import tomllib
from typing import Any

from jaxrl.agents import ALGORITHMS
from jaxrl_envs.errors import unknown


def tables(algorithm: str) -> dict[str, dict[str, Any]]:
    """Presets by environment, then by name. Those under `any` change any one's default."""
    if algorithm not in ALGORITHMS:
        return {}
    file = importlib.resources.files(__name__) / f"{algorithm}.toml"
    return tomllib.loads(file.read_text("utf-8"))


def get(algorithm: str, environment: str, name: str) -> dict[str, Any]:
    """`none` is the agent's own defaults, and so is `default` where nothing was tuned."""
    found = tables(algorithm)
    own = found.get(environment.lower(), {})
    general = {name: own.get("default", {}) | each for name, each in found.get("any", {}).items()}
    presets: dict[str, Any] = {"default": {}, "none": {}} | general | own
    if name.lower() not in presets:
        raise unknown("preset", name, presets)
    return dict(presets[name.lower()])
