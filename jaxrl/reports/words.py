"""Numbers, settings and estimates as text, for pages, figures, tables and the terminal alike."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl.evaluation.statistics import Estimate

_MOST_LISTED = 6


def text(value: Any) -> str:
    if isinstance(value, float):
        is_long = 1e5 <= abs(value) < 1e15
        return "" if math.isnan(value) else format(value, ".0f" if is_long else ".5g")
    return str(value)


def settings(values: Mapping[str, Any]) -> list[str]:
    return [f"{name}={text(value)}" for name, value in values.items()]


def listed(names: Sequence[str], between: str = ", ") -> str:
    more = len(names) - _MOST_LISTED
    return between.join(names[:_MOST_LISTED]) + f" and {more:,} more" * (more > 0)


def rounded(estimate: Estimate) -> list[str]:
    """The value, and any interval's ends, to two digits of the interval's width."""
    value, low, high = estimate
    if not high > low:
        return [text(float(f"{value:.4g}"))]
    decimals = min(max(1 - math.floor(math.log10(high - low)), 0), 12)
    return [f"{each:z.{decimals}f}" for each in estimate]


def with_interval(estimate: Estimate) -> str:
    value, *ends = rounded(estimate)
    return f"{value} ({' to '.join(ends)})" if ends else value


def printable(label: str) -> str:
    """On one line, and without the control characters that SVG and LaTeX refuse."""
    return "".join(letter if letter.isprintable() else " " for letter in label)


def short(label: str, length: int) -> str:
    return printable(label if len(label) <= length else label[: length - 1] + "…")
