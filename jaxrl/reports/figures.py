"""Figures for a paper, drawn at the size at which they are printed."""

import itertools
import math
import textwrap
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxrl import files
from jaxrl.evaluation.aggregates import MEASURES
from jaxrl.reports import plots, words
from jaxrl.reports.charts import COLOURS, tidied
from jaxrl.reports.comparisons import TaskComparison, Variant, grouped
from jaxrl.reports.plots import Style
from jaxrl.reports.standings import Standings
from jaxrl_envs import UsageError
from jaxrl_envs.errors import unknown

_COLUMN, _PAGE = 3.25, 6.75  # inches, as in ICML's two columns
_PANEL = 1.55  # the least width of one, in inches
_LETTERS_PER_INCH = 16
_MOST_PANELS = 60
_DASHES = ("-", (0, (4, 1.2)), (0, (1, 1)), (0, (4, 1, 1, 1)))  # for print without colour
_STYLES = [{"color": c, "linestyle": d} for c, d in zip(COLOURS, itertools.cycle(_DASHES))]
_RC: dict[str, Any] = {
    "font.size": 7.5,
    "axes.titlesize": 7.5,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "figure.labelsize": 7.5,
    "axes.linewidth": 0.6,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # TrueType; publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "jaxrl",
    "savefig.dpi": 300,
}
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


class _Content(NamedTuple):
    """The lines of each task's panel, under names that have one style throughout."""

    panels: dict[str, dict[str, Variant]]
    styles: dict[str, Style]
    standings: Standings
    is_cut: bool  # there are more lines than styles

    @property
    def colours(self) -> dict[str, str]:
        return {name: style["color"] for name, style in self.styles.items()}


class _Strip(NamedTuple):
    """A part of a figure that is as wide as the whole."""

    height: float
    draw: Callable[[SubFigure], None]


def write(
    file: Path,
    found: Sequence[TaskComparison],
    standings: Standings,
    part: str | None,
    width: float | None,
) -> list[str]:
    """It gives notes on what the figure leaves out."""
    if part is not None and part not in _PARTS:
        raise unknown("part of a figure", part, _PARTS)
    if part in ("aggregates", "profiles", "improvement"):
        standings.require_aggregate(part, rivals=part == "improvement")
    if width is not None and not 2 <= width <= 20:
        raise UsageError(f"width must be from 2 to 20 inches, not {width:g}.")
    content = _content(found, standings)
    is_narrow = part in ("profiles", "improvement") or len(content.panels) == 1
    width = width or (_COLUMN if is_narrow else _PAGE)
    parts = _PARTS[part] if part else [_legend, _curves, *[_summary] * bool(standings.scales)]
    with matplotlib.style.context(["default", _RC]):  # whatever the user's matplotlibrc says
        strips = [each(content, width) for each in parts]
        heights = [strip.height for strip in strips]
        figure = Figure(figsize=(width, sum(heights)), layout="constrained")
        places = figure.subfigures(len(strips), squeeze=False, height_ratios=heights)
        for strip, place in zip(strips, places.flat, strict=True):
            strip.draw(place)
        with files.replacing(file) as picture:
            kind = file.suffix.lower()[1:]
            figure.savefig(picture, format=kind, metadata=_UNDATED.get(kind))
    return [f"Only the best {len(_STYLES)} are drawn."] * content.is_cut


def _content(found: Sequence[TaskComparison], standings: Standings) -> _Content:
    """A lone sweep shows its best trials. Beside others, a sweep is its winner."""
    if standings.scales:
        panels, styles = standings.cells, plots.assigned(standings, _STYLES)
    else:
        variants = [each for comparison in found for each in comparison.variants]
        several = len({each.algorithm for each in variants}) > 1
        if len(standings.algorithms) > 1 and not all(each.entrant for each in variants):
            variants = [each for each in variants if each.entrant]
        tasks = grouped(plots.leading(variants, len(variants)), lambda each: each.task_name)
        is_mixed = not all(each.entrant for each in variants)
        panels = {
            rivals[0].task_name: {v.label(several) if is_mixed else v.entrant: v for v in rivals}
            for rivals in sorted(tasks, key=lambda rivals: min(each.order for each in rivals))
        }
        in_turn = itertools.chain(*itertools.zip_longest(*panels.values()))  # the best of each
        styles = dict(zip(dict.fromkeys(filter(None, in_turn)), _STYLES, strict=False))
    shown = {
        task: {name: rivals[name] for name in styles if name in rivals}
        for task, rivals in panels.items()
    }
    if len(shown) > _MOST_PANELS:
        raise UsageError(f"A figure holds at most {_MOST_PANELS} tasks, not {len(shown):,}.")
    is_cut = len({name for rivals in panels.values() for name in rivals}) > len(_STYLES)
    return _Content({task: x for task, x in shown.items() if x}, styles, standings, is_cut)


def _legend(content: _Content, width: float) -> _Strip:
    labels = [_wrapped(name, width - 0.6) for name in content.styles]
    widths = [max(map(len, each.splitlines())) / _LETTERS_PER_INCH + 0.5 for each in labels]
    fitting = np.searchsorted(np.cumsum(sorted(widths, reverse=True)), width)
    rows = math.ceil(len(labels) / max(int(fitting), 1))
    columns = math.ceil(len(labels) / rows)
    lines = sum(sorted((label.count("\n") + 1 for label in labels), reverse=True)[:rows])

    def draw(figure: SubFigure) -> None:
        handles = [Line2D([], [], **style) for style in content.styles.values()]
        legend = figure.legend(
            handles,
            ["-"] * len(labels),
            loc="center",
            ncols=columns,
            frameon=False,
            labelspacing=0.3,
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)  # afterwards, as a legend drops a label that begins with _

    return _Strip(0.08 + 0.135 * lines, draw)


def _curves(content: _Content, width: float) -> _Strip:
    rows, columns = _grid(len(content.panels), width)

    def draw(figure: SubFigure) -> None:
        panels = _panels(figure, content.panels, columns, width)
        for place, (axes, lines) in enumerate(zip(panels, content.panels.values(), strict=True)):
            plots.curves(axes, list(lines.values()), "steps", [content.styles[n] for n in lines])
            axes.set_xlabel("environment steps" * (place >= len(panels) - columns))
            axes.set_ylabel("mean return" * (place % columns == 0))

    return _Strip(rows * min(0.35 + 0.6 * width / columns, 2.6) + 0.15, draw)


def _scores(content: _Content, width: float) -> _Strip:
    names = [_wrapped(name, min(0.45 * width, 1.6)) for name in content.styles]
    rows, columns = _grid(len(content.panels), width - 0.8)

    def draw(figure: SubFigure) -> None:
        panels = _panels(figure, content.panels, columns, width - 0.8)
        for place, (axes, lines) in enumerate(zip(panels, content.panels.values(), strict=True)):
            at = [list(content.styles).index(name) for name in lines]
            plots.scores(axes, list(lines.values()), [content.colours[n] for n in lines], at)
            plots.name_rows(axes, [name * (place % columns == 0) for name in names])
            axes.set_xlabel("final return" * (place >= len(panels) - columns))

    return _Strip(rows * (_rows_height(names) - 0.15) + 0.15, draw)


def _aggregates(content: _Content, width: float) -> _Strip:
    names = [_wrapped(name, min(0.3 * width, 1.6)) for name in content.styles]
    rows, columns = _grid(len(MEASURES), width)

    def draw(figure: SubFigure) -> None:
        for place, axes in enumerate(_panels(figure, list(MEASURES), columns, width)):
            plots.aggregate(axes, content.standings, list(MEASURES)[place], content.colours)
            plots.name_rows(axes, [name * (place % columns == 0) for name in names])

    return _Strip(rows * _rows_height(names), draw)


def _profiles(content: _Content, width: float) -> _Strip:
    def draw(figure: SubFigure) -> None:
        plots.profiles(tidied(figure.add_subplot()), content.standings, content.styles)

    return _Strip(min(0.62 * width, 2.8), draw)


def _improvement(content: _Content, width: float) -> _Strip:
    matches = list(itertools.combinations(content.styles, 2))
    names = [_wrapped(f"{name} > {other}", 0.5 * width) for name, other in matches]

    def draw(figure: SubFigure) -> None:
        _chances(tidied(figure.add_subplot()), content, matches, names)

    return _Strip(_rows_height(names) - 0.15, draw)


def _summary(content: _Content, width: float) -> _Strip:
    """The interquartile mean, the profiles, and the best algorithm's chance against each other."""
    best, *others = content.styles
    count = 3 if others else 2
    columns = count if width > 5 else 1
    names = [_wrapped(name, 0.55 * width / columns) for name in content.styles]

    def draw(figure: SubFigure) -> None:
        titles = ["interquartile mean", "performance profiles", "probability of improvement"]
        panels = _panels(figure, titles[:count], columns, width)
        plots.aggregate(panels[0], content.standings, titles[0], content.colours)
        plots.name_rows(panels[0], names)
        plots.profiles(panels[1], content.standings, content.styles)
        if others:
            _chances(panels[2], content, [(best, other) for other in others], names[1:])
            panels[2].set_xlabel(_wrapped(f"P({best} beats it)", 0.6 * width / columns))

    return _Strip(max(_rows_height(names), 1.6) * count / columns, draw)


_PARTS: dict[str, list[Callable[[_Content, float], _Strip]]] = {
    "curves": [_legend, _curves],
    "scores": [_scores],
    "aggregates": [_aggregates],
    "profiles": [_legend, _profiles],
    "improvement": [_improvement],
}


def _chances(
    axes: Axes, content: _Content, matches: Sequence[tuple[str, str]], names: Sequence[str]
) -> None:
    for row, (name, other) in enumerate(matches):
        plots.bar(axes, row, content.standings.chance(name, other), content.colours[other])
    plots.name_rows(axes, names)
    axes.axvline(0.5, color="black", linewidth=0.6, linestyle=":")
    axes.set(xlim=(-0.02, 1.02), xticks=[0, 0.5, 1], xlabel="probability of improvement")
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _grid(panels: int, width: float) -> tuple[int, int]:
    """The fewest rows, evenly filled."""
    rows = math.ceil(panels / max(int(width / _PANEL + 0.2), 1))
    return rows, math.ceil(panels / rows)


def _panels(figure: SubFigure, titles: Collection[str], columns: int, width: float) -> list[Axes]:
    grid = figure.add_gridspec(math.ceil(len(titles) / columns), columns)
    panels = [tidied(figure.add_subplot(grid[place])) for place in range(len(titles))]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(_wrapped(title, width / columns - 0.1))
        for axis, most in ((axes.xaxis, 4 if columns > 1 else 5), (axes.yaxis, 6)):
            axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 2.5, 5, 10]))
    return panels


def _rows_height(names: Sequence[str]) -> float:
    """Rows are evenly spaced, so the tallest two neighbours decide."""
    lines = [name.count("\n") + 1 for name in names]
    pitch = max((sum(two) / 2 for two in itertools.pairwise(lines)), default=lines[0])
    return 0.62 + len(names) * (0.06 + 0.115 * pitch)


def _wrapped(label: str, inches: float) -> str:
    letters = max(int(inches * _LETTERS_PER_INCH), 8)
    return textwrap.fill(words.printable(label), letters, max_lines=4, placeholder="…") or " "
