"""Giving a sweep more trials or seeds."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jax.flatten_util import ravel_pytree

from jaxrl.config import Population, encoders
from jaxrl.sweeps import space
from jaxrl.sweeps.proposals import propose
from jaxrl.sweeps.spec import Spec, split
from jaxrl_envs import UsageError

_SIZES = ("trials", "seeds", "final_seeds")


def resized(spec: Spec, search: Any, changes: Mapping[str, Any]) -> Spec:
    for name in changes.keys() - set(_SIZES):
        raise UsageError(f"A sweep's {name} cannot change; only {', '.join(_SIZES)} can grow.")
    options = spec.settings.values() | dict(changes)
    seeds = options.pop("seeds", spec.base.run.seeds)
    return Spec.checked(spec.base.changed({"seeds": seeds}), search, options)


def grows(stored: Spec, asked: Spec, path: Path) -> bool:
    """Whether `asked` is larger than `stored`. It must be that, or the same."""
    before, after = _sizes(stored), _sizes(asked)
    shrunk = Spec(
        asked.base.changed({"seeds": before["seeds"]}),
        asked.settings.replace(trials=before["trials"], final_seeds=before["final_seeds"]),
        stored.dimensions if _has_every_point(stored, asked) else asked.dimensions,
    )
    paths = [Path(spec.base.run.encoder) for spec in (stored, asked) if spec.base.run.encoder]
    weights = {ravel_pytree(encoders.read(each))[0].tobytes() for each in paths}
    if shrunk.as_toml() != stored.as_toml() or len(weights) > 1:
        raise UsageError(f"{path} holds another sweep, which is never overwritten.")
    for name in (name for name in _SIZES if after[name] < before[name]):
        raise UsageError(f"{name} = {after[name]}, but {path} has {before[name]} already.")
    if stored.settings.method == "pbt" and any(after[x] > before[x] for x in ("trials", "seeds")):
        raise UsageError(
            "PBT's trials have shaped each other, so only its final_seeds can grow. Start a larger "
            "sweep in another folder."
        )
    if stored.is_grid and not asked.is_grid:
        raise UsageError(
            f"{path} has every point of its grid, so more trials would repeat them. Add values to "
            "the lists under [search]."
        )
    return after != before


def grown(stored: Spec, asked: Spec, population: Population) -> tuple[Spec, Population]:
    """Optuna's new trials come later, batch by batch."""
    base = stored.base.changed({"seeds": asked.base.run.seeds})  # which names its own encoder
    spec, trials = dataclasses.replace(asked, base=base), [*map(dict, population.trials)]
    history = population.history.model_copy(deep=True)
    history.earlier_sizes.append((len(trials), stored.base.run.seeds))
    added = [] if spec.settings.method == "optuna" else propose(spec, trials)
    return spec, Population(base, trials + added, history)


def earlier_stages(population: Population, file: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """For each size that a sweep has outgrown, the changes to its file that give that search."""
    search, options, _ = split(file)
    is_grid = Spec.checked(population.base, search, options).is_grid
    for count, seeds in population.history.earlier_sizes:
        tried, stage = population.trials[:count], dict[str, Any]()
        if is_grid and count < len(population.trials):
            lists = space.entries(search)
            shorter = {k: [x for x in v if any(t[k] == x for t in tried)] for k, v in lists}
            stage["search"] = file["search"] | shorter
        yield stage | {"trials": count, "seeds": seeds, "final_seeds": 0}


def _sizes(spec: Spec) -> dict[str, int]:
    values = spec.settings.values() | {"seeds": spec.base.run.seeds}
    return {name: values[name] for name in _SIZES}


def _has_every_point(stored: Spec, asked: Spec) -> bool:
    old, new = stored.dimensions, asked.dimensions
    return (
        stored.is_grid
        and asked.is_grid
        and old.keys() == new.keys()
        and all({*map(repr, old[x].extremes)} <= {*map(repr, new[x].extremes)} for x in old)
    )
