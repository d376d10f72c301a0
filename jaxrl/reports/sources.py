"""Finding the runs in the folders that a report is given, and what a comparison calls them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from jaxrl.config import Code
from jaxrl.storage import Folder, Run
from jaxrl.sweeps.comparison import Comparison
from jaxrl.sweeps.pairs import Pair, Reference
from jaxrl.sweeps.results import open_folder
from jaxrl_envs import UsageError

_DEEPEST = 4  # levels of folders beneath a parent


def runs_in(source: Run | Comparison | Path, code: Code) -> list[Run]:
    """A run or sweep, a comparison's pairs, or all of these that lie beneath a parent folder."""
    found = list(_beneath(source, code, _DEEPEST))
    if not found and Folder(path := Path(source)).comparison.exists():
        raise UsageError(f"No pair of {path} has begun. Run jaxrl resume first.")
    if not found and Path(source).is_dir():
        raise UsageError(f"{Path(source)} is not a run, and holds none.")
    return found or [open_folder(Path(source), code)]


def _beneath(source: Run | Comparison | Path, code: Code, depth: int) -> Iterator[Run]:
    if isinstance(source, Run):
        yield source
    elif isinstance(source, Comparison):
        yield from source.runs.values()
    elif (folder := Folder(source)).comparison.exists():
        yield from _beneath(Comparison(source, code), code, depth)
    elif folder.config.exists() and folder.summary.exists():
        yield open_folder(source, code)
    elif depth and source.is_dir():
        for inner in sorted(filter(Path.is_dir, source.glob("[!.]*"))):
            yield from _beneath(inner, code, depth - 1)


def parents_of(runs: Iterable[Run]) -> dict[Path, Comparison]:
    """The comparisons that these runs are part of."""
    paths = {run.path.resolve().parent: None for run in runs}
    return {path: Comparison(path) for path in paths if Folder(path).comparison.exists()}


def pairs_of(runs: Sequence[Run]) -> dict[Run, Pair]:
    """A run keeps its comparison's names, even if its folder is given alone."""
    named = {
        (path, pair.name): pair
        for path, parent in parents_of(runs).items()
        for pair in parent.pairs
    }
    keys = {run: (run.path.resolve().parent, run.path.resolve().name) for run in runs}
    return {run: named[key] for run, key in keys.items() if key in named}


def stored_reference(runs: Sequence[Run]) -> Reference:
    found: Reference = {}
    for parent in parents_of(runs).values():
        for name, ends in parent.reference.items():
            if found.setdefault(name, ends) != ends:
                raise UsageError(f"The comparisons differ in {name}'s reference. Give --reference.")
    return found
