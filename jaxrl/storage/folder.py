"""Where everything lies in a run folder, and who may write to it."""

import contextlib
import hashlib
import itertools
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import filelock
import pydantic

from jaxrl import files
from jaxrl.config import Population, Wave, encoders, toml
from jaxrl.config.config import GAMES_FILE
from jaxrl.config.population import History
from jaxrl.files import transactions
from jaxrl.storage import checkpoints, migration
from jaxrl.storage.progress import Progress, read_progress
from jaxrl_envs import UsageError

FORMAT = 3


class _Member(pydantic.BaseModel):
    seed: int
    status: Literal["finished", "diverged", "stopped", "unfinished"]
    return_mean: float | None
    measures: dict[str, float | None] = {}


class _Summary(pydantic.BaseModel):
    """The parts of summary.json that are read again."""

    finished: bool
    environment_version: int
    environment_parameters: list[str] = []
    code_versions: dict[str, str] = {}
    versions: dict[str, str]
    hardware: dict[str, Any]
    env_steps: int
    updates: int
    compile_seconds: float
    train_seconds: float
    members: list[_Member]
    earlier: list[dict[str, Any]] = []


def _file(name: str) -> Any:
    """A file of the folder, wherever its current version lies."""
    return property(lambda folder: transactions.current(folder.path, name))


class Folder:
    config: Path = _file("config.toml")
    summary: Path = _file("summary.json")
    metrics: Path = _file("metrics.csv")
    curve: Path = _file("curve.png")
    encoder: Path = _file(encoders.FILE_NAME)
    games: Path = _file(GAMES_FILE)
    sweep: Path = _file("sweep.toml")
    trials: Path = _file("trials.jsonl")
    history: Path = _file("history.json")
    provenance: Path = _file("provenance.json")
    comparison: Path = _file("comparison.toml")  # of a folder that holds a run for each pair

    def __init__(self, path: Path | str) -> None:
        self.path = files.local_path(path)
        self.tensorboard = self.path / "tensorboard"

    @property
    def extension(self) -> "Folder":
        """Where a run that has results trains on, until it has new ones."""
        folder = Folder(self.path / "extension")
        folder.tensorboard = self.tensorboard
        return folder

    @property
    def winner(self) -> "Folder":
        """In a sweep, the best trial's run on fresh seeds."""
        return Folder(self.path / "best")

    def checkpoints(self, wave: Wave) -> Path:
        return self.path / "checkpoints" / _name(wave)

    def policies(self, wave: Wave) -> Path:
        return self.path / "policies" / _name(wave)

    def policy(self, wave: Wave, snapshot: int | None = None) -> Path:
        name = f"{'latest' if snapshot is None else snapshot}.npz"
        return transactions.current(self.path, "policies", _name(wave), name)

    def snapshots(self, wave: Wave) -> list[int]:
        kept = transactions.glob(self.path, f"policies/{_name(wave)}/*.npz")
        return sorted(int(file.stem) for file in kept if file.stem.isdecimal())

    def progress(self) -> list[Progress]:
        """Of each wave that has saved anything, the furthest last."""
        places = [*filter(None, map(checkpoints.latest, self.path.glob("checkpoints/[0-9]*")))]
        for record in transactions.glob(self.path, "policies/[0-9]*/progress.json"):
            places.append(transactions.current(self.path, *record.parts).parent)
        records = sorted(map(read_progress, places), key=lambda x: x.iteration)
        latest = {each.wave: each for each in records}.values()
        return sorted(latest, key=lambda x: (x.iteration, x.first))

    def settle(self) -> None:
        """Complete the last change, and remove the checkpoints that it has outdated."""
        transactions.settle(self.path)
        for each in self.progress():
            checkpoints.prune(self.checkpoints(each.wave), each.env_steps)

    def forget_all_but(self, progress: list[Progress]) -> None:
        """Remove what will be trained again, perhaps in other waves or to another schedule."""
        for each in progress:
            if not each.iteration:
                (self.policies(each.wave) / "progress.json").unlink(missing_ok=True)
            for steps in self.snapshots(each.wave):
                if steps > each.env_steps:
                    self.policy(each.wave, steps).unlink()
        names = {_name(each.wave) for each in progress}
        for part in ("policies", "checkpoints"):
            for path in self.path.glob(f"{part}/*"):
                if re.fullmatch(r"\d+-\d+(-\w{8})?", path.name) and path.name not in names:
                    shutil.rmtree(path)

    def read_summary(self) -> dict[str, Any]:
        with files.reading(self.summary):
            summary: dict[str, Any] = json.loads(self.summary.read_text("utf-8-sig"))
            if summary["format"] > FORMAT:
                raise UsageError(
                    f"{self.path} is in format {summary['format']}, from a newer jaxrl; this one "
                    f"reads up to {FORMAT}."
                )
            _Summary.model_validate(summary, strict=True)
        return summary

    def read_settings(self, file: Path, *also_needed: str) -> toml.Document:
        """Of config.toml or sweep.toml. A cut file would pass, with defaults for what is lost."""
        document = toml.read_settings(file)
        for key in ("algorithm", "environment", "env", *also_needed):
            if key not in document:
                raise UsageError(f"{file} is damaged: it has no {key}.")
        policies = itertools.islice(self.path.glob("policies/*/latest.npz"), 1)
        return document | migration.settings(document, self.read_trials, policies)

    def read_trials(self) -> list[dict[str, Any]]:
        """The settings that each trial changes. A plain run is one trial, which changes none."""
        if not self.sweep.exists():
            return [{}]
        with files.reading(self.trials):
            lines = self.trials.read_text("utf-8-sig").splitlines()
            return [dict(json.loads(line)) for line in lines if line.strip()]

    def read_history(self) -> History:
        if not self.history.exists():
            return History()
        with files.reading(self.history):
            return History.model_validate_json(self.history.read_text("utf-8-sig"))

    def write_trials(self, population: Population) -> None:
        """As part of a transaction, since the history numbers the trials' members."""
        lines = (json.dumps(trial) + "\n" for trial in population.trials)
        files.write_text(self.trials, "".join(lines))
        if population.history != History():
            files.write_text(self.history, population.history.model_dump_json() + "\n")

    def require_run(self) -> None:
        if not self.config.is_file():
            reason = "has no config.toml" if self.path.is_dir() else "is not a folder"
            if self.comparison.exists():
                reason = "is a comparison. Name the folder of one of its pairs"
            raise UsageError(f"{self.path} is not a run: it {reason}.")
        if self.summary.exists():
            self.read_summary()

    def require_unused(self) -> None:
        if self.config.exists():
            raise UsageError(
                f"{self.path} already holds a run, which is never overwritten. Choose another "
                f"folder, or continue it with: jaxrl resume {self.path}"
            )
        if self.path.exists() and not (self.path.is_dir() and not any(self.path.glob("[!.]*"))):
            raise UsageError(f"{self.path} exists and is not an empty folder. Choose another.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system lets go of the lock when its process ends, however that happens."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UsageError(f"Another process is writing to {self.path}.") from None
        except OSError as error:
            raise UsageError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            self.settle()
            yield
        finally:
            lock.release()


def _name(wave: Wave) -> str:
    span = f"{wave[0]}-{wave[-1]}"
    if len(wave) > wave[-1] - wave[0]:
        return span
    return f"{span}-{hashlib.sha256(json.dumps(wave).encode()).hexdigest()[:8]}"


def as_file_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)


@contextlib.contextmanager
def fresh_path(name: str) -> Iterator[Path]:
    """runs/NAME-N, for the lowest N not taken. It is made at once, so no other process picks it."""
    Path("runs").mkdir(exist_ok=True)
    for number in itertools.count(1):
        path = Path("runs", f"{as_file_name(name)}-{number}")
        with contextlib.suppress(FileExistsError):
            path.mkdir(parents=True)
            break
    try:
        yield path
    finally:
        with contextlib.suppress(OSError):  # each goes only if nothing was written to it
            path.rmdir()
            path.parent.rmdir()
