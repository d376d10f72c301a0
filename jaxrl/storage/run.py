"""A stored run, for reading."""

import functools
import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrl.config import Code, Config, Population, encoders
from jaxrl.storage import code_versions, metrics, provenance, scratch, trained
from jaxrl.storage.folder import Folder
from jaxrl.storage.policy import Policy, read_policy
from jaxrl.storage.progress import Progress
from jaxrl_envs import UsageError

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure


class Run:
    """A stored run, as `train`, `resume` and `open_run` give it. Each part is read on first use."""

    def __init__(self, path: Path | str, code: Code) -> None:
        self.folder = Folder(path)
        self.folder.require_run()
        self._scratch = scratch.holding(self.path)
        code = trained.recall(self.folder, code)
        settings = self.folder.read_settings(self.folder.config)
        for name, copy in (("encoder", self.folder.encoder), ("games", self.folder.games)):
            if settings.get(name) and copy.exists():
                settings[name] = str(copy.absolute())
        trials, history = self.folder.read_trials(), self.folder.read_history()
        self.population = Population(Config(settings, code), trials, history)
        self._finished_at: int | None = None  # so that it stays as it is if the folder is extended
        if self.folder.summary.exists():
            self._require_whole(summary := self.folder.read_summary())
            if summary["finished"] and not self.folder.sweep.exists():
                self.summary, self._finished_at = summary, summary["env_steps"]

    def _require_whole(self, summary: dict[str, Any]) -> None:
        """The settings and the trials are lines of text, which still read when they are cut."""
        present = {name.lower() for name in self.config["env"]}
        for name in summary.get("environment_parameters", ()):
            if name.lower() not in present:
                raise UsageError(f"{self.folder.config} is damaged: it has lost env.{name}.")
        if len(summary["members"]) > len(self.population):
            raise UsageError(
                f"{self.path} is damaged: summary.json has {len(summary['members']):,} members, "
                f"but its settings and trials make {len(self.population):,}."
            )

    @property
    def path(self) -> Path:
        """The run folder."""
        return self.folder.path

    @property
    def config(self) -> dict[str, Any]:
        """Every setting of the run, from config.toml."""
        return self.population.base.document

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """The versions, hardware, times and each member's result, from summary.json."""
        return self.folder.read_summary()

    @functools.cached_property
    def metrics(self) -> dict[str, np.ndarray]:
        """An array for each column of metrics.csv, so `pandas.DataFrame(run.metrics)` works."""
        rows, last = metrics.read_rows(self.folder.metrics), self._finished_at or np.inf
        return metrics.as_columns([row for row in rows if row["env_steps"] <= last])

    def to_pandas(self) -> "pandas.DataFrame":
        """The metrics as a table. A sweep's has `trial`, and `search.NAME` for each setting."""
        return _notebook().table(self)

    def plot(self, metric: str | None = None) -> "Figure":
        """A Matplotlib figure of the return, or of a column of the metrics, against steps.

        A sweep's has a line for each of its best trials.
        """
        return _notebook().figure(self, metric)

    @property
    def provenance(self) -> list[dict[str, Any]]:
        """Each command that trained it, with its commits and versions, from provenance.json."""
        return [record.model_dump() for record in provenance.read(self.folder)]

    @property
    def code_versions(self) -> tuple[tuple[str, str], ...]:
        """The versions of the code that trained it. Only runs that share them are comparable."""
        return tuple(sorted(code_versions.recorded(self.summary, self.population).items()))

    @property
    def extension(self) -> "Run | None":
        """The run's unfinished extension, as far as it has come, or None if there is none."""
        folder = self.folder.extension
        return Run(folder.path, self.population.base.code) if folder.config.exists() else None

    @property
    def returns(self) -> np.ndarray:
        """Each member's `return_mean`; NaN if it diverged or has not finished."""
        return np.array([member["return_mean"] for member in self.summary["members"]], float)

    @functools.cached_property
    def policies(self) -> Sequence[Policy]:
        """Each member's last policy."""
        return [self.policy(member) for member in range(len(self.population))]

    def policy(self, member: int = 0, snapshot: int | None = None) -> Policy:
        """A member's last policy, or the one that was kept at `snapshot` steps."""
        progress = self.progress_of(member)
        if snapshot is not None:
            if snapshot not in (kept := self._snapshots(member)):
                listed = ", ".join(map(str, kept)) or "none; snapshot_every keeps some"
                raise UsageError(f"There is no snapshot at {snapshot} steps. There are: {listed}.")
            progress = kept[snapshot]
        config = self.population.config(member).at((snapshot or progress.env_steps) - 1)
        encoder = encoders.read(Path(config.run.encoder)) if config.run.encoder else None
        file = self.folder.policy(progress.wave, snapshot)
        policy = read_policy(file, config.unbound_agent, progress.row(member), encoder)
        if snapshot is None and policy.env_steps > (self._finished_at or np.inf):
            return self.policy(member, self._finished_at)
        return policy

    @functools.cached_property
    def best(self) -> "Run | None":
        """A sweep's winner, trained again on fresh seeds. None until then, or if there is none."""
        return self.finished_run(self.folder.winner)

    def choose(self, member: int | None) -> tuple["Run", int]:
        """The run and member meant. A sweep without a member named stands for its winner."""
        if member is not None or not self.folder.sweep.exists():
            return self, member or 0
        if not self.best:
            raise UsageError(
                f"The sweep in {self.path} has no single winner. Name a member."
                if self.folder.summary.exists() and "best" in self.summary
                else f"The sweep in {self.path} has no winner yet. Run: jaxrl resume {self.path}"
            )
        return self.best, int(np.isnan(self.best.returns).argmin())  # the first not to diverge

    def finished_run(self, folder: Folder) -> "Run | None":
        """A winner's run, once the sweep has finished. While it grows, that is a former one's."""
        if not folder.summary.exists() or not folder.read_summary()["finished"]:
            return None
        return Run(folder.path, self.population.base.code) if "best" in self.summary else None

    def snapshots(self, member: int = 0) -> list[int]:
        """The step counts at which a policy was kept."""
        self.progress_of(member)
        return list(self._snapshots(member))

    def _snapshots(self, member: int) -> dict[int, Progress]:
        own = (each for each in self._progress if member in each.wave)
        return {steps: each for each in own for steps in self.folder.snapshots(each.wave)}

    def progress_of(self, member: int) -> Progress:
        """How far the wave that holds this member has come."""
        if not 0 <= member < len(self.population):
            raise UsageError(
                f"{self.path} has members 0 to {len(self.population) - 1}, not {member}."
            )
        for progress in reversed(self._progress):
            if member in progress.wave:
                return progress
        if self.population.trial(member) in self.population.history.stopped:
            raise UsageError(f"Member {member} has no policy: it was added to a stopped trial.")
        raise UsageError(f"Member {member} has saved no policy yet. Run: jaxrl resume {self.path}")

    @functools.cached_property
    def _progress(self) -> list[Progress]:
        return self.folder.progress()

    def __reduce__(self) -> tuple[Any, ...]:
        """It crosses to another process as its path, or from a scratch folder as its files."""
        code = self.population.base.code
        if self._scratch:
            return _unpacked, (type(self), scratch.pack(self.path), code)
        return type(self), (self.path.absolute(), code)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<Run of {self.population.title} in {self.path}>"

    def _repr_html_(self) -> str:
        return _notebook().html(self)


def _notebook() -> Any:
    """The one import that points up, since a notebook asks the run itself for its picture."""
    return importlib.import_module("jaxrl.reports.notebook")


def _unpacked(kind: type[Run], contents: dict[str, bytes], code: Code) -> Run:
    folder = scratch.unpack(contents)
    return kind(folder.path, code)
