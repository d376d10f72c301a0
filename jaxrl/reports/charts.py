"""The report's charts, as SVG data URLs."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from jaxrl.evaluation import statistics
from jaxrl.reports.comparisons import Seed, Variant

# Okabe and Ito's colours, which stay distinct to colour-blind readers, with grey for their yellow.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#7f7f7f", "#000000")

_MOST_LEVELS, _BINS = 8, 6  # a number with more distinct values than the first is put into bins
_MOST_POINTS = 200  # along a curve
_SEEDS_FOR_A_BAND = 4  # with fewer, a curve's interval fills the chart


class Effect(NamedTuple):
    setting: str
    share: float
    chart: str


def curves(variants: Sequence[Variant], against: str, quantity: str = "greedy return") -> str:
    """The mean evaluation against `steps` or `seconds`, with its interval."""
    figure, axes = _figure(5.4, 3.3)
    seen: list[float] = []
    for variant, colour in zip(variants, COLOURS, strict=False):
        seeds = list(variant.seeds.values())
        at = max((getattr(seed, against) for seed in seeds), key=len, default=np.empty(0))
        if not at.size:
            continue
        if against == "seconds":  # each seed has times of its own; go as far as all that finished
            ends = [s.seconds[-1] for s in seeds if s.seconds.size and not np.isnan(s.score)]
            at = at * np.median(ends or at[-1]) / at[-1]
        at = at[np.unique(np.linspace(0, len(at) - 1, _MOST_POINTS).round().astype(int))]
        lines = [_curve_at(at, seed, against, variant.floor) for seed in seeds]
        mean, low, high = statistics.mean_with_interval(np.array(lines))
        seen += [np.min(lines), np.max(lines)]
        axes.plot(at, mean, color=colour, marker="o" if len(at) < 3 else "", linewidth=1.6)
        if len(seeds) >= _SEEDS_FOR_A_BAND:
            alpha = 0.25 / len(variants) ** 0.6
            axes.fill_between(at, low, high, color=colour, alpha=alpha, linewidth=0)
    label = "environment steps" if against == "steps" else "seconds of training"
    axes.set_ylabel(quantity, parse_math=False)
    axes.set(xlabel=label, xlim=(0, None), ylim=_around(seen))
    if against == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return svg_url(figure)


def _curve_at(at: np.ndarray, seed: Seed, against: str, floor: float) -> np.ndarray:
    if not seed.returns.size:
        return np.full(len(at), floor)
    beyond = floor if np.isnan(seed.score) else None
    return np.interp(at, getattr(seed, against), seed.returns, right=beyond)


def intervals(variants: Sequence[Variant]) -> str:
    """Each one's interquartile mean and its interval, over its seeds' scores."""
    figure, axes = _figure(9, 0.9 + 0.32 * len(variants))
    for row, (variant, colour) in enumerate(zip(variants, COLOURS, strict=False)):
        scores = np.sort(variant.scores)
        shown = scores[np.unique(np.linspace(0, len(scores) - 1, _MOST_POINTS).astype(int))]
        value, low, high = variant.iqm
        axes.plot(
            [low, high], [row, row], color=colour, linewidth=9, alpha=0.35, solid_capstyle="butt"
        )
        axes.plot(shown, np.full(len(shown), row), ".", color=colour, markersize=4, alpha=0.7)
        axes.plot(value, row, "|", color=colour, markersize=15, markeredgewidth=2.5)
    axes.set_yticks(range(len(variants)), [_short(c.name, 36) for c in variants], parse_math=False)
    axes.set(xlabel="final return", ylim=(len(variants) - 0.5, -0.5))
    axes.set_xlim(_around([score for each in variants for score in each.scores]))
    return svg_url(figure)


def effect(setting: str, variants: Sequence[Variant]) -> Effect:
    """Each variant's mean score against one setting, and the mean at each of its levels."""
    having = [each for each in variants if setting in each.settings and not each.is_retrial]
    values = [each.settings[setting] for each in having]
    means = [each.scores.mean() for each in having]
    figure, axes = _figure(3.5, 2.6)
    if all(isinstance(value, float) for value in values) and len(set(values)) > _MOST_LEVELS:
        x = np.array(values)
        level = np.searchsorted(np.quantile(x, np.arange(1, _BINS) / _BINS), x)
        centres = {each: np.median(x[level == each]) for each in np.unique(level)}
        if x.min() > 0 and np.median(x) - x.min() < 0.3 * np.ptp(x) and x.max() > 10 * x.min():
            axes.set_xscale("log")
    else:
        levels = sorted(set(values), key=lambda v: (isinstance(v, str), v))
        level = np.array([levels.index(value) for value in values])
        x = level + np.random.default_rng(0).uniform(-0.18, 0.18, len(level))
        centres = {index: index for index in range(len(levels))}
        labels = [_short(text(value), 14) for value in levels]
        crowded = sum(map(len, labels)) > 28
        axes.set_xticks(range(len(levels)), labels, parse_math=False, rotation=40 * crowded)
    axes.scatter(x, means, 12, COLOURS[0], alpha=0.45, linewidths=0, rasterized=len(x) > 500)
    level_means = [np.mean(np.array(means)[level == each]) for each in centres]
    axes.plot(list(centres.values()), level_means, "o-", color=COLOURS[3], markersize=4)
    axes.set_ylabel("mean final return")
    return Effect(setting, _share(setting, having), svg_url(figure))


def _share(setting: str, variants: Sequence[Variant]) -> float:
    """Of the variance, the part that one setting explains.

    Seeds count as independent only where each level meets the same other settings, as in a grid.
    Elsewhere a variant's seeds share the effects of all its settings, and count as one.
    """
    values = [each.settings[setting] for each in variants]
    levels = {value: index for index, value in enumerate(dict.fromkeys(values))}
    level, others = np.array([levels[value] for value in values]), [Counter[Any]() for _ in levels]
    for index, each in zip(level, variants, strict=True):
        others[index][frozenset((each.settings | {setting: None}).items()), each.code] += 1
    if all(each == others[0] for each in others):
        scores = [each.scores for each in variants]
        of_seeds = np.repeat(level, [len(each) for each in scores])
        if len(of_seeds) > len(levels):
            return statistics.explained_share(np.concatenate(scores), of_seeds)
    means = np.array([each.scores.mean() for each in variants])
    if all(isinstance(value, float) for value in values) and 2 * len(levels) > len(values) > 2:
        return statistics.share_along(means, np.array(values))
    return statistics.explained_share(means, level)


def text(value: Any) -> str:
    if isinstance(value, float):
        return (
            "" if np.isnan(value) else format(value, ".0f" if 1e5 <= abs(value) < 1e15 else ".5g")
        )
    return str(value)


def _around(scores: Sequence[float]) -> tuple[float, float]:
    """An axis's limits. The interval of a few seeds is so wide that it would flatten the rest."""
    scores = [score for score in scores if np.isfinite(score)]
    low, high = min(scores, default=0), max(scores, default=0)
    margin = 0.15 * (high - low) or 1
    return low - margin, high + margin


def _short(label: str, length: int) -> str:
    return label if len(label) <= length else label[: length - 1] + "…"


def _figure(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, tidied(figure.add_subplot())


def tidied(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.ticklabel_format(useOffset=False)
    axes.grid(alpha=0.25)
    return axes


def svg_url(figure: Figure) -> str:
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "jaxrl"}):
        figure.savefig(file, format="svg", dpi=160, metadata={"Date": None})
    return data_url("image/svg+xml", file.getvalue())


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
