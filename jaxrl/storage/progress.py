"""progress.json: how far a wave has come."""

from pathlib import Path

import pydantic

from jaxrl import files
from jaxrl.config import Wave


class Progress(pydantic.BaseModel):
    first: int
    size: int
    iteration: int = 0
    env_steps: int = 0
    updates: int = 0
    row_start: int = 0  # the iteration at which the next row of metrics began
    train_seconds: float = 0.0
    compile_seconds: float = 0.0
    members_per_device: int = 0
    trained_on: str = ""  # whatever else decides rounding
    new_episodes_at: list[int] = []  # env_steps at which it resumed without its simulators' state
    diverged_at: dict[int, int] = {}  # env_steps, by member
    causes: dict[int, str] = {}  # for those that their environment stopped
    returns: list[float | None] | None = None  # of the last policy, once training has ended
    measures: dict[str, list[float | None]] = {}  # likewise

    @property
    def wave(self) -> Wave:
        return range(self.first, self.first + self.size)

    @property
    def all_diverged(self) -> bool:
        return len(self.diverged_at) == self.size

    def ended(self, total_steps: int) -> bool:
        return self.returns is not None and (self.env_steps >= total_steps or self.all_diverged)


def write_progress(folder: Path, progress: Progress) -> None:
    files.write_text(folder / "progress.json", progress.model_dump_json(indent=2))


def read_progress(folder: Path) -> Progress:
    with files.reading(path := folder / "progress.json"):
        return Progress.model_validate_json(path.read_text("utf-8-sig"))
