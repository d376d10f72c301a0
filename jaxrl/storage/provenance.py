"""provenance.json: each command that trained a run, with the code and the versions that it had."""

import json
from typing import Any

import pydantic

from jaxrl import files
from jaxrl.storage import git
from jaxrl.storage.folder import Folder


class Record(pydantic.BaseModel):
    started: str
    command: list[str]
    resumed: bool = False  # whether it went on from what another command had saved
    repositories: list[git.Repository]
    versions: dict[str, str]  # of Python, and of every installed package
    hardware: dict[str, Any]
    eval_episodes: int  # a later command may change it, and the scores with it
    init_from: str | None = None  # a hash of the policies there


_Records = pydantic.TypeAdapter(list[Record])


def read(folder: Folder) -> list[Record]:
    if not folder.provenance.exists():
        return []
    with files.reading(folder.provenance):
        return _Records.validate_python(json.loads(folder.provenance.read_text("utf-8-sig")))


def write(folder: Folder, records: list[Record]) -> None:
    files.write_text(folder.provenance, files.json_text([each.model_dump() for each in records]))
