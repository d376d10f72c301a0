"""The file that `jaxrl bench` writes."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from jaxrl import files
from jaxrl_envs import UsageError

MAX_BYTES = 2**22

Positive = Annotated[float, pydantic.Field(gt=0, lt=1e30)]
Share = Annotated[float, pydantic.Field(ge=0, lt=1e30)]


class Limits(pydantic.BaseModel):
    """For each second, as measured."""

    float32_flops: Positive
    bfloat16_flops: Positive
    bytes: Positive


class Row(pydantic.BaseModel):
    """Only a row that is `ok` has a time."""

    name: str
    status: Literal[
        "ok", "did not learn", "too slow here", "too large here", "not possible here"
    ] = "ok"
    series: str = ""  # the scaling curve that it is a point of, at `size`
    size: int = 0
    work: str = ""
    sizes: dict[str, Any] = {}
    devices: int = 0
    steps: int = 0
    steps_per_second: Positive | None = None
    seconds: Positive | None = None  # the median
    all_seconds: list[float] = []
    spread: Share = 0  # from the fastest to the slowest, over the median
    compile_seconds: Share = 0
    peak_bytes: Annotated[int, pydantic.Field(ge=0, lt=2**63)] = 0
    matrix_share: Share = 0
    memory_share: Share = 0
    return_mean: float | None = None
    return_needed: float | None = None
    passed: Share | None = None  # the share of the seeds that reach it


class BenchFile(pydantic.BaseModel):
    suite: int
    quick: bool
    finished: bool = False
    date: str
    versions: dict[str, str]
    hardware: dict[str, str | int]
    flags: dict[str, str]
    limits: Limits
    workloads: list[Row] = []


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
