"""The values that a sweep may give each setting."""

import dataclasses
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxrl_envs import UsageError
from jaxrl_envs.errors import unknown

MAX_TRIALS = 10_000
_FORMS = "a list of values, {linear = [LOW, HIGH]} or {log = [LOW, HIGH]}"


@dataclasses.dataclass(frozen=True)
class Choices:
    values: tuple[Any, ...]

    def draw(self, rng: np.random.Generator) -> Any:
        return self.values[rng.integers(len(self.values))]

    def near(self, value: Any, rng: np.random.Generator) -> Any:
        """The next larger or smaller one."""
        ordered = sorted(self.values)
        return ordered[np.clip(ordered.index(value) + rng.choice([-1, 1]), 0, len(ordered) - 1)]

    @property
    def extremes(self) -> tuple[Any, ...]:
        """Values that are all valid only if every value is."""
        return self.values


@dataclasses.dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool
    whole: bool  # the setting is an integer

    def at(self, share: float) -> float:
        """The value `share` of the way along, rounded so that it reads well."""
        low, high = self.low, self.high
        return self.tidy(low * (high / low) ** share if self.log else low + (high - low) * share)

    def tidy(self, value: float) -> float:
        if self.whole:
            return min(max(round(value), math.ceil(self.low)), math.floor(self.high))
        scale = min(abs(value) or math.inf, self.high - self.low)
        return min(max(round(value, 4 - math.floor(math.log10(scale))), self.low), self.high)

    def draw(self, rng: np.random.Generator) -> float:
        if not self.whole:
            return self.at(rng.random())
        # Widened, so that rounding gives the two ends their full share.
        wider = Range(self.low - 0.499, self.high + 0.499, self.log, whole=False)
        return self.tidy(wider.at(rng.random()))

    def near(self, value: float, rng: np.random.Generator) -> float:
        """A tenth of the way further up or down."""
        low, here, high = (math.log(x) if self.log else x for x in (self.low, value, self.high))
        return self.at((here - low) / (high - low) + float(rng.choice([-0.1, 0.1])))

    @property
    def extremes(self) -> tuple[float, ...]:
        return self.tidy(self.low), self.tidy(self.high)


Dimension = Choices | Range


def entries(search: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each setting's name and entry. TOML reads `env.gravity = …` as a table under `env`."""
    for key, entry in search.items():
        name, dot, parameter = key.partition(".")
        if key.lower() == "env" and isinstance(entry, Mapping):
            yield from ((f"env.{parameter}", each) for parameter, each in entry.items())
        else:
            yield name.lower() + dot + parameter, entry


def dimension(name: str, entry: Any, whole: bool) -> Dimension:
    def refuse(reason: str) -> UsageError:
        return UsageError(f"search.{name}: {reason}.")

    if isinstance(entry, np.ndarray):
        entry = entry.tolist()
    if isinstance(entry, list | tuple | range):
        if not 0 < len(entry) <= MAX_TRIALS:
            raise refuse(f"the list must have 1 to {MAX_TRIALS:,} values, not {len(entry):,}")
        values = tuple(_plain(value) for value in entry)
        if len(set(map(repr, values))) < len(values):
            raise refuse("a value is listed twice")
        return Choices(values)
    if not isinstance(entry, Mapping):
        raise refuse(f"it must be {_FORMS}, not {entry!r}")

    fields = {key.lower(): value for key, value in entry.items()}
    for key in fields.keys() - {"linear", "log", "points"}:
        raise refuse(str(unknown("key", key, ["linear", "log", "points"])).rstrip(".?"))
    if ("linear" in fields) == ("log" in fields):
        raise refuse(f"it must be {_FORMS}")
    ends = fields.get("linear", fields.get("log"))
    if not isinstance(ends, list | tuple) or len(ends) != 2 or not all(map(_is_number, ends)):
        raise refuse(f"a range is two finite numbers, [LOW, HIGH], not {ends!r}")
    low, high = map(float, ends)
    if low >= high or (whole and math.ceil(low) > high):
        raise refuse(
            f"the range from {low:g} to {high:g} is {'reversed' if low > high else 'empty'}"
        )
    if "log" in fields and low <= (0.5 if whole else 0):
        raise refuse(f"a logarithmic range cannot start at {low:g}")
    span = Range(low, high, "log" in fields, whole)
    if "points" not in fields:
        return span
    points = fields["points"]
    if not _is_number(points) or points % 1 or not 2 <= points <= MAX_TRIALS:
        raise refuse(f"points must be a whole number from 2 to {MAX_TRIALS:,}, not {points!r}")
    return Choices(tuple(dict.fromkeys(span.at(i / (points - 1)) for i in range(int(points)))))


def _is_number(value: Any) -> bool:
    return (
        isinstance(value, numbers.Real)
        and not isinstance(value, bool)
        and abs(float(value)) < 1e300
    )


def _plain(value: Any) -> Any:
    """As it will be when read back from the sweep's folder."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value
