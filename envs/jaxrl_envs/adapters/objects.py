"""Recognising another library's environment, without importing that library."""

import importlib
import inspect
import sys
import types
from collections.abc import Collection
from typing import Any

import jax

from jaxrl_envs.adapters.snapshots import Snapshot
from jaxrl_envs.errors import require_extra

# Each library's name here, with the module and the name of its base class.
BASES = {
    "gymnax": ("gymnax.environments.environment", "Environment"),
    "brax": ("brax.envs.base", "Env"),
    "pgx": ("pgx.core", "Env"),
    "jumanji": ("jumanji.env", "Environment"),
    "playground": ("mujoco_playground._src.mjx_env", "MjxEnv"),
}


def adapter(library: str) -> types.ModuleType:
    """It has `factory(name)` and `factory_of(snapshot)`, which give a class of `Env`."""
    require_extra(BASES[library][0].partition(".")[0], library)
    with jax.ensure_compile_time_eval():  # libraries make arrays as they are imported
        return importlib.import_module(f"jaxrl_envs.adapters.{library}")


def library_of(thing: Any) -> str | None:
    """Whose environment this object is, if anyone's."""
    if type(thing) is tuple and len(thing) == 2:  # as `gymnax.make` gives it, with its parameters
        return "gymnax" if library_of(thing[0]) == "gymnax" != library_of(thing[1]) else None
    if library := _library_of_class(type(thing)):
        return library
    # gymnax's wrappers, and the many copies of them, have no base class in common.
    inner = getattr(thing, "__dict__", {}).get("_env") if hasattr(type(thing), "__getattr__") else 0
    return "gymnax" if inner and library_of(inner) == "gymnax" else None


def as_factory(thing: Any) -> Any:
    """For a library's object, a class of `Env` that holds a copy of it. Anything else stays."""
    library = library_of(thing)
    return adapter(library).factory_of(Snapshot(thing)) if library else thing


def left_over(factory: Any, accepted: list[str] | None, given: Collection[str]) -> list[str]:
    """The parameters that are not a factory's own, and may be those of the object that it gives."""
    if isinstance(factory, type) and _library_of_class(factory):
        # A run that trained on an object names its class, and has none of its arguments.
        accepted = [] if "fingerprint" in given else list(inspect.signature(factory).parameters)
    return [name for name in given if accepted is not None and name not in accepted]


def _library_of_class(kind: type) -> str | None:
    for library, (module, base) in BASES.items():
        if issubclass(kind, getattr(sys.modules.get(module), base, ())):
            return library
    return None
