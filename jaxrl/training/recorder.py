"""Passing rows of metrics on to the file, TensorBoard and the user's callback."""

from collections.abc import Callable, Sequence

from jaxrl.engine import hosts
from jaxrl.storage import Folder, Progress, metrics
from jaxrl.storage.metrics import Row

Callback = Callable[[Row], object]


class Recorder:
    """Keeps only the rows that `progress` has come past. On all hosts but one it does nothing."""

    def __init__(
        self,
        folder: Folder,
        progress: Sequence[Progress],
        tensorboard: bool,
        callback: Callback | None,
    ) -> None:
        self._file: metrics.MetricsFile | None = None
        self._listeners: list[Callback] = []
        if not hosts.is_primary():
            return
        reached = {member: each.env_steps for each in progress for member in each.wave}
        self._file = metrics.MetricsFile(
            folder.metrics, lambda row: row["env_steps"] <= reached.get(int(row["member"]), 0)
        )
        if tensorboard:
            from jaxrl.storage.tensorboard import TensorBoard

            so_far = metrics.read_rows(folder.metrics)
            self._listeners.append(TensorBoard(folder.tensorboard, so_far))
        if callback:
            self._listeners.append(callback)

    def record(self, rows: Sequence[Row]) -> None:
        if self._file:
            self._file.append(rows)
        for listener in self._listeners:
            for row in rows:
                listener(dict(row))

    def sync(self) -> None:
        if self._file:
            self._file.sync()
