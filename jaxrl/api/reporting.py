"""Reporting on runs, sweeps and benchmarks."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxrl import files
from jaxrl.api.inspection import Source, open_run, render
from jaxrl.reports import machines, page
from jaxrl.reports.comparisons import Seed
from jaxrl_envs import UsageError

_ANIMATED_STEPS = 500


def report(*sources: Source, out: Path | str, trust: Iterable[Any] = ()) -> Path:
    """Write one HTML file, which works offline, on runs and sweeps or on files of `jaxrl bench`.

    Only the animation needs a user's own code, and it is left out unless that is in `trust`. For
    benchmarks, an `out` that ends in .png or .svg gets the scaling curves alone.
    """
    if not sources:
        raise UsageError("A report needs at least one run, sweep or benchmark.")
    file, paths = files.local_path(out), [files.local_path(source) for source in sources]
    benchmarks = [path for path in paths if path.suffix.lower() == ".json" and not path.is_dir()]
    if 0 < len(benchmarks) < len(paths):
        raise UsageError("A report is on run folders or on files of jaxrl bench, not on both.")
    kind = file.suffix.lower()
    if kind not in (".html", ".htm", *((".png", ".svg") if benchmarks else ())) or file.is_dir():
        raise UsageError(f"{file} must be the name of an .html file.")
    if not benchmarks:
        runs = (open_run(source, trust=trust) for source in sources)
        distinct = {run.path.resolve(): run for run in runs}
        files.write_text(file, page.html(list(distinct.values()), _animate))
    elif kind in (".png", ".svg"):
        figure = machines.scaling(machines.read(benchmarks))
        if not figure.axes:
            raise UsageError("No row of these files is on a scaling curve. Ask for an .html file.")
        with files.replacing(file) as picture:
            figure.savefig(picture, format=kind[1:], dpi=110)
    else:
        files.write_text(file, machines.html(machines.read(benchmarks)))
    return file


def _animate(seed: Seed) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        file = render(seed.run, Path(folder, "best.gif"), seed.member, steps=_ANIMATED_STEPS)
        return file.read_bytes()
