"""Writing a policy for use elsewhere."""

import importlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxrl.api.inspection import Source, load
from jaxrl.runs import files
from jaxrl_envs import UsageError
from jaxrl_envs.errors import require_extra, unknown

FORMATS = ("stablehlo", "onnx")


def export(
    path: Source,
    /,
    out: Path | str,
    format: str,
    member: int | None = None,
    *,
    snapshot: int | None = None,
    trust: Iterable[Any] = (),
) -> Path:
    """Write a member's greedy policy, normalisation included, as `stablehlo` or `onnx`."""
    file, format = Path(out), format.lower()
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if format == "onnx":
        require_extra("onnx", "onnx")
    if file.is_dir() or file.suffix.lower() in (".toml", ".json", ".jsonl", ".csv", ".npz"):
        raise UsageError(f"{file} cannot be the exported file. Name one like policy.{format}.")
    policy = load(path, member, snapshot=snapshot, trust=trust)
    policy.require_finite()
    content = importlib.import_module(f"jaxrl.exports.{format}").serialise(policy)
    with files.replacing(file) as output:
        output.write(content)
    return file
