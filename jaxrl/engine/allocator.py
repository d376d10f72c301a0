"""Compiling and saving free hundreds of megabytes, which glibc keeps unless told otherwise."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator


@contextlib.contextmanager
def giving_memory_back() -> Iterator[None]:
    """It leaves the allocator's settings alone: they are the caller's."""
    try:
        yield
    finally:
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)
