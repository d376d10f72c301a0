"""A folder for a run that the caller gave none."""

import contextlib
import shutil
import tempfile
import weakref
from collections.abc import Callable
from typing import TypeVar

from jaxrl.engine import hosts
from jaxrl.runs.folder import Folder
from jaxrl_envs import UsageError

Result = TypeVar("Result")


def in_scratch(work: Callable[[Folder], Result]) -> Result:
    """Do `work` in a folder that lasts as long as its result does."""
    if hosts.several():
        raise UsageError("Several hosts need an output folder that all of them share.")
    with contextlib.ExitStack() as cleanup:
        path = tempfile.mkdtemp(prefix="jaxrl-")
        cleanup.callback(shutil.rmtree, path, ignore_errors=True)
        result = work(Folder(path))
        weakref.finalize(result, cleanup.pop_all().close)
        return result
