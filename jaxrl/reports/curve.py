"""curve.png: return against steps."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from jaxrl import files
from jaxrl_envs.drawing import BLUE, ORANGE

# The first of these that the run has logged is drawn.
_LINES = {
    "Elo": [("eval_elo", "rating above the fixed opponent", BLUE, "o")],
    "loss": [("loss", "training frames", ORANGE, ""), ("eval_loss", "fresh frames", BLUE, "o")],
    "return": [
        ("train_return", "training, with exploration", ORANGE, ""),
        ("eval_return", "greedy evaluation", BLUE, "o"),
    ],
}


def draw(path: Path, metrics: Mapping[str, np.ndarray], title: str) -> None:
    figure = Figure(figsize=(7, 4), dpi=110)
    figure.subplots_adjust(left=0.11, right=0.97, bottom=0.13, top=0.87)
    axes = figure.add_subplot()
    quantity = next(name for name, lines in _LINES.items() if lines[-1][0] in metrics)
    for column, label, colour, marker in _LINES[quantity]:
        logged = np.isfinite(metrics[column])
        steps, values = metrics["env_steps"][logged], metrics[column][logged]
        order = np.argsort(steps, kind="stable")
        at, starts = np.unique(steps[order], return_index=True)
        groups = np.split(values[order], starts)[1:]
        low, middle, high = np.reshape([np.percentile(g, [5, 50, 95]) for g in groups], (-1, 3)).T
        axes.plot(at, middle, color=colour, marker=marker, markersize=4, label=label)
        axes.fill_between(at, low, high, color=colour, alpha=0.18, linewidth=0)
    if (members := len(np.unique(metrics["member"]))) > 1:
        title += f": median and middle 90% of {members:,} members"
        if lost := members - np.sum(
            np.isfinite(metrics[column]) & (metrics["env_steps"] == at[-1])
        ):
            title += f",\nless {lost:,} that had diverged by the end"
    axes.set_title(title, loc="left", y=1.02, fontsize=11, parse_math=False)
    axes.set(
        xlabel="frames" if quantity == "loss" else "environment steps",
        ylabel=quantity,
        xlim=(0, None),
    )
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    with files.replacing(path) as file:
        figure.savefig(file, format="png")
