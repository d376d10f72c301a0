"""Compiling and saving free hundreds of megabytes, which glibc keeps unless told otherwise."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's numbers for them
_MEBIBYTE = 2**20


@contextlib.contextmanager
def giving_memory_back() -> Iterator[None]:
    """Afterwards the thresholds stand where glibc's own adjustment of them ends."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_TRIM_THRESHOLD, _MEBIBYTE)
    try:
        yield
    finally:
        libc.malloc_trim(0)
        libc.mallopt(_TRIM_THRESHOLD, 64 * _MEBIBYTE)
        libc.mallopt(_MMAP_THRESHOLD, 32 * _MEBIBYTE)
