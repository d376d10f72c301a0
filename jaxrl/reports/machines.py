"""Files of `jaxrl bench`, side by side."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter
from rich.filesize import decimal

from jaxrl.reports import bench_file, charts, page
from jaxrl.reports.bench_file import BenchFile
from jaxrl.training.display import short
from jaxrl_envs import UsageError

MOST_FILES = len(charts.COLOURS)


def read(paths: Sequence[Path]) -> dict[str, BenchFile]:
    """By the files' names, or by their paths where names repeat."""
    if len(paths) > MOST_FILES:
        raise UsageError(f"A report compares at most {MOST_FILES} files, not {len(paths)}.")
    are_distinct = len({path.stem for path in paths}) == len(paths)
    machines = {path.stem if are_distinct else str(path): bench_file.read(path) for path in paths}
    if len({each.suite for each in machines.values()}) > 1:
        listed = ", ".join(f"{name} is {each.suite}" for name, each in machines.items())
        raise UsageError(f"Different versions of the suite do different work: {listed}.")
    return machines


def html(machines: Mapping[str, BenchFile]) -> str:
    rows = {name: {row.name: row for row in each.workloads} for name, each in machines.items()}
    # A row that no machine could run says nothing.
    longest_first = sorted(machines.values(), key=lambda each: -len(each.workloads))
    order = dict.fromkeys(row.name for each in longest_first for row in each.workloads)
    work = {row.name: row.work for each in longest_first for row in each.workloads if row.work}
    figure = scaling(machines)
    return page.filled(
        "machines.html",
        title="jaxrl bench",
        machines=machines,
        rows=rows,
        work={name: work[name] for name in order if name in work},
        scaling=charts.svg_url(figure) if figure.axes else "",
        short=short,
        decimal=decimal,
    )


def scaling(machines: Mapping[str, BenchFile]) -> Figure:
    """Steps a second against size, with a panel for each curve."""
    points: dict[str, dict[str, dict[int, float]]] = {}
    for name, results in machines.items():
        for row in results.workloads:
            if row.series and row.size > 0 and row.steps_per_second:
                points.setdefault(row.series, {}).setdefault(name, {})[row.size] = (
                    row.steps_per_second
                )
    lines, colours = -(-len(points) // 2), dict(zip(machines, charts.COLOURS, strict=False))
    figure = Figure(figsize=(9, 3 * max(lines, 1)), layout="constrained")
    for place, (series, curves) in enumerate(points.items(), 1):
        axes = charts.tidied(figure.add_subplot(lines, 2, place))
        for name, curve in curves.items():
            axes.loglog(*zip(*sorted(curve.items()), strict=True), "o-", color=colours[name])
        sizes = sorted({size for curve in curves.values() for size in curve})
        axes.set_xticks(sizes, [str(size) if size < 10**4 else short(size) for size in sizes])
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.tick_params("x", which="minor", bottom=False)
        speeds = [speed for curve in curves.values() for speed in curve.values()]
        axes.set(ylim=(min(speeds) / 4, max(speeds) * 4), ylabel="steps/s")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.set_title(series, loc="left", fontsize=11, parse_math=False)
        for text in axes.legend(axes.lines, list(curves), frameon=False, fontsize=8).get_texts():
            text.set_parse_math(False)
    return figure
