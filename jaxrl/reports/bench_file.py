"""The file that `jaxrl bench` writes, and how two of them compare."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import pydantic

from jaxrl import files
from jaxrl_envs import UsageError

MAX_BYTES = 2**22
REFERENCES = Path(__file__).with_name("references")

Positive = Annotated[float, pydantic.Field(gt=1e-30, lt=1e30)]
Share = Annotated[float, pydantic.Field(ge=0, lt=1e30)]
Interval = tuple[Positive, Positive]


def three_digits(number: float) -> str:
    return f"{float(f'{number:.3g}'):,.0f}" if number >= 99.95 else f"{number:#.3g}"


class Measured(NamedTuple):
    """A figure and its interval, which is NaN if it has none."""

    value: float
    low: float = math.nan
    high: float = math.nan

    def over(self, other: "Measured") -> "Measured":
        """The ratio, whose interval leaves out 1 only if these two do not overlap."""
        return Measured(self.value / other.value, self.low / other.high, self.high / other.low)

    def ends(self, spell: Callable[[float], str] = three_digits) -> str:
        return "" if math.isnan(self.low) else f"{spell(self.low)}–{spell(self.high)}"

    def text(self, unit: str = "") -> str:
        return three_digits(self.value) + unit + (self.ends() and f" ({self.ends()})")


class Limits(pydantic.BaseModel):
    """For each second, as measured."""

    float32_flops: Positive
    bfloat16_flops: Positive
    bytes: Positive


class Row(pydantic.BaseModel):
    """Only a row that is `ok` or `unsteady` has a time."""

    name: str
    status: Literal[
        "ok", "unsteady", "did not learn", "too slow here", "too large here", "not possible here"
    ] = "ok"
    solves: bool = False  # its seconds are the time to a solved task
    series: str = ""  # the scaling curve that it is a point of, at `size`
    size: int = 0
    work: str = ""
    sizes: dict[str, Any] = {}
    devices: int = 0
    steps: int = 0
    steps_per_second: Positive | None = None
    interval: Interval | None = None  # of the steps a second
    seconds: Positive | None = None  # the median
    all_seconds: list[float] = []
    spread: Share = 0  # from the fastest to the slowest, over the median
    compile_seconds: Share = 0
    peak_bytes: Annotated[int, pydantic.Field(ge=0, lt=2**63)] = 0
    matrix_share: Share = 0
    memory_share: Share = 0
    watts: Positive | None = None
    steps_per_joule: Positive | None = None
    return_mean: float | None = None
    return_needed: float | None = None
    passed: Share | None = None  # the share of the seeds that reach it

    @pydantic.model_validator(mode="after")
    def _is_consistent(self) -> Self:
        _require_inside(self.speed)
        return self

    @property
    def speed(self) -> Measured | None:
        return _measured(self.steps_per_second, self.interval)

    @property
    def time(self) -> Measured | None:
        if not (self.speed and self.seconds):
            return None
        return Measured(*[self.seconds * self.speed.value] * 3).over(self.speed)


class BenchFile(pydantic.BaseModel):
    suite: int
    quick: bool
    finished: bool = False
    date: str
    versions: dict[str, str]
    hardware: dict[str, str | int]
    flags: dict[str, str]
    limits: Limits
    power_source: str = ""
    score: Positive | None = None
    score_interval: Interval | None = None
    workloads: list[Row] = []

    @pydantic.model_validator(mode="after")
    def _is_consistent(self) -> Self:
        _require_inside(self.headline)
        return self

    @property
    def headline(self) -> Measured | None:
        return _measured(self.score, self.score_interval)

    @property
    def rows(self) -> dict[str, Row]:
        return {row.name: row for row in self.workloads}

    @property
    def solved(self) -> dict[str, Row]:
        """For each task, the row that solved it soonest."""
        tasks: dict[str, list[Row]] = {}
        for row in self.workloads:
            if row.solves and row.time:
                tasks.setdefault(str(row.sizes.get("environment")), []).append(row)
        return {task: min(rows, key=lambda row: row.seconds or 0) for task, rows in tasks.items()}

    @property
    def machine(self) -> str:
        return f"{self.hardware.get('devices')} × {self.hardware.get('device')}"


def _measured(value: float | None, interval: Interval | None) -> Measured | None:
    return None if value is None else Measured(value, *interval or ())


def _require_inside(figure: Measured | None) -> None:
    if figure and (figure.low > figure.value or figure.value > figure.high):
        raise ValueError(f"{figure.text()} lies outside its own interval")


def read(path: Path) -> BenchFile:
    with files.reading(path):
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(
                f"{path} is over {MAX_BYTES >> 20} MB, so jaxrl bench did not write it."
            )
        document = json.loads(path.read_bytes())
        if "suite" not in document:
            raise UsageError(
                f"{path} names no version of the suite, so it is not from this jaxrl bench. For a "
                "report on a run, give its folder."
            )
        return BenchFile.model_validate(document)


def references(suite: int) -> dict[str, BenchFile]:
    """Our own results with this version of the suite, which come with the package."""
    found = {f"reference {path.stem}": read(path) for path in sorted(REFERENCES.glob("*.json"))}
    return {name: each for name, each in found.items() if each.suite == suite}
