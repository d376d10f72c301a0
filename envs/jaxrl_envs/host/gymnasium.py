"""gymnasium:ID, and any factory of a `gymnasium.Env` or of a vector environment."""

import contextlib
import copy
import dataclasses
import functools
import importlib
import inspect
import multiprocessing.resource_tracker
import signal
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import gymnasium
import numpy as np
import pydantic
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from jaxrl_envs import numbering, registry
from jaxrl_envs.env import time_limit
from jaxrl_envs.errors import UsageError, unknown
from jaxrl_envs.host import conversions, sessions, vector
from jaxrl_envs.host.env import HostEnv, named
from jaxrl_envs.host.simulator import Copies, Interface
from jaxrl_envs.host.vector import MASK, SUCCESS, Vector, VectorCopies
from jaxrl_envs.settings import fixed

_NO_LIMIT = 10_000  # steps, so that a policy that is stuck cannot hold up an evaluation for ever
_TRIAL_STEPS = 1000
_OURS = ("max_steps", "parallel")  # the parameters that need not be the factory's
_KEYWORDS = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to make one more of a user's environment."""

    factory: Callable[..., Any]
    options: Mapping[str, Any] = dataclasses.field(compare=False)
    spelling: str  # of the options, which need not be hashable
    is_shared: bool = False  # the factory gives one object every time, which must be copied

    def __call__(self, **if_taken: Any) -> Any:
        taken = inspect.signature(self.factory).parameters
        options = {name: value for name, value in if_taken.items() if name in taken}
        made = self.factory(**options | dict(self.options))
        return copy.deepcopy(made) if self.is_shared else made


class Gymnasium(HostEnv):
    """The class is named for the environment."""

    family: ClassVar[str] = "gymnasium"

    max_steps: int = time_limit(_NO_LIMIT)
    parallel: bool = fixed(False, "In training, each copy runs in a process of its own.")
    recipe: Recipe = pydantic.Field(exclude=True)

    @property
    def interface(self) -> Interface:
        return _tried(self.recipe).interface

    def open(self, most: int) -> Copies:
        """Episodes differ in length, so each of an evaluation's has a simulator that can stop."""
        trains, is_drawn = self.purpose == "training", self.purpose == "drawing"
        is_vector, size = _tried(self.recipe).is_vector, most if trains else 1
        opened = _open(self.recipe, is_vector, size, self.parallel and trains, is_drawn)
        return VectorCopies(opened, self.interface, most)

    def origin(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        usual = {"max_steps": _tried(self.recipe).max_steps, "parallel": False}
        changed = {key: x for key, x in super().values().items() if x != usual[key]}
        return self.recipe.factory, {**self.recipe.options, **changed}

    def values(self) -> dict[str, Any]:
        """Those of the factory too."""
        return {**self.recipe.options, **super().values()}


class Registered:
    """The factory of an environment that Gymnasium knows by an ID. It takes that one's keywords."""

    def __init__(self, name: str, spec: EnvSpec) -> None:
        self.__name__ = self.__qualname__ = name
        self._spec, entry = spec, spec.entry_point
        # This is also the code that a run keeps a hash of.
        self.__wrapped__: Any = load_env_creator(entry) if isinstance(entry, str) else entry

    @property
    def __signature__(self) -> inspect.Signature:
        theirs = inspect.signature(self.__wrapped__).parameters.values()
        names = dict.fromkeys([*_OURS, *(p.name for p in theirs if p.kind in _KEYWORDS)])
        keywords = [inspect.Parameter(name, _KEYWORDS[1], default=None) for name in names]
        return inspect.Signature([*keywords, *(p for p in theirs if p.kind is p.VAR_KEYWORD)])

    def __call__(self, **options: Any) -> gymnasium.Env[Any, Any]:
        if options.get("render_mode", "rgb_array") != "rgb_array":
            raise UsageError("env.render_mode cannot be set. To see a policy, use jaxrl render.")
        if (limit := options.get("max_steps")) is not None:
            Gymnasium.checked("max_steps", limit)
        options.pop("parallel", None)
        if "max_steps" not in inspect.signature(self.__wrapped__).parameters:
            options.pop("max_steps", None)
        try:
            return gymnasium.make(self._spec, limit, disable_env_checker=True, **options)
        except Exception as error:
            given = f" with {options}" if options else ""
            cause = str(error).partition(" was raised from the environment creator")[0]
            raise UsageError(f"{self.__name__} cannot be made{given}: {cause}") from error


@functools.cache
def factory(name: str) -> Registered:
    """`MODULE:ID` first imports the module that registers the ID."""
    module, colon, wanted = name.rpartition(":")
    if colon:
        _import(module)
    elif wanted.lower().startswith("ale/"):  # even if some import has registered it
        raise UsageError(f"For {wanted}, use atari:{wanted[4:].partition('-')[0]}.")
    known = {each.lower(): spec for each, spec in gymnasium.registry.items()}
    if wanted.lower() not in known:
        raise unknown("Gymnasium environment", wanted, gymnasium.registry)
    spec = known[wanted.lower()]
    try:
        return Registered(f"gymnasium:{module}{colon}{spec.id}", spec)
    except (ImportError, gymnasium.error.Error) as error:
        raise UsageError(f"gymnasium:{name} cannot be made: {error}") from None


def adopt(
    made: Any, factory: Callable[..., Any], options: Mapping[str, Any], ours: Mapping[str, Any]
) -> Gymnasium:
    """Our environment for the `factory` that has `made` one of Gymnasium's from `options`."""
    name = registry.name_of(factory)
    if name.startswith("functools:"):  # an object, or a partial function, has no name of its own
        name = type(made.unwrapped).__name__
    recipe = Recipe(factory, options, repr(options))
    with sessions.explained(name):
        if _is_shared(recipe):
            recipe = dataclasses.replace(recipe, is_shared=True)
        else:
            _close(made)
        for key in ours.keys() - set(_OURS):
            known = [*_OURS, *(registry.parameter_names(factory) or ())]
            raise unknown("environment parameter", key, set(known))
        tried = _tried(recipe)
    ours = {key: options[key] for key in _OURS if options.get(key)} | dict(ours)
    if tried.is_vector and ours.get("parallel"):
        raise UsageError(f"{name} is a vector environment already, so it has no env.parallel.")
    return named(Gymnasium, name)(**{"max_steps": tried.max_steps, **ours}, recipe=recipe)


def _import(module: str) -> None:
    if not all(part.isidentifier() for part in module.split(".")):
        raise UsageError(f"{module!r} is not the name of a module, as in gymnasium:MODULE:ID.")
    registry.look_in_current_folder(module.partition(".")[0])
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"Cannot import the module {module!r}: {error}.") from None


@functools.lru_cache(maxsize=256)
def _is_shared(recipe: Recipe) -> bool:
    first, second = recipe(num_envs=1), recipe(num_envs=1)
    if first.unwrapped is not second.unwrapped:
        _close(first)
        _close(second)
        return False
    try:
        copy.deepcopy(first)
    except Exception as error:
        raise UsageError(
            f"Training needs many of {first}, but this one object cannot be copied ({error}). "
            "Give a function that makes a new one each time."
        ) from None
    return True


class _Tried(NamedTuple):
    interface: Interface
    is_vector: bool
    max_steps: int


@functools.lru_cache(maxsize=256)
def _tried(recipe: Recipe) -> _Tried:
    """What one copy shows of itself. `info` may tell of success only as an episode ends."""
    made = recipe(num_envs=1)
    is_vector, spec = isinstance(made, VectorEnv), made.spec
    trial = made if is_vector else SyncVectorEnv([lambda: _Plain(made)])
    try:
        actions = conversions.action_space(trial.single_action_space)
        spaces = conversions.observation_space(trial.single_observation_space), actions
        info = trial.reset(seed=0)[1]
        has_mask = MASK in info and numbering.size(actions) < np.inf
        choices = int(numbering.sizes_of(actions).sum()) if has_mask else 0
        pace = trial.metadata.get("render_fps") or 30
        can_be_told = not is_vector or "render_mode" in inspect.signature(recipe.factory).parameters
        has_mode = "rgb_array" in trial.metadata.get("render_modes", ())
        can_be_drawn = trial.render_mode == "rgb_array" or (has_mode and can_be_told)
        interface = Interface(*spaces, choices, (), pace, can_be_drawn)
        if _tells_of_success(VectorCopies(trial, interface, 1)):
            interface = interface._replace(measures=("success",))
    finally:
        vector.close(trial)
    return _Tried(interface, is_vector, (spec and spec.max_episode_steps) or _NO_LIMIT)


def _tells_of_success(copies: VectorCopies) -> bool:
    """Over one episode of the same action, or of the first that is legal."""
    space = copies.interface.action_space
    actions, nobody = np.clip(0, *space.bounds())[None], np.zeros(1, bool)
    copies.reset(0)
    for _ in range(_TRIAL_STEPS):
        outcome = copies.step(actions, nobody)
        if SUCCESS in copies.info or SUCCESS in copies.info.get("final_info", {}):
            return True
        if outcome.terminated[0] or outcome.truncated[0]:
            break
    return False


def _open(recipe: Recipe, is_vector: bool, size: int, parallel: bool, is_drawn: bool) -> Vector:
    options = {"render_mode": "rgb_array"} if is_drawn else {}
    if is_vector:
        with _deaf_children():
            return recipe(num_envs=size, **options)

    def make() -> gymnasium.Env[Any, Any]:
        env = recipe(**options)
        if is_drawn and "rgb_array" in env.metadata.get("render_modes", ()):
            env.unwrapped.render_mode = "rgb_array"
        return _Plain(env)

    if not parallel:
        return SyncVectorEnv([make] * size, copy=False)
    multiprocessing.resource_tracker.ensure_running()  # starting it would unblock the signal
    with _deaf_children():  # A fork would copy JAX's locks, but not the threads that hold them.
        return AsyncVectorEnv([make] * size, shared_memory=False, copy=False, context="spawn")


class _Plain(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Names a wrong shape, which a vector environment would not, and spares it most of `info`."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.metadata = dict(env.metadata)  # a vector environment writes into it

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        return self._checked(self.env.reset(**options), "reset", 2)

    def step(self, action: Any) -> Any:
        return self._checked(self.env.step(action), "step", 5)

    def _checked(self, result: Any, method: str, length: int) -> Any:
        if not isinstance(result, tuple) or len(result) != length:
            raise sessions.Misbehaved(f"did not give the {length} results of Gymnasium's {method}")
        conversions.require_shape(self.observation_space, result[0])
        info = result[-1]
        kept: dict[str, Any] = {MASK: vector.flat(info[MASK])} if MASK in info else {}
        if SUCCESS in info:
            kept[SUCCESS] = float(info[SUCCESS])
        return *result[:-1], kept


@contextlib.contextmanager
def _deaf_children() -> Iterator[None]:
    """Ctrl-C reaches every process of a terminal, but workers must last until the checkpoint."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _close(env: Any) -> None:
    vector.close(env) if isinstance(env, VectorEnv) else env.close()
