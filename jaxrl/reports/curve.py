"""curve.png: return against steps, and the environment's measures."""

import io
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


Metrics = Mapping[str, np.ndarray]


class _Picture(Figure):
    """A notebook shows a plain figure only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        self.savefig(content := io.BytesIO(), format="png")
        return content.getvalue()


def draw(path: Path, metrics: Metrics, title: str) -> None:
    with files.replacing(path) as file:
        of_run(metrics, title).savefig(file, format="png")


def of_run(metrics: Metrics, title: str) -> Figure:
    """Beneath the main curve is a small one for each of the environment's measures."""
    quantity = _quantity(metrics)
    shown = [item for item in measures_in(metrics).items() if item[0] != quantity][:_MOST_MEASURES]
    rows, columns = -(-len(shown) // _COLUMNS), min(len(shown), _COLUMNS)
    figure = _Picture(figsize=(7, 4 + 1.8 * rows), dpi=110, layout="constrained" if rows else None)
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
    return _styled(figure)


def of_groups(groups: Mapping[str, Metrics], column: str | None, title: str) -> Figure:
    """A line for each labelled group of members. By default it shows their evaluations."""
    first, is_labelled = next(iter(groups.values())), any(groups)
    column = column or _LINES[_quantity(first)][-1][0]
    height = 4 + 0.2 * len(groups) * is_labelled
    figure = _Picture(figsize=(7, height), dpi=110, layout="constrained")
    axes = figure.add_subplot()
    for place, (label, metrics) in enumerate(groups.items()):
        _plot(axes, metrics, column, color=f"C{place}", label=label)
    axes.set_title(title, loc="left", y=1.02, fontsize=11, parse_math=False)
    axes.set_xlabel("frames" if _quantity(first) == "loss" else "environment steps")
    axes.set_ylabel(column, parse_math=False)
    if is_labelled:
        for text in figure.legend(loc="outside lower left", frameon=False, fontsize=9).get_texts():
            text.set_parse_math(False)
    return _styled(figure)


def _quantity(metrics: Metrics) -> str:
    measures = measures_in(metrics)
    if "eval_elo" in metrics and "elo" not in measures:
        return "Elo"
    is_pretraining = "loss" in measures and not metrics["episodes"].any()  # it plays none
    return "loss" if is_pretraining else "return"


def _styled(figure: Figure) -> Figure:
    for each in figure.axes:
        each.set_xlim(0, None)
        each.xaxis.set_major_formatter(EngFormatter(sep=""))
        each.spines[["top", "right"]].set_visible(False)
        each.grid(alpha=0.25)
    return figure


def _plot(axes: Axes, metrics: Metrics, column: str, **style: Any) -> np.ndarray:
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
