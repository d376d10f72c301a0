"""The report's charts, as SVG data URLs."""

import base64
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxrl.evaluation import statistics
from jaxrl.evaluation.aggregates import MEASURES
from jaxrl.reports import plots, words
from jaxrl.reports.comparisons import Variant
from jaxrl.reports.standings import Standings
from jaxrl.reports.words import text as text

# Okabe and Ito's colours, which stay distinct to colour-blind readers, with grey for their yellow.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#7f7f7f", "#000000")

_MOST_LEVELS, _BINS = 8, 6  # a number with more distinct values than the first is put into bins


class Effect(NamedTuple):
    setting: str
    share: float
    chart: str


def curves(
    variants: Sequence[Variant],
    against: str,
    quantity: str = "greedy return",
    colours: Sequence[str] = COLOURS,
) -> str:
    figure, axes = _figure(5.4, 3.3)
    plots.curves(axes, variants, against, [{"color": each, "linewidth": 1.6} for each in colours])
    axes.set_ylabel(words.printable(quantity), parse_math=False)
    axes.set_xlabel("environment steps" if against == "steps" else "seconds of training")
    return svg_url(figure)


def intervals(variants: Sequence[Variant], colours: Sequence[str] = COLOURS) -> str:
    figure, axes = _figure(9, 0.9 + 0.32 * len(variants))
    plots.scores(axes, variants, colours)
    plots.name_rows(axes, [words.short(each.name, 36) for each in variants])
    axes.set_xlabel("final return")
    return svg_url(figure)


def across_tasks(standings: Standings, colours: Mapping[str, str]) -> dict[str, str]:
    """For the algorithms that have a colour."""
    figure = Figure(figsize=(10.5, 1.0 + 0.32 * len(colours)), layout="constrained")
    panels = figure.subplots(1, len(MEASURES), sharey=True)
    for axes, measure in zip(panels, MEASURES, strict=True):
        plots.aggregate(tidied(axes), standings, measure, colours)
        axes.set_title(measure, fontsize="medium")
    plots.name_rows(panels[0], [words.short(name, 36) for name in colours])
    profiles, axes = _figure(5.4, 3.3)
    plots.profiles(axes, standings, {name: {"color": each} for name, each in colours.items()})
    return {"aggregates": svg_url(figure), "profiles": svg_url(profiles)}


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
        labels = [words.short(text(value), 14) for value in levels]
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
