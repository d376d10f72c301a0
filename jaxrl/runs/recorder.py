"""Passing rows of metrics on to the file, TensorBoard and the user's callback."""

from collections.abc import Callable, Sequence

from jaxrl.engine import hosts
from jaxrl.runs import metrics
from jaxrl.runs.folder import Folder
from jaxrl.runs.metrics import Row
from jaxrl.runs.wave import Wave

Callback = Callable[[Row], object]


class Recorder:
    """Keeps only the rows that `waves` have come past. On all hosts but one it does nothing."""

    def __init__(
        self, folder: Folder, waves: Sequence[Wave], tensorboard: bool, callback: Callback | None
    ) -> None:
        self._file: metrics.MetricsFile | None = None
        self._listeners: list[Callback] = []
        if not hosts.is_primary():
            return
        reached = {member: wave.env_steps for wave in waves for member in wave.members}
        self._file = metrics.MetricsFile(
            folder.metrics, lambda row: row["env_steps"] <= reached.get(int(row["member"]), 0)
        )
        if tensorboard:
            from jaxrl.runs.tensorboard import TensorBoard

            self._listeners.append(
                TensorBoard(folder.tensorboard, metrics.read_rows(folder.metrics))
            )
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
