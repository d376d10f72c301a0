"""Passing rows of metrics on to the file, TensorBoard and the user's callback."""

from collections.abc import Callable, Sequence

from jaxrl.config import Population
from jaxrl.engine import hosts
from jaxrl.storage import Folder, Progress, metrics
from jaxrl.storage.metrics import Row
from jaxrl.storage.progress import by_member

Callback = Callable[[Row], object]


class StopTraining(Exception):
    """Raise it in a callback to save the run as of that row, and stop. It can be resumed."""


class Recorder:
    """Keeps only the rows that `progress` has come past. On all hosts but one it does nothing."""

    def __init__(
        self,
        folder: Folder,
        population: Population,
        progress: Sequence[Progress],
        callback: Callback | None,
    ) -> None:
        self._file: metrics.MetricsFile | None = None
        self._tensorboard: Callback | None = None
        self._callback = callback if hosts.is_primary() else None
        self._trial_of = population.trial if folder.sweep.exists() else None
        self.asked_to_stop = False
        if not hosts.is_primary():
            return
        reached = {member: each.env_steps for member, each in by_member(progress).items()}
        self._file = metrics.MetricsFile(
            folder.metrics, lambda row: row["env_steps"] <= reached.get(int(row["member"]), 0)
        )
        if population.base.run.tensorboard:
            from jaxrl.storage.tensorboard import TensorBoard

            self._tensorboard = TensorBoard(folder.tensorboard, metrics.read_rows(folder.metrics))

    @property
    def has_callback(self) -> bool:
        return self._callback is not None

    def record(self, rows: Sequence[Row]) -> None:
        if self._file:
            self._file.append(rows)
        for row in rows:
            if self._tensorboard:
                self._tensorboard(row)
            if self._callback is not None:
                trial = {"trial": self._trial_of(int(row["member"]))} if self._trial_of else {}
                try:
                    self._callback(row | trial)
                except StopTraining:
                    self.asked_to_stop = True

    def sync(self) -> None:
        if self._file:
            self._file.sync()
