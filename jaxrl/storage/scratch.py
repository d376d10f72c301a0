"""A folder for a run that the caller gave none. It lasts as long as any run that reads it."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from jaxrl import files
from jaxrl.engine import hosts
from jaxrl.storage.folder import Folder
from jaxrl_envs import UsageError

Result = TypeVar("Result")


class Scratch:
    """Its folder is removed when the last reference to it goes."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="jaxrl-")).absolute()
        self.remove = weakref.finalize(self, _remove, self.path, os.getpid())
        _ALIVE[self.path] = self


_ALIVE: weakref.WeakValueDictionary[Path, Scratch] = weakref.WeakValueDictionary()


def holding(path: Path) -> Scratch | None:
    """The scratch folder that `path` lies in, if any."""
    return next(filter(None, map(_ALIVE.get, (path, *path.parents))), None)


def in_scratch(work: Callable[[Folder], Result]) -> Result:
    """Do `work` in a new scratch folder, which its result must hold on to."""
    if hosts.several():
        raise UsageError("Several hosts need an output folder that all of them share.")
    scratch = Scratch()
    try:
        return work(Folder(scratch.path))
    except BaseException:
        scratch.remove()
        raise


def pack(folder: Path) -> dict[str, bytes]:
    """Its files, for a process that this one's scratch folder may not outlast."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def unpack(contents: Mapping[str, bytes]) -> Scratch:
    scratch = Scratch()
    for name, content in contents.items():
        with files.replacing(scratch.path / name) as file:
            file.write(content)
    return scratch


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked process only borrows it
        shutil.rmtree(path, ignore_errors=True)
