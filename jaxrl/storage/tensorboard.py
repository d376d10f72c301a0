"""The metrics as TensorBoard events, in a folder for each member."""

import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from jaxrl.storage.metrics import Row


class TensorBoard:
    """Starts again from `rows`, so that a resumed run shows no step twice."""

    def __init__(self, folder: Path, rows: Iterable[Row]) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        self._folder = folder
        self._file_name = f"events.out.tfevents.{time.time_ns()}"
        for row in rows:
            self(row)

    def __call__(self, row: Row) -> None:
        values = [
            Summary.Value(tag=name, simple_value=value)
            for name, value in row.items()
            if name not in ("member", "seed", "env_steps")
        ]
        event = Event(wall_time=time.time(), step=row["env_steps"], summary=Summary(value=values))
        folder = self._folder / f"member-{row['member']}"
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / self._file_name).open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
