"""progress.json: how far a wave has come."""

import bisect
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import pydantic

from jaxrl import files
from jaxrl.config.population import Wave, compact


class Progress(pydantic.BaseModel):
    first: int
    size: int
    members: tuple[int, ...] = ()  # if they are not consecutive
    iteration: int = 0
    env_steps: int = 0
    updates: int = 0
    row_start: int = 0  # the iteration at which the next row of metrics began
    train_seconds: float = 0.0
    compile_seconds: float = 0.0
    earlier_seconds: float = 0.0  # for which its members trained in other waves
    members_per_device: int = 0
    places: int = 0  # for members on all its devices, spare ones included
    trained_on: str = ""  # whatever else decides rounding
    new_episodes_at: list[int] = []  # env_steps at which it resumed without its simulators' state
    diverged_at: dict[int, int] = {}  # env_steps, by member
    causes: dict[int, str] = {}  # for those that their environment stopped
    returns: list[float | None] | None = None  # of the last policy, once training has ended
    measures: dict[str, list[float | None]] = {}  # likewise

    @classmethod
    def of(cls, members: Wave, **values: Any) -> Self:
        listed = () if isinstance(compact(members), range) else tuple(members)
        return cls(first=members[0], size=len(members), members=listed, **values)

    @property
    def wave(self) -> Wave:
        return self.members or range(self.first, self.first + self.size)

    def row(self, member: int) -> int:
        """A member's place in the wave's arrays."""
        return bisect.bisect_left(self.wave, member)

    @property
    def all_diverged(self) -> bool:
        return len(self.diverged_at) == self.size

    def ended(self, total_steps: int) -> bool:
        return self.returns is not None and (self.env_steps >= total_steps or self.all_diverged)


def by_member(progress: Iterable[Progress]) -> dict[int, Progress]:
    """Halving moves a member from wave to wave, and the last one listed is where it is now."""
    return {member: each for each in progress for member in each.wave}


def write_progress(folder: Path, progress: Progress) -> None:
    files.write_text(folder / "progress.json", progress.model_dump_json(indent=2))


def read_progress(folder: Path) -> Progress:
    with files.reading(path := folder / "progress.json"):
        return Progress.model_validate_json(path.read_text("utf-8-sig"))
