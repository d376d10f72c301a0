"""The two kinds of panel that the experiments' figures are made of."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter


def panels(*titles: str, columns: int = 3) -> tuple[Figure, list[Axes]]:
    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(4.2 * columns, 3.4 * rows), layout="constrained")
    all_axes = [figure.add_subplot(rows, columns, 1 + place) for place in range(len(titles))]
    for axes, title in zip(all_axes, titles, strict=True):
        axes.set_title(title, loc="left", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, all_axes


def curves(axes: Axes, lines: Mapping[str, tuple[np.ndarray, np.ndarray]], quantity: str) -> None:
    """For each name, steps and [seeds, steps]: the mean, in a band from worst seed to best."""
    for name, (steps, values) in lines.items():
        (line,) = axes.plot(steps, values.mean(axis=0), marker=".", label=name)
        band = values.min(axis=0), values.max(axis=0)
        axes.fill_between(steps, *band, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(xlabel="steps", ylabel=quantity, xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if len(lines) > 1:
        axes.legend(fontsize=8)


def dots(axes: Axes, levels: Mapping[Any, np.ndarray], quantity: str, name: str = "") -> None:
    """A dot for each seed at each level, and a line through the means."""
    means = [scores.mean() for scores in levels.values()]
    (line,) = axes.plot(means, marker="_", markersize=14, label=name)
    for place, scores in enumerate(levels.values()):
        axes.plot(np.full(len(scores), place), scores, ".", color=line.get_color(), alpha=0.6)
    axes.set_xticks(range(len(levels)), [str(level).replace(" ", "\n") for level in levels])
    axes.set(ylabel=quantity, xlim=(-0.4, len(levels) - 0.6))
    if name:
        axes.legend(fontsize=8)
