"""Reporting on runs and sweeps."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxrl.api.inspection import Source, open_run, render
from jaxrl.reports import page
from jaxrl.reports.contenders import Seed
from jaxrl.runs import files
from jaxrl_envs import UsageError

_ANIMATED_STEPS = 500


def report(*sources: Source, out: Path | str, trust: Iterable[Any] = ()) -> Path:
    """Write one HTML file, which works offline, on any number of runs and sweeps.

    Only the animation needs a user's own code, and it is left out unless that is in `trust`.
    """
    file = Path(out)
    if file.suffix.lower() not in (".html", ".htm") or file.is_dir():
        raise UsageError(f"{file} must be the name of an .html file.")
    if not sources:
        raise UsageError("A report needs at least one run or sweep.")
    runs = {
        run.path.resolve(): run for run in (open_run(source, trust=trust) for source in sources)
    }
    files.write_text(file, page.html(list(runs.values()), _animate))
    return file


def _animate(seed: Seed) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        file = render(seed.run, Path(folder, "best.gif"), seed.member, steps=_ANIMATED_STEPS)
        return file.read_bytes()
