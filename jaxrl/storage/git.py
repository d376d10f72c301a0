"""The commit and the uncommitted changes of a git repository.

A repository may be someone else's, and its configuration can name programs for git to run: a file
monitor, hooks, filters, diff drivers, and the transport for missing objects. All are turned off.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Collection
from pathlib import Path

import pydantic

MOST_BYTES = 2**20  # of a diff
_MOST_NAMES = 100
_SECONDS = 2  # for all that is asked of one repository
_PLAIN_DIFF = ("--patch", "--no-ext-diff", "--no-textconv", "--no-color")
_PREFIXES = ("--src-prefix=a/", "--dst-prefix=b/")


class Repository(pydantic.BaseModel):
    name: str  # of its folder
    used: list[str] = []  # the files in it that the run's code comes from
    commit: str | None = None
    changed: list[str] = []  # tracked files that differ from the commit
    diff: str | None = None  # a file in the run folder
    left_out: str | None = None  # why the record is not whole


class _Unreadable(Exception):
    pass


def root_of(path: Path) -> Path | None:
    return next((place for place in (path, *path.parents) if os.path.lexists(place / ".git")), None)


def describe(root: Path, used: Collection[Path]) -> tuple[Repository, bytes]:
    """The diff has only Python: any that is tracked, and the untracked files among `used`."""
    names = sorted(file.relative_to(root).as_posix() for file in used)
    found, diff = Repository(name=root.name, used=names), b""
    try:
        git = _Git(root)
        status = ("status", "--porcelain=v2", "--branch", "-uno", "--no-renames", "-z")
        changed = []
        for line in _split(git(*status, "--ignore-submodules=dirty")):
            if line.startswith("# branch.oid ") and not line.endswith("(initial)"):
                found.commit = line.split()[-1]
            elif line.startswith(("1 ", "u ")):
                changed.append(line.split(" ", 8 if line[0] == "1" else 10)[-1])
        found.changed = changed[:_MOST_NAMES]
        if found.commit and any(name.endswith(".py") for name in changed):
            options = (*_PLAIN_DIFF, *_PREFIXES, "--ignore-submodules")
            diff = git("diff-index", *options, found.commit, "--", "*.py")
        if literal := [f":(literal){name}" for name in names if name.endswith(".py")]:
            kinds = ["--others"] if found.commit else ["--others", "--cached"]
            for name in _split(git("ls-files", *kinds, "--exclude-standard", "-z", "--", *literal)):
                diff += git("diff", "--no-index", *_PLAIN_DIFF, *_PREFIXES, "--", os.devnull, name)
        if len(diff) > MOST_BYTES:
            raise _Unreadable(f"the changes take more than {MOST_BYTES:,} bytes")
    except _Unreadable as error:
        found.left_out, diff = str(error), b""
    return found, diff


class _Git:
    def __init__(self, root: Path) -> None:
        self._root, self._deadline = root, time.monotonic() + _SECONDS
        self._settings = ["core.fsmonitor=", f"core.hooksPath={os.devnull}"]
        for key in _split(self("config", "--name-only", "-z", "--get-regexp", r"^filter\.")):
            if "=" in key:  # which -c would take for the end of the key
                raise _Unreadable("it has a filter that cannot be turned off")
            self._settings.append(f"{key}=")

    def __call__(self, *arguments: str) -> bytes:
        """What a command prints. Status 1 says only that nothing matched, or that files differ."""
        variables = {name: x for name, x in os.environ.items() if not name.startswith("GIT_")}
        variables |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
        settings = [word for setting in self._settings for word in ("-c", setting)]
        with tempfile.TemporaryFile() as output:
            try:
                done = subprocess.run(
                    ["git", "-C", self._root, "--work-tree", self._root, *settings, *arguments],
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.DEVNULL,
                    timeout=self._deadline - time.monotonic(),
                )
            except OSError:
                raise _Unreadable("git is not installed") from None
            except subprocess.TimeoutExpired:
                raise _Unreadable(f"git took more than {_SECONDS} s") from None
            if done.returncode not in (0, 1):
                raise _Unreadable(f"git {arguments[0]} failed")
            output.seek(0)
            return output.read(MOST_BYTES + 1)


def _split(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]
