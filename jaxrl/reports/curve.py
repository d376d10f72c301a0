"""curve.png: return against steps, and the environment's measures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from jaxrl import files
from jaxrl.storage.metrics import measures_in
from jaxrl_envs.drawing import BLUE, ORANGE

_COLUMNS, _MOST_MEASURES = 3, 9
_LINES = {
    "Elo": [("eval_elo", "rating above the fixed opponent", BLUE, "o")],
    "loss": [("loss", "training frames", ORANGE, ""), ("eval_loss", "fresh frames", BLUE, "o")],
    "return": [
        ("train_return", "training, with exploration", ORANGE, ""),
        ("eval_return", "greedy evaluation", BLUE, "o"),
    ],
}


def draw(path: Path, metrics: Mapping[str, np.ndarray], title: str) -> None:
    """Beneath the main curve is a small one for each of the environment's measures."""
    measures, quantity = measures_in(metrics), "return"
    if "eval_elo" in metrics and "elo" not in measures:
        quantity = "Elo"
    elif "loss" in measures and not metrics["episodes"].any():  # pretraining plays none
        quantity, _ = "loss", measures.pop("loss")
    shown = list(measures.items())[:_MOST_MEASURES]
    rows, columns = -(-len(shown) // _COLUMNS), min(len(shown), _COLUMNS)
    figure = Figure(figsize=(7, 4 + 1.8 * rows), dpi=110, layout="constrained" if rows else None)
    grid = figure.add_gridspec(1 + rows, columns or 1, height_ratios=[4, *[1.8] * rows])
    if not rows:  # fixed margins take half the time
        grid.update(left=0.11, right=0.97, bottom=0.13, top=0.87)

    axes = figure.add_subplot(grid[0, :])
    for column, label, colour, marker in _LINES[quantity]:
        at = _plot(axes, metrics, column, color=colour, marker=marker, label=label)
    if (members := len(np.unique(metrics["member"]))) > 1:
        title += f": median and middle 90% of {members:,} members"
        at_the_end = np.isfinite(metrics[column]) & np.isin(metrics["env_steps"], at[-1:])
        if lost := members - at_the_end.sum():
            title += f",\nless {lost:,} that had diverged by the end"
    axes.set_title(title, loc="left", y=1.02, fontsize=11, parse_math=False)
    axes.set(xlabel="frames" if quantity == "loss" else "environment steps", ylabel=quantity)
    axes.legend(frameon=False)
    for place, (name, column) in enumerate(shown):
        small = figure.add_subplot(grid[1 + place // columns, place % columns])
        _plot(small, metrics, column, color=BLUE, marker="o")
        small.set_title(name, loc="left", fontsize=9, parse_math=False)
        small.tick_params(labelsize=8)
    for each in figure.axes:
        each.set_xlim(0, None)
        each.xaxis.set_major_formatter(EngFormatter(sep=""))
        each.spines[["top", "right"]].set_visible(False)
        each.grid(alpha=0.25)
    with files.replacing(path) as file:
        figure.savefig(file, format="png")


def _plot(axes: Axes, metrics: Mapping[str, np.ndarray], column: str, **style: Any) -> np.ndarray:
    """The members' median and middle 90%. It gives the steps at which they were logged."""
    logged = np.isfinite(metrics[column])
    steps, values = metrics["env_steps"][logged], metrics[column][logged]
    order = np.argsort(steps, kind="stable")
    at, starts = np.unique(steps[order], return_index=True)
    groups = np.split(values[order], starts)[1:]
    low, middle, high = np.reshape([np.percentile(g, [5, 50, 95]) for g in groups], (-1, 3)).T
    axes.plot(at, middle, markersize=4, **style)
    axes.fill_between(at, low, high, color=style["color"], alpha=0.18, linewidth=0)
    return at
