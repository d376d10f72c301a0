"""Finding an environment, or any other piece of a user's code, by name."""

import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxrl_envs.adapters import objects
from jaxrl_envs.env import Env
from jaxrl_envs.errors import UsageError, unknown
from jaxrl_envs.host import adoption
from jaxrl_envs.wrappers import time_limited

LibraryObject = Any  # an environment of one of the libraries in `objects.BASES`
EnvFactory = Callable[..., Env] | LibraryObject

# Each built-in environment's name, with the `module:factory` that makes it.
ENVIRONMENTS = {
    "cartpole": "jaxrl_envs.cartpole:CartPole",
    "cartpole_continuous": "jaxrl_envs.cartpole:ContinuousCartPole",
    "pendulum": "jaxrl_envs.pendulum:Pendulum",
    "gridworld": "jaxrl_envs.gridworld:GridWorld",
    "deeptraffic": "jaxrl_envs.deeptraffic:DeepTraffic",
    "lane": "jaxrl_envs.lane:Lane",
    "tic_tac_toe": "jaxrl_envs.games:TicTacToe",
    "connect_four": "jaxrl_envs.games:ConnectFour",
}
LIBRARIES = (*objects.BASES,)  # LIBRARY:ID names one of their environments


def make(name: str | EnvFactory, /, **parameters: Any) -> Env:
    """An environment under its time limit.

    Give a name, `module:factory`, a factory, or an object of another library's. Where a factory
    gives such an object, the parameters that the factory does not take are that object's.
    """
    factory = find("environment", name, ENVIRONMENTS) if isinstance(name, str) else name
    factory = objects.as_factory(factory)
    accepted = parameter_names(factory)
    left = {k: parameters.pop(k) for k in objects.left_over(factory, accepted, parameters)}
    mistakes = [unknown("environment parameter", key, accepted or ()) for key in left]
    is_ours = isinstance(factory, type) and issubclass(factory, Env)
    if mistakes and is_ours:
        raise mistakes[0]
    try:
        if not is_ours:  # which checks itself, and shows its parent's signature until first used
            inspect.signature(factory).bind(**adoption.for_one(factory) | parameters)
    except TypeError as error:
        mistakes.append(UsageError(f"{name_of(factory)} cannot be called: {error}."))
        raise mistakes[0] from None
    require_complete(factory)
    env = factory(**adoption.for_one(factory) | parameters)
    if adoption.is_gymnasiums(env):
        return time_limited(adoption.adopt(env, factory, parameters, left))
    if objects.library_of(env):
        adapter = objects.as_factory(env)
        spelling = {key.lower(): key for key in adapter.names()}
        return make(adapter, **{spelling.get(key.lower(), key): x for key, x in left.items()})
    if mistakes:
        raise mistakes[0]
    if not isinstance(env, Env):
        raise UsageError(f"{name_of(factory)} gave a {type(env).__name__}, not a jaxrl_envs.Env.")
    return time_limited(env)


def require_complete(factory: Callable[..., Any]) -> None:
    if missing := getattr(factory, "__abstractmethods__", None):
        raise UsageError(f"{name_of(factory)} does not define {', '.join(sorted(missing))}.")


def parameter_names(factory: EnvFactory) -> list[str] | None:
    """The keywords that a factory takes, or None if it takes any."""
    if isinstance(factory, type) and issubclass(factory, Env):
        return factory.names()
    parameters = inspect.signature(factory).parameters
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters.values()) else list(parameters)


def find(kind: str, name: str, built_in: Mapping[str, str]) -> Callable[..., Any]:
    """The factory behind a built-in name or `module:factory`, which this imports."""
    module_name, colon, attribute = built_in.get(name.lower(), name).partition(":")
    if not colon:
        raise unknown(kind, name, built_in)
    if built_in is ENVIRONMENTS and module_name.lower() in adoption.FAMILIES:
        return adoption.factory(module_name.lower(), attribute)
    if built_in is ENVIRONMENTS and (library := module_name.lower()) in LIBRARIES:
        return objects.adapter(library).factory(attribute)
    if not all(part.isidentifier() for part in f"{module_name}.{attribute}".split(".")):
        raise UsageError(f"The {kind} {name!r} is not of the form module:factory.")
    look_in_current_folder(module_name.partition(".")[0])
    try:
        factory = functools.reduce(
            getattr, attribute.split("."), importlib.import_module(module_name)
        )
    except (ImportError, AttributeError) as error:
        raise UsageError(f"Cannot import the {kind} {name!r}: {error}.") from None
    if not callable(factory := objects.as_factory(factory)):
        raise UsageError(f"The {kind} {name!r} is neither a class nor a function.")
    return factory


def look_in_current_folder(module: str) -> None:
    """Only if the module is there, as JAX runs any plugin that it finds on the path."""
    is_here = Path(f"{module}.py").is_file() or Path(module).is_dir()
    if is_here and module not in sys.modules and importlib.util.find_spec(module) is None:
        sys.path.append(str(Path.cwd()))


def name_of(factory: Callable[..., Any], built_in: Mapping[str, str] | None = None) -> str:
    """The name under which `find` gives this factory."""
    for name in built_in or {}:
        if find("built-in", name, built_in or {}) is factory:
            return name
    named = factory if hasattr(factory, "__qualname__") else type(factory)
    return named.__name__ if ":" in named.__name__ else f"{named.__module__}:{named.__qualname__}"


def is_users_code(kind: str, name: str) -> bool:
    """Whether finding this name would import a module that is not ours."""
    module_name, colon, rest = name.partition(":")
    if kind == "environment" and module_name.lower() in adoption.FAMILIES:
        return adoption.imports_code(rest)
    return bool(colon) and not (kind == "environment" and module_name.lower() in LIBRARIES)
