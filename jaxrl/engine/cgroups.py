"""The limits that a container or a batch system sets, through version 1 or 2 of Linux's cgroups."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cpu_quota() -> float:
    """In cores; infinite if there is none."""
    found = _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min((quota / period for quota, period in found), default=math.inf)


def memory_limit() -> float:
    """In bytes; infinite if there is none."""
    found = _limits("memory", "memory.max", "memory.limit_in_bytes")
    return min((limit for (limit,) in found), default=math.inf)


def _limits(controller: str, version_2: str, *version_1: str) -> Iterator[list[int]]:
    """The numbers in those files, for each group that sets a limit. None is spelled max, or -1."""
    for mount, name, files in (
        (_MOUNT, "", [version_2]),
        (_MOUNT / controller, controller, version_1),
    ):
        own = _own_group(name)
        # A container may see its own group as the root, and a group is bound by those above it.
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):
                text = " ".join((mount / group / file).read_text() for file in files)
                if min(numbers := [int(word) for word in text.split()]) > 0:
                    yield numbers


def _own_group(controller: str) -> Path:
    with contextlib.suppress(OSError, ValueError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                return Path(path.lstrip("/"))
    return Path()
