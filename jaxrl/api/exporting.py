"""Writing a policy for use elsewhere."""

import importlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxrl import files
from jaxrl.api.inspection import Source, open_run
from jaxrl_envs import UsageError
from jaxrl_envs.errors import require_extra, unknown

FORMATS = {"stablehlo": "stablehlo", "onnx": "onnx", "netjs": "js"}  # and the usual suffix of each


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
    """Write a member's greedy policy to the file `out`, as `stablehlo`, `onnx` or `netjs`."""
    file, format = files.local_path(out), format.lower()
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if format == "onnx":
        require_extra("onnx", "onnx")
    if file.is_dir() or file.suffix.lower() in (".toml", ".json", ".jsonl", ".csv", ".npz"):
        raise UsageError(
            f"{file} cannot be the exported file. Name one like policy.{FORMATS[format]}."
        )
    run, member = open_run(path, trust=trust).choose(member)
    policy = run.policy(member, snapshot)
    policy.require_finite()
    # A submission also says how far its cars see. The other formats need no environment.
    context = [run.population.config(member).env] if format == "netjs" else []
    module = "jaxrl.netjs.writing" if format == "netjs" else f"jaxrl.exports.{format}"
    content = importlib.import_module(module).serialise(policy, *context)
    with files.replacing(file) as output:
        output.write(content)
    return file
