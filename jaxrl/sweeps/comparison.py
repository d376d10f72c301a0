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
    def runs(self) -> dict[tuple[str, str], list[Run]]:
        """By algorithm and environment: the pair's run or sweep, then any runs of added seeds."""
        return {pair[:2]: runs_of(pair, self.path, self._code) for pair in self.pairs}

    @property
    def returns(self) -> dict[tuple[str, str], np.ndarray]:
        """By algorithm and environment: `Run.returns` of the seeds that are compared."""

        def compared(run: Run) -> np.ndarray:
            final = run.best if isinstance(run, Sweep) else run
            return final.returns if final else np.empty(0)

        return {key: np.concatenate([[], *map(compared, runs)]) for key, runs in self.runs.items()}

    @property
    def unfinished(self) -> list[Pair]:
        """The pairs that `resume` would train."""
        return [pair for pair in self.pairs if not is_finished(pair, self.runs[pair[:2]])]

    def __getitem__(self, names: tuple[str, str]) -> Run:
        wanted = Pair(*names, {})
        for pair in (pair for pair in self.pairs if pair.name == wanted.name):
            if runs := self.runs[pair[:2]]:
                return runs[0]
            raise UsageError(f"{pair} has not begun. Run: jaxrl resume {self.path}")
        raise unknown("pair", str(wanted), map(str, self.pairs))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._scratch:
            return _unpacked, (scratch.pack(self.path), self._code)
        return Comparison, (self.path.absolute(), self._code)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.pairs):,} pairs in {self.path}>"


def folder_of(pair: Pair, parent: Path, seeds_before: int = 0) -> Folder:
    """Seeds that are added to a finished pair make a run of their own, which reports pool."""
    return Folder(parent / (f"{pair.name}+{seeds_before}" if seeds_before else pair.name))


def pair_name(run: Run) -> str:
    """That of the pair which a run in a comparison's folder belongs to."""
    return run.path.resolve().name.partition("+")[0]


def runs_of(pair: Pair, parent: Path, code: Code) -> list[Run]:
    runs: list[Run] = []
    while (folder := folder_of(pair, parent, seeds_in(runs))).config.exists():
        runs.append(open_folder(folder.path, code))
    return runs


def seeds_in(runs: list[Run]) -> int:
    return sum(run.population.base.run.seeds for run in runs)


def is_finished(pair: Pair, runs: list[Run]) -> bool:
    has_ended = all(
        run.summary["finished"] and ("best" in run.summary or not isinstance(run, Sweep))
        for run in runs
    )
    return (
        bool(runs) and has_ended and not any(pair.settings.get(k, n) != n for k, n in sizes(runs))
    )


def sizes(runs: list[Run]) -> list[tuple[str, int]]:
    """The settings of a pair that can be raised later, as they stand in its folders."""
    search = runs[0].settings.values() if isinstance(runs[0], Sweep) else {}
    of_search = [(name, search[name]) for name in ("trials", "final_seeds") if search]
    return [("seeds", seeds_in(runs)), *of_search]


def _unpacked(contents: dict[str, bytes], code: Code) -> Comparison:
    folder = scratch.unpack(contents)
    return Comparison(folder.path, code)
