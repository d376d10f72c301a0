"""Telling the host's environments by name or by type, without importing their libraries."""

import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

from jaxrl_envs.env import Env
from jaxrl_envs.errors import require_extra

FAMILIES = {"gymnasium": "gymnasium", "atari": "ale_py"}  # FAMILY:ID, and the module that it needs


def factory(family: str, name: str) -> Callable[..., Any]:
    require_extra(FAMILIES[family], family)
    return importlib.import_module(f"jaxrl_envs.host.{family}").factory(name)


def imports_code(name: str) -> bool:
    """`MODULE:ID` does. So do the bridges to the old Gym, whose parameter is such a name."""
    return ":" in name or name.lower().startswith("gymv2")


def is_gymnasiums(thing: Any) -> bool:
    library = sys.modules.get("gymnasium")
    return library is not None and isinstance(thing, library.Env | library.vector.VectorEnv)


def for_one(factory: Callable[..., Any]) -> dict[str, int]:
    """The factory of a vector environment may have to be told how many copies to make."""
    size = inspect.signature(factory).parameters.get("num_envs")
    return {"num_envs": 1} if size and size.default is size.empty else {}


def adopt(*arguments: Any) -> Env:
    return importlib.import_module("jaxrl_envs.host.gymnasium").adopt(*arguments)
