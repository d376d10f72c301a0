"""The user's own record of what they trained, which spares them `--trust` for their own runs.

Nothing that a folder holds can vouch for it, since all of that can be copied. So an entry is named
after the very files of settings that were trained from: their text, and also their inodes and times
of change, which moving the folder keeps and no copy or archive can set.
"""

import contextlib
import dataclasses
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import platformdirs
import pydantic

from jaxrl import files
from jaxrl.config import Code
from jaxrl.config.code import module_of
from jaxrl.engine import hosts
from jaxrl.storage import sources
from jaxrl.storage.folder import Folder


class _Module(pydantic.BaseModel):
    file: Path
    from_folder: Path  # the same file, for a project that is moved together with its runs
    stamp: str


_Entry = pydantic.TypeAdapter(dict[str, _Module])


@dataclasses.dataclass(frozen=True)
class _Recalled:
    """The names that a folder was trained with, as long as they still mean the same files."""

    path: Path
    modules: dict[str, _Module]

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self.modules)

    def __contains__(self, name: str) -> bool:
        if name not in self.modules:
            return False
        known, module = self.modules[name], module_of(name)
        beside = (self.path / known.from_folder).resolve()
        file = beside if _stamp([beside]) == known.stamp else known.file
        top = module.partition(".")[0]
        if file.is_file() and top not in sys.modules and importlib.util.find_spec(top) is None:
            depth = module.count(".") + (file.name == "__init__.py")
            sys.path.append(str(file.parents[depth]))
        return sources.file_of(module) == file


def remember(folder: Folder, code: Code) -> None:
    """Call it whenever this user has written the folder's settings, or trains from them."""
    modules = {
        name: _Module(
            file=file,
            from_folder=Path(os.path.relpath(file, folder.path.resolve())),
            stamp=_stamp([file]),
        )
        for name in code.importable()
        if (file := sources.file_of(module_of(name)))
    }
    if modules and hosts.is_primary():
        with contextlib.suppress(OSError):  # a read-only home only costs typing
            (entry := _entry(folder)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.write_text(entry, _Entry.dump_json(modules, indent=2).decode())


def recall(folder: Folder, code: Code) -> Code:
    """What the caller has given, and what this folder was trained with, but no other folder."""
    path, own = folder.path.resolve(), code.recalled
    if isinstance(own, _Recalled) and path in (own.path, Folder(own.path).extension.path):
        return code  # whoever holds it may have rewritten the settings since
    try:
        modules = _Entry.validate_json(_entry(folder).read_bytes())
    except (OSError, ValueError):
        modules = {}
    return code.recalling(_Recalled(path, modules))


def _entry(folder: Folder) -> Path:
    settings = (
        folder.config,
        folder.sweep,
        folder.trials,
        folder.extension.config,
        folder.comparison,
    )
    inode = folder.path.stat().st_ino  # or another folder could link to these files
    return platformdirs.user_state_path("jaxrl") / "trained" / f"{inode}-{_stamp(settings)}.json"


def _stamp(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in filter(Path.is_file, paths):
        status = path.stat()
        digest.update(repr((status.st_ino, status.st_ctime_ns, status.st_size)).encode())
        digest.update(path.read_bytes())
    return digest.hexdigest()
