"""Files of `jaxrl bench`, side by side."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter
from rich.filesize import decimal

from jaxrl.reports import bench_file, charts, page
from jaxrl.reports.bench_file import BenchFile, Measured
from jaxrl.training.display import short
from jaxrl_envs import UsageError

MOST_FILES = len(charts.COLOURS)


def read(paths: Sequence[Path]) -> dict[str, BenchFile]:
    """By the files' names, or by their paths where names repeat. A lone one gets our references."""
    if len(paths) > MOST_FILES:
        raise UsageError(f"A report compares at most {MOST_FILES} files, not {len(paths)}.")
    are_distinct = len({path.stem for path in paths}) == len(paths)
    machines = {path.stem if are_distinct else str(path): bench_file.read(path) for path in paths}
    if len({each.suite for each in machines.values()}) > 1:
        listed = ", ".join(f"{name} is {each.suite}" for name, each in machines.items())
        raise UsageError(
            f"Different versions of the suite do different work: {listed}. Report on each version "
            "by itself, or run jaxrl bench again where the file is older."
        )
    return machines if paths[1:] else _beside(*machines.values()) | machines


def _beside(lone: BenchFile) -> dict[str, BenchFile]:
    """Our references, with only the rows that this file has."""
    references, names = bench_file.references(lone.suite), lone.rows.keys()
    for each in references.values():
        each.workloads = [row for row in each.workloads if row.name in names]
    return references


def html(machines: Mapping[str, BenchFile]) -> str:
    # A row that no machine could run says nothing.
    longest_first = sorted(machines.values(), key=lambda each: -len(each.workloads))
    order = dict.fromkeys(row.name for each in longest_first for row in each.workloads)
    timed = {row.name: row for each in longest_first for row in each.workloads if row.work}
    figure = scaling(machines)
    return page.filled(
        "machines.html",
        title="jaxrl bench",
        machines=machines,
        rows={name: each.rows for name, each in machines.items()},
        timed=[timed[name] for name in order if name in timed],
        scaling=charts.svg_url(figure) if figure.axes else "",
        short=short,
        three_digits=bench_file.three_digits,
        decimal=decimal,
    )


def scaling(machines: Mapping[str, BenchFile]) -> Figure:
    """Steps a second against size, with a panel for each curve and a bar for each interval."""
    points: dict[str, dict[str, dict[int, Measured]]] = {}
    for name, results in machines.items():
        for row in results.workloads:
            if row.series and row.size > 0 and row.speed:
                points.setdefault(row.series, {}).setdefault(name, {})[row.size] = row.speed
    # One size makes no curve.
    points = {title: each for title, each in points.items() if len(set().union(*each.values())) > 1}
    lines, colours = -(-len(points) // 2), dict(zip(machines, charts.COLOURS, strict=False))
    figure = Figure(figsize=(9, 3 * max(lines, 1)), layout="constrained")
    for place, (series, curves) in enumerate(points.items(), 1):
        axes = charts.tidied(figure.add_subplot(lines, min(len(points), 2), place))
        for name, curve in curves.items():
            values, lows, highs = zip(*(curve[size] for size in sorted(curve)), strict=True)
            axes.loglog(sorted(curve), values, "o-", color=colours[name], markersize=4)
            axes.vlines(sorted(curve), lows, highs, color=colours[name])
        sizes = sorted({size for curve in curves.values() for size in curve})
        axes.set_xticks(sizes, [str(size) if size < 10**4 else short(size) for size in sizes])
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.tick_params("x", which="minor", bottom=False)
        speeds = [speed.value for curve in curves.values() for speed in curve.values()]
        axes.set(ylim=(min(speeds) / 4, max(speeds) * 4), ylabel="steps/s")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.set_title(series, loc="left", fontsize=11, parse_math=False)
        for text in axes.legend(axes.lines, list(curves), frameon=False, fontsize=8).get_texts():
            text.set_parse_math(False)
    return figure
