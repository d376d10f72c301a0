"""summary.json: what a run was, where it ran, and what came of it."""

import importlib.metadata
import platform
from collections.abc import Mapping
from typing import Any

import jaxrl
from jaxrl.config import Population
from jaxrl.engine import devices
from jaxrl.storage import code_versions
from jaxrl.storage.folder import FORMAT
from jaxrl.storage.progress import Progress, by_member

_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def versions() -> dict[str, str]:
    found = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {"jaxrl": jaxrl.__version__, "python": platform.python_version()} | found


def summarise(
    population: Population, progress: list[Progress], kept: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """`kept` holds what only an earlier summary can tell."""
    own = by_member(progress)
    unstarted = Progress(first=0, size=0)
    members = [_member(population, i, own.get(i, unstarted)) for i in range(len(population))]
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
        "members_per_device": max((each.members_per_device for each in progress), default=0),
        "env_steps": max((each.env_steps for each in progress), default=0),
        "updates": max((each.updates for each in progress), default=0),
        "compile_seconds": round(sum(each.compile_seconds for each in progress), 4),
        "train_seconds": round(sum(each.train_seconds for each in progress), 4),
        "members": members,
        **(kept or {}),
    }


def _member(population: Population, member: int, progress: Progress) -> dict[str, Any]:
    record: dict[str, Any] = {
        "seed": population.seed(member),
        "status": "unfinished",
        "return_mean": None,
    }
    if progress.new_episodes_at:
        record["new_episodes_at"] = progress.new_episodes_at
    if member in progress.diverged_at:
        cause = {"cause": progress.causes[member]} if member in progress.causes else {}
        return record | {"status": "diverged", "diverged_at": progress.diverged_at[member]} | cause
    if population.trial(member) in population.history.stopped:
        return record | {"status": "stopped", "stopped_at": progress.env_steps}
    if progress.returns and progress.ended(population.config(member).run.total_steps):
        index = progress.row(member)
        record |= {"status": "finished", "return_mean": progress.returns[index]}
        if progress.measures:
            record["measures"] = {name: each[index] for name, each in progress.measures.items()}
    return record
