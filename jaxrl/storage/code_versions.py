"""Which code trained a run: the agent's and environment's versions, and hashes of a user's own."""

import collections
from typing import Any

from jaxrl.config import Population
from jaxrl.storage import sources
from jaxrl.storage.folder import Folder
from jaxrl_envs import ENVIRONMENTS, UsageError, Wrapper
from jaxrl_envs.adapters.common import Adapter
from jaxrl_envs.registry import is_users_code


def of_today(population: Population) -> dict[str, str]:
    """A sweep whose trials differ in a version lists each."""
    versions: dict[str, set[int]] = collections.defaultdict(set)
    objects: dict[str, set[Any]] = collections.defaultdict(set)
    used: dict[str, set[Any]] = collections.defaultdict(set)
    for config in population.configs():
        versions["algorithm_version"].add(config.agent.version)
        versions["environment_version"].add(config.env.version)
        layers = [config.env]
        while isinstance(layers[-1], Wrapper):
            layers.append(layers[-1].env)
        for kind, made in (("algorithm", [config.agent]), ("environment", layers), ("network", [])):
            if is_users_code(kind, name := str(config.document.get(kind))):
                # The adapter of a library's object is not the user's code, but says what is.
                factory = config.code.get(kind, name, ENVIRONMENTS if kind == "environment" else {})
                named = factory.origin if isinstance(factory, type(Adapter)) else factory
                objects[f"{kind}_source"] |= {named, *map(type, made)}
        if isinstance(layers[-1], Adapter):
            used["environment_source"] |= {*layers[-1].code}
    return {part: _listed(each) for part, each in versions.items()} | {
        part: sources.digest(each, used[part]) for part, each in objects.items()
    }


def recorded(summary: dict[str, Any], population: Population) -> dict[str, str]:
    """It imports none of a user's code."""
    if "code_versions" in summary:
        return dict(summary["code_versions"])
    trials = _summarised(summary, population).trials
    return {
        "algorithm_version": _listed(
            {_format_1_version(population.base.document | dict(trial)) for trial in trials}
        ),
        "environment_version": str(summary["environment_version"]),
    }


def require_unchanged(folder: Folder, population: Population) -> None:
    """Before a run trains any further."""
    if not folder.summary.exists() or not folder.progress():
        return
    summary = folder.read_summary()
    now = of_today(_summarised(summary, population))
    for part, then in recorded(summary, population).items():
        if now.get(part) != then:
            kind, _, mark = part.partition("_")
            change = f"version {then} to {now.get(part)}" if mark == "version" else "its source"
            raise UsageError(
                f"The {kind}'s code has changed since {folder.path} was trained ({change}), so "
                "going on would mix two experiments. Resume with the code as it was, or start a "
                f"new run from its policies with init_from={folder.path}."
            )


def _summarised(summary: dict[str, Any], population: Population) -> Population:
    """Without the trials that were proposed after the summary was written."""
    trials = -(-len(summary["members"]) // population.base.run.seeds)
    if trials >= len(population.trials):
        return population
    return population.with_trials(population.trials[:trials])


def _format_1_version(settings: dict[str, Any]) -> int:
    """Batch-normalised DDPG's targets changed just before runs got the setting bfloat16."""
    is_affected = settings["algorithm"] == "ddpg" and settings.get("batch_norm")
    return 2 if is_affected and "bfloat16" in settings else 1


def _listed(versions: set[int]) -> str:
    return ", ".join(map(str, sorted(versions)))
