"""summary.json: what a run was, where it ran, and what came of it."""

import importlib.metadata
import platform
from collections.abc import Mapping
from typing import Any

import jaxrl
from jaxrl.engine import devices
from jaxrl.runs import code_versions
from jaxrl.runs.folder import FORMAT
from jaxrl.runs.population import Population
from jaxrl.runs.wave import Wave

_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def versions() -> dict[str, str]:
    found = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {"jaxrl": jaxrl.__version__, "python": platform.python_version()} | found


def summarise(
    population: Population, waves: list[Wave], kept: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """`kept` holds what only an earlier summary can tell."""
    wave_of = {member: wave for wave in waves for member in wave.members}
    unstarted = Wave(first=0, size=0)
    members = [_member(population, i, wave_of.get(i, unstarted)) for i in range(len(population))]
    document = population.base.document
    return {
        "format": FORMAT,
        "algorithm": document["algorithm"],
        "environment": document["environment"],
        "environment_version": population.config(0).env.version,
        "environment_parameters": [k for k, v in document.get("env", {}).items() if v is not None],
        "finished": all(member["status"] != "unfinished" for member in members),
        "code_versions": code_versions.of_today(population),
        "versions": versions(),
        "hardware": devices.hardware(),
        "members_per_device": max((wave.members_per_device for wave in waves), default=0),
        "env_steps": max((wave.env_steps for wave in waves), default=0),
        "updates": max((wave.updates for wave in waves), default=0),
        "compile_seconds": round(sum(wave.compile_seconds for wave in waves), 4),
        "train_seconds": round(sum(wave.train_seconds for wave in waves), 4),
        "members": members,
        **(kept or {}),
    }


def _member(population: Population, member: int, wave: Wave) -> dict[str, Any]:
    record = {"seed": population.seed(member), "status": "unfinished", "return_mean": None}
    if member in wave.diverged_at:
        cause = {"cause": wave.causes[member]} if member in wave.causes else {}
        return record | {"status": "diverged", "diverged_at": wave.diverged_at[member]} | cause
    if wave.returns and wave.ended(population.config(member).run.total_steps):
        return record | {"status": "finished", "return_mean": wave.returns[member - wave.first]}
    return record
