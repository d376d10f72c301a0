"""Keeping Orbax's threads off standard error. Whatever fails in them is also raised to us."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

_LOGGERS = logging.getLogger("absl"), logging.getLogger("asyncio")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """A failed save abandons its other writes, which go on complaining until the process ends.

    So after a failure, the filters stay.
    """
    usual_hook = sys.unraisablehook

    def hook(unraisable: Any) -> None:
        is_abandoned = str(unraisable.exc_value) == "Event loop is closed"
        frame = unraisable.exc_traceback
        if not is_abandoned and not (frame and "orbax" in frame.tb_frame.f_code.co_filename):
            usual_hook(unraisable)

    def is_not_of_orbax(record: logging.LogRecord) -> bool:
        return "orbax" not in record.getMessage() + record.pathname

    sys.unraisablehook = hook
    for logger in _LOGGERS:
        logger.addFilter(is_not_of_orbax)
    yield
    for logger in _LOGGERS:
        logger.removeFilter(is_not_of_orbax)
    sys.unraisablehook = usual_hook
