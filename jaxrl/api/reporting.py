"""Reporting on runs, sweeps and benchmarks."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxrl import files
from jaxrl.api.inspection import Source, render
from jaxrl.config import Code, toml
from jaxrl.reports import figures, machines, page, tables
from jaxrl.reports.comparisons import Seed, comparisons
from jaxrl.reports.sources import runs_in, stored_reference
from jaxrl.reports.standings import losses, standings
from jaxrl.storage import Folder, Run
from jaxrl.sweeps.comparison import Comparison
from jaxrl.sweeps.pairs import reference_of
from jaxrl.training.display import Display
from jaxrl_envs import UsageError

_ANIMATED_STEPS = 500
_PAGES, _FIGURES, _TABLES = (".html", ".htm"), (".pdf", ".png", ".svg"), (".csv", ".tex")


def report(
    *sources: Source | Comparison,
    out: Path | str,
    part: str | None = None,
    reference: Mapping[str, Any] | Path | str | None = None,
    width: float | None = None,
    trust: Iterable[Any] = (),
) -> Path:
    """Write a page, a figure or a table on runs, sweeps and comparisons, or on files of `bench`.

    Args:
        *sources: Their folders, or a folder that holds them. Benchmarks are reported on alone.
        out: An .html page that works offline, a .pdf, .png or .svg figure, or a .csv or .tex table.
            For benchmarks, a .png or .svg gets the scaling curves.
        part: What a figure or a table shows: `scores`, `aggregates` or `improvement`; `curves` or
            `profiles` in a figure; `seeds` in a .csv. By default it is an overview.
        reference: For each environment, the returns that are normalised to 0 and to 1, such as a
            random policy's and a human's; or a TOML file of them.
        width: A figure's width in inches.
        trust: Only a page's animation needs a user's own code, and it is left out unless that is
            here.
    """
    if not sources:
        raise UsageError("A report needs at least one run, sweep or benchmark.")
    file, paths = files.local_path(out), [files.local_path(source) for source in sources]
    benchmarks = [path for path in paths if path.suffix.lower() == ".json" and not path.is_dir()]
    if 0 < len(benchmarks) < len(paths):
        raise UsageError("A report is on run folders or on files of jaxrl bench, not on both.")
    kind = file.suffix.lower()
    kinds = (".png", ".svg") if benchmarks else (*_FIGURES, *_TABLES)
    if kind not in (*_PAGES, *kinds) or file.is_dir():
        raise UsageError(f"{file} must be the name of a file in .html, {', '.join(kinds)}.")
    if part is not None and (benchmarks or kind in _PAGES):
        raise UsageError("part chooses a figure or a table of runs. A page has every part.")
    if width is not None and (benchmarks or kind not in _FIGURES):
        raise UsageError("width is for a figure of runs, in .pdf, .png or .svg.")
    if not benchmarks:
        given = (s if isinstance(s, Run | Comparison) else files.local_path(s) for s in sources)
        code = Code(trust)
        runs = {run.path.resolve(): run for each in given for run in runs_in(each, code)}
        _on_runs(list(runs.values()), file, part, reference, width)
    elif kind in (".png", ".svg"):
        figure = machines.scaling(machines.read(benchmarks))
        if not figure.axes:
            raise UsageError("No row of these files is on a scaling curve. Ask for an .html file.")
        with files.replacing(file) as picture:
            figure.savefig(picture, format=kind[1:], dpi=110)
    else:
        files.write_text(file, machines.html(machines.read(benchmarks)))
    return file


def _on_runs(
    runs: list[Run], file: Path, part: str | None, reference: Any, width: float | None
) -> None:
    _require_not_a_runs_own(file)
    if isinstance(reference, str | Path):
        document = toml.read(reference)
        reference = document.get("reference", document)
    ends = stored_reference(runs) if reference is None else reference_of(reference)
    if (kind := file.suffix.lower()) in _PAGES:
        files.write_text(file, page.html(runs, _animate, ends))
        return
    found = comparisons(runs)
    table = standings(found, ends)
    if kind in _TABLES:
        files.write_text(file, (tables.csv if kind == ".csv" else tables.tex)(found, table, part))
    else:
        notes = figures.write(file, found, table, part, width) + losses(found) + table.notes
        for note in notes:  # they belong in the caption, which is the author's to write
            Display().say(note)


def _require_not_a_runs_own(file: Path) -> None:
    is_stored = file.name.lower() in ("metrics.csv", "results.csv", "curve.png")
    if is_stored and Folder(file.parent).config.exists():
        raise UsageError(f"{file} is part of a run, which is never overwritten.")


def _animate(seed: Seed) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        file = render(seed.run, Path(folder, "best.gif"), seed.member, steps=_ANIMATED_STEPS)
        return file.read_bytes()
