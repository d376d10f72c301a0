"""Changing several files of a folder as one step.

The new files are written under another name, and one rename to `.committed` makes them all count.
They are then moved into place. Until that is done, readers find them through `current`; if it is
cut short, the next writer completes it.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from jaxrl.engine import hosts

_STAGED, _COMMITTED = ".staged", ".committed"


@contextlib.contextmanager
def changing(folder: Path) -> Iterator[Path]:
    """Gives a folder whose files replace `folder`'s, all or none. Every host must enter it."""
    staged = folder / _STAGED
    hosts.wait_for_all()  # none is still reading what will be replaced
    try:
        with hosts.together():
            yield staged
        commit(staged, folder)
    except BaseException:
        if hosts.is_primary():
            shutil.rmtree(staged, ignore_errors=True)
        raise


def commit(staged: Path, folder: Path) -> None:
    with hosts.together():
        if hosts.is_primary():
            staged.rename(folder / _COMMITTED)
            settle(folder)


def settle(folder: Path) -> None:
    """Complete a change that was committed, and drop one that was not. It needs the lock."""
    if (committed := folder / _COMMITTED).exists():
        _move_into(committed, folder)
        shutil.rmtree(committed)
    if (staged := folder / _STAGED).exists():
        shutil.rmtree(staged)


def current(folder: Path, *parts: str) -> Path:
    """Where a file of `folder` is to be read."""
    committed = folder.joinpath(_COMMITTED, *parts)
    return committed if committed.is_file() else folder.joinpath(*parts)


def glob(folder: Path, pattern: str) -> list[Path]:
    """The matches, relative to `folder`, wherever they now lie."""
    roots = (folder / _COMMITTED, folder)
    return sorted({path.relative_to(root) for root in roots for path in root.glob(pattern)})


def share(source: Path | str, target: Path | str) -> None:
    """Copy a file that is never changed in place, at no cost where the disk has hard links."""
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _move_into(source: Path, target: Path) -> None:
    for path in sorted(source.iterdir()):
        if path.is_dir() and (target / path.name).is_dir():
            _move_into(path, target / path.name)
        else:
            path.replace(target / path.name)
