"""What the page's charts and the paper's figures both draw, each on axes that it is given."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from jaxrl.evaluation import aggregates, statistics
from jaxrl.evaluation.statistics import Estimate
from jaxrl.reports.comparisons import Seed, Variant
from jaxrl.reports.standings import Standings

Style = dict[str, Any]  # of a line, with at least its "color"
_Look = TypeVar("_Look")

_MOST_POINTS = 200  # along a curve
_SEEDS_FOR_A_BAND = 4  # with fewer, a curve's interval fills the chart


def leading(variants: Sequence[Variant], count: int) -> list[Variant]:
    """The best, after the winners on fresh seeds and what else stands beside those."""
    return sorted(variants, key=lambda each: (not each.is_retrial, not each.entrant))[:count]


def assigned(standings: Standings, looks: Sequence[_Look]) -> dict[str, _Look]:
    """For the best algorithms, the best first. A look goes by the order they were given in."""
    best = list(standings.scores)[: len(looks)]
    as_given = sorted(best, key=standings.algorithms.index)
    return {name: looks[as_given.index(name)] for name in best}


def curves(axes: Axes, variants: Sequence[Variant], against: str, styles: Sequence[Style]) -> None:
    """The mean evaluation against `steps` or `seconds`, with its interval."""
    seen: list[float] = []
    for variant, style in zip(variants, styles, strict=False):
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
        seen += [mean.min(), mean.max()]
        axes.plot(at, mean, marker="o" if len(at) < 3 else "", **style)
        if len(seeds) >= _SEEDS_FOR_A_BAND:  # it closes where the seeds tie
            low, high = (np.where(np.isnan(end), mean, end) for end in (low, high))
            _band(axes, at, low, high, style, len(variants))
            seen += [max(low.min(), np.min(lines)), min(high.max(), np.max(lines))]
    axes.set(xlim=(0, None), ylim=_around(seen))
    if against == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def scores(
    axes: Axes, variants: Sequence[Variant], colours: Sequence[str], rows: Sequence[int] = ()
) -> None:
    """A row for each: its interquartile mean and that one's interval, over its seeds' scores."""
    for row, variant, colour in zip(rows or range(len(variants)), variants, colours, strict=False):
        ordered = np.sort(variant.scores)
        shown = ordered[np.unique(np.linspace(0, len(ordered) - 1, _MOST_POINTS).astype(int))]
        bar(axes, row, variant.iqm, colour)
        axes.plot(shown, np.full(len(shown), row), ".", color=colour, ms=0.4 * _em(), alpha=0.7)
    ends = [end for each in variants if len(each.seeds) > _SEEDS_FOR_A_BAND for end in each.iqm]
    axes.set_xlim(_around([*ends, *(score for each in variants for score in each.scores)]))


def aggregate(axes: Axes, standings: Standings, measure: str, colours: Mapping[str, str]) -> None:
    estimates = standings.estimates(measure)
    for row, (name, colour) in enumerate(colours.items()):
        bar(axes, row, estimates[name], colour)
    axes.set_xlabel("normalised score")
    axes.margins(x=0.08)


def profiles(axes: Axes, standings: Standings, styles: Mapping[str, Style]) -> None:
    at = standings.thresholds
    for name, style in styles.items():
        share, low, high = aggregates.profile(standings.scores[name], at)
        axes.plot(at, share, **style)
        _band(axes, at, low, high, style, len(styles))
    axes.set(xlabel="normalised score τ", ylabel="share above τ")
    axes.set(xlim=(at[0], at[-1]), ylim=(-0.02, 1.02))


def bar(axes: Axes, row: int, estimate: Estimate, colour: str) -> None:
    value, low, high = estimate
    axes.plot(
        [low, high], [row, row], color=colour, lw=0.9 * _em(), alpha=0.35, solid_capstyle="butt"
    )
    axes.plot(value, row, "|", color=colour, markersize=1.4 * _em(), markeredgewidth=0.23 * _em())


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set_ylim(len(names) - 0.5, -0.5)


def _em() -> float:
    """Marks keep in proportion to the text."""
    return matplotlib.rcParams["font.size"]


def _band(
    axes: Axes, at: np.ndarray, low: np.ndarray, high: np.ndarray, style: Style, among: int
) -> None:
    axes.fill_between(at, low, high, color=style["color"], alpha=0.25 / among**0.6, linewidth=0)


def _curve_at(at: np.ndarray, seed: Seed, against: str, floor: float) -> np.ndarray:
    if not seed.returns.size:
        return np.full(len(at), floor)
    beyond = floor if np.isnan(seed.score) else None
    return np.interp(at, getattr(seed, against), seed.returns, right=beyond)


def _around(values: Sequence[float]) -> tuple[float, float]:
    """An axis's limits. The interval of a few seeds is so wide that it would flatten the rest."""
    values = [value for value in values if np.isfinite(value)]
    low, high = min(values, default=0), max(values, default=0)
    margin = 0.08 * (high - low) or 1
    return low - margin, high + margin
