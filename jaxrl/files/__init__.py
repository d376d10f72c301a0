"""Writing a file so that a crash or a full disk leaves either the old one or the new."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import pydantic

from jaxrl_envs import UsageError


def local_path(given: os.PathLike[str] | str) -> Path:
    """Refuses a URL, which `Path` would turn into a folder named after its scheme."""
    path = Path(given).expanduser()
    for place in (path, *path.parents):
        is_scheme = re.fullmatch(r"[A-Za-z][\w+.:-]+:", place.name)
        if is_scheme and (len(place.parts) == 1 or not place.is_dir()):
            raise UsageError(
                f"{given} is a URL, and jaxrl uses only local files. Give a local path: one where "
                "the storage is mounted, or one to copy from afterwards."
            )
    return path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    local_path(path).parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def json_text(value: Any) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever a reader raises on a missing or damaged file into one message."""
    try:
        yield
    except UsageError:
        raise
    except FileNotFoundError:
        raise UsageError(f"{path} is missing.") from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UsageError(
            f"{path} is damaged ({place}{': ' * bool(place)}{first['msg']})."
        ) from None
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise UsageError(f"{path} is damaged ({type(error).__name__}: {cause}).") from None
