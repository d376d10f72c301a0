"""A sweep file that lists algorithms and environments, as the settings of each pair of them."""

import itertools
import math
import numbers
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl.agents.agent import Agent
from jaxrl.config import Code, toml
from jaxrl.config.config import NAMES
from jaxrl.config.toml import Document
from jaxrl.sweeps import space
from jaxrl.sweeps.spec import SweepSettings
from jaxrl_envs import Env, UsageError
from jaxrl_envs.errors import unknown
from jaxrl_envs.registry import is_users_code

CODE_KEYS = (*NAMES, "network")  # the settings that can name a user's code
_MOST_PAIRS = 2000
_LONGEST_NAME = 100  # in bytes, so that two fit in a folder's name

Reference = dict[str, tuple[float, float]]  # by environment, the scores that count as 0 and as 1


class Pair(NamedTuple):
    """One algorithm in one environment of a comparison."""

    algorithm: str  # as the list names it
    environment: str  # as the list names it
    settings: dict[str, Any]  # all that the file says of this pair, which overrides its preset

    @property
    def name(self) -> str:
        """The name of its folder."""
        parts = (re.sub(r"[^\w-]+", "_", name.lower()) for name in self[:2])
        return "-".join(part.encode()[:_LONGEST_NAME].decode(errors="ignore") for part in parts)

    def __str__(self) -> str:
        return f"{self.algorithm} on {self.environment}"


def is_a_comparison(*documents: Document) -> bool:
    return any(isinstance(each.get(key), list | tuple) for each in documents for key in NAMES)


def pairs_of(
    written: Document, given: Document, code: Code, home: Path = Path()
) -> tuple[list[Pair], Reference]:
    """From a file in the folder `home`, and the caller's own settings, which override all of it.

    Only what the caller names becomes trusted, and nothing is imported.
    """
    lists = [_names(key, given[key], code) if key in given else [] for key in NAMES]
    in_file = [_names(key, written[key], None) if key in written else [] for key in NAMES]
    algorithms, environments = (own or other for own, other in zip(lists, in_file, strict=True))
    known = {name.lower() for names in (*lists, *in_file) for name in names}
    _require_distinct(algorithms, environments)

    pairs = []
    for environment, algorithm in itertools.product(environments, algorithms):
        layers = [
            _flat(each, home, None) for each in _layers(written, algorithm, environment, known)
        ]
        layers += [
            _flat(each, Path(), code) for each in _layers(given, algorithm, environment, known)
        ]
        settings = {"algorithm": algorithm, "environment": environment} | _stacked(layers)
        if not isinstance(skip := settings.pop("skip", False), bool):
            raise UsageError(f"skip must be true or false, not {skip!r}.")
        pairs += [] if skip else [Pair(algorithm, environment, settings)]
    if not pairs:
        raise UsageError("Every pair is skipped, so there is nothing to train.")
    _require_folders_of_their_own(pairs)
    reference = reference_of(written.get("reference", {})) | reference_of(
        given.get("reference", {})
    )
    is_searched = any("search" in pair.settings for pair in pairs)
    return [_without_idle_options(pair, is_searched) for pair in pairs], reference


def code_names(pairs: Sequence[Pair]) -> list[str]:
    """The user's own code that they name."""
    named = {(key, str(pair.settings.get(key))) for pair in pairs for key in CODE_KEYS}
    return sorted(name for kind, name in named if is_users_code(kind, name))


def rank_across(pair: Pair) -> tuple[str, ...]:
    """In a comparison, it may also name parameters that differ between algorithms."""
    return SweepSettings(rank_across=pair.settings.get("rank_across", ())).rank_across


def reference_of(table: Any) -> Reference:
    """Checked, with the names in lower case."""
    if not isinstance(table, Mapping):
        raise UsageError(f"reference must be a table of NAME = [LOW, HIGH], not {table!r}.")
    for name, ends in table.items():
        is_pair = isinstance(ends, list | tuple | np.ndarray) and len(ends) == 2
        if not (is_pair and all(map(_is_finite, ends)) and ends[0] < ends[1]):
            raise UsageError(
                f"The reference of {name} must be two numbers, [LOW, HIGH], with the lower first, "
                f"not {ends!r}."
            )
    return {str(name).lower(): (float(low), float(high)) for name, (low, high) in table.items()}


def as_toml(pairs: Sequence[Pair], reference: Reference) -> str:
    """A sweep file that gives these pairs again, with a table for each."""
    sides = [pair.algorithm for pair in pairs], [pair.environment for pair in pairs]
    lists = [list({name.lower(): name for name in side}.values()) for side in sides]
    settings = {(pair.algorithm.lower(), pair.environment.lower()): pair.settings for pair in pairs}
    tables: dict[str, Document] = {
        "": dict(zip(NAMES, lists, strict=True)),
        "[reference]\n": dict(reference),
    }
    for names in itertools.product(*lists):
        own = settings.get((names[0].lower(), names[1].lower()), {"skip": True})
        tables[f"[only.{'.'.join(map(toml.spelled, names))}]\n"] = own
    return "\n".join(
        heading + "".join(toml.line(*item) + "\n" for item in table.items())
        for heading, table in tables.items()
        if table
    )


def _names(key: str, listed: Any, code: Code | None) -> list[str]:
    things = listed if isinstance(listed, list | tuple) else [listed]
    if not things:
        raise UsageError(f"The list of {key}s is empty.")
    return [_name(key, thing, code) for thing in things]


def _name(key: str, thing: Any, code: Code | None) -> str:
    if isinstance(thing, Agent | Env):
        raise UsageError(
            f"In a comparison, give the {key} as a name, a class or a factory, and its settings "
            "under only."
        )
    name = code.add(thing) if code else thing
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise UsageError(f"The {key} must be a name, not {thing!r}.")
    return thing if isinstance(thing, str) else name


def _require_distinct(algorithms: list[str], environments: list[str]) -> None:
    if (count := len(algorithms) * len(environments)) > _MOST_PAIRS:
        raise UsageError(f"The lists make {count:,} pairs; the limit is {_MOST_PAIRS:,}.")
    names = [name.lower() for name in algorithms + environments]
    for name in names:
        if name in ("env", "search"):
            raise UsageError(f"{name} is the name of a table of settings. Choose another.")
        if names.count(name) > 1:
            raise UsageError(
                f"{name} is listed twice. To compare two forms of it, list a new name, and give "
                'that a table [only.NAME] with algorithm = "…" or environment = "…".'
            )


def _require_folders_of_their_own(pairs: list[Pair]) -> None:
    taken: dict[str, Pair] = {}
    for pair in pairs:
        if (other := taken.setdefault(pair.name, pair)) is not pair:
            raise UsageError(f"{other} and {pair} would share the folder {pair.name}. Rename one.")


def _layers(
    document: Document, algorithm: str, environment: str, known: set[str]
) -> Iterator[Document]:
    """What holds for all pairs, for the algorithm, for the environment, and for this pair."""
    yield {k: v for k, v in document.items() if k not in (*NAMES, "only", "reference")}
    only = document.get("only", {})
    if not isinstance(only, Mapping) or not all(isinstance(x, Mapping) for x in only.values()):
        raise UsageError("only holds a table for each name, as in [only.dqn].")
    tables = {str(name).lower(): table for name, table in only.items()}
    for name in tables.keys() - known:
        raise unknown("algorithm or environment under only:", name, known)
    of_the_pair = []
    for own, other in ((algorithm, environment), (environment, algorithm)):
        table = tables.get(own.lower(), {})
        inner = [k for k, v in table.items() if k.lower() in known and isinstance(v, Mapping)]
        yield {key: value for key, value in table.items() if key not in inner}
        of_the_pair += [table[key] for key in inner if key.lower() == other.lower()]
    yield from of_the_pair


def _flat(layer: Document, home: Path, code: Code | None) -> Document:
    """With `env.KEY` as keys, and each value as it will be when read back from a file."""
    settings = toml.nested(layer)
    for key in settings.keys() & CODE_KEYS if code else ():
        settings[key] = _name(key, settings[key], code)
    for key, start in (("encoder", home), ("games", home), ("init_from", Path())):
        if isinstance(path := settings.get(key), str | os.PathLike) and path:
            settings[key] = str((start / Path(path).expanduser()).absolute())
    if not isinstance(search := settings.pop("search", {}), Mapping):
        raise UsageError("search must be a table, with a setting and its values.")
    return _plain(dict(space.entries(settings)) | {"search": dict(space.entries(search))})


def _stacked(layers: list[Document]) -> Document:
    """A later layer may fix what an earlier one searches, or search what that one fixes."""
    fixed: Document = {}
    search: Document = {}
    for layer in layers:
        searched = layer.pop("search")
        for name in layer.keys() & searched.keys():
            raise UsageError(f"{name} is searched over, so it cannot also be set.")
        fixed = {k: v for k, v in fixed.items() if k not in searched} | layer
        search = {k: v for k, v in search.items() if k not in layer} | searched
    return fixed | ({"search": search} if search else {})


def _without_idle_options(pair: Pair, beside_a_search: bool) -> Pair:
    """A pair with nothing to search is trained only on the seeds that are compared."""
    if "search" in pair.settings:
        return pair
    settings = dict(pair.settings)
    if "final_seeds" in settings:
        settings["seeds"] = settings.pop("final_seeds")
    for name in settings.keys() & set(SweepSettings.names()) - {"rank_across"}:
        if not beside_a_search:
            raise UsageError(f"{name} is a setting of a search, and there is no [search] table.")
        del settings[name]
    return pair._replace(settings=settings)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
