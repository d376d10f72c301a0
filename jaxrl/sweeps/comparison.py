"""A stored comparison: a folder with an ordinary run or sweep for each pair."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl import files
from jaxrl.config import Code, toml
from jaxrl.storage import Folder, Run, scratch
from jaxrl.sweeps.pairs import Pair, Reference, pairs_of
from jaxrl.sweeps.results import Sweep, open_folder
from jaxrl_envs import UsageError
from jaxrl_envs.errors import unknown


class Comparison:
    """A stored comparison, as `sweep` gives it for lists. `Comparison(path)` opens one.

    `comparison[algorithm, environment]` is that pair's `Run` or `Sweep`.
    """

    pairs: list[Pair]  # every pair, one environment after another
    reference: Reference  # for each environment, the returns that are normalised to 0 and to 1

    def __init__(self, path: Path | str, code: Code | None = None) -> None:
        self._folder, self._code = Folder(path), code or Code()
        self._scratch = scratch.holding(self.path)
        document = toml.read_settings(file := self._folder.comparison)
        with files.reading(file):
            self.pairs, self.reference = pairs_of(document, {}, Code(), self.path)

    @property
    def path(self) -> Path:
        """The folder that holds the pairs' folders."""
        return self._folder.path

    @functools.cached_property
    def runs(self) -> dict[tuple[str, str], Run]:
        """By algorithm and environment, the `Run` or `Sweep` of each pair that has begun."""
        found = {pair[:2]: run_of(pair, self.path, self._code) for pair in self.pairs}
        return {names: run for names, run in found.items() if run}

    @property
    def returns(self) -> dict[tuple[str, str], np.ndarray]:
        """Likewise, `Run.returns` of the seeds that are compared: a sweep's are its winner's."""
        final = {key: run.best if isinstance(run, Sweep) else run for key, run in self.runs.items()}
        return {names: run.returns for names, run in final.items() if run}

    @property
    def unfinished(self) -> list[Pair]:
        """The pairs that `resume` would train."""
        return [pair for pair in self.pairs if not is_finished(pair, self.runs.get(pair[:2]))]

    def __getitem__(self, names: tuple[str, str]) -> Run:
        wanted = Pair(*names, {})
        for pair in (pair for pair in self.pairs if pair.name == wanted.name):
            if pair[:2] not in self.runs:
                raise UsageError(f"{pair} has not begun. Run: jaxrl resume {self.path}")
            return self.runs[pair[:2]]
        raise unknown("pair", str(wanted), map(str, self.pairs))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._scratch:
            return _unpacked, (scratch.pack(self.path), self._code)
        return Comparison, (self.path.absolute(), self._code)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.pairs):,} pairs in {self.path}>"


def run_of(pair: Pair, parent: Path, code: Code) -> Run | None:
    return (
        open_folder(parent / pair.name, code)
        if Folder(parent / pair.name).config.exists()
        else None
    )


def is_finished(pair: Pair, run: Run | None) -> bool:
    if not run or not run.summary["finished"] or must_grow(pair, run):
        return False
    return "best" in run.summary or not isinstance(run, Sweep)


def must_grow(pair: Pair, run: Run) -> bool:
    return any(pair.settings.get(name, 0) > size for name, size in sizes(run).items())


def sizes(run: Run) -> dict[str, int]:
    """The settings of a pair that can be raised later, as they stand in its folder."""
    search = run.settings.values() if isinstance(run, Sweep) else {}
    of_search = {name: search[name] for name in ("trials", "final_seeds") if search}
    return {"seeds": run.population.base.run.seeds} | of_search


def _unpacked(contents: dict[str, bytes], code: Code) -> Comparison:
    folder = scratch.unpack(contents)
    return Comparison(folder.path, code)
