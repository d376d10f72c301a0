"""What the adapters share."""

import contextlib
import copyreg
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxrl_envs import random
from jaxrl_envs.adapters import objects
from jaxrl_envs.adapters.snapshots import Snapshot
from jaxrl_envs.env import Env
from jaxrl_envs.errors import UsageError, unknown
from jaxrl_envs.registry import ENVIRONMENTS, find
from jaxrl_envs.settings import INT32_MAX, count, fixed
from jaxrl_envs.spaces import Box, Dict, Discrete, Space, as_plain, map_parts

LONG = 10_000  # steps: the time limit of a task that has none, and that good play prolongs


if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(Env)


class _Made(ModelMetaclass):
    """Pickle looks a class up in its module, where those that `subclass` makes are not."""


copyreg.pickle(_Made, lambda kind: vars(kind).get("recipe") or kind.__qualname__)


class Adapter(Env, metaclass=_Made):
    """Each environment has a subclass of its own, whose fields are that one's parameters.

    For one of the library's names, that class is called `library:ID`. For a user's object it is
    called after the object's class, and holds a copy of the object.
    """

    held: ClassVar[Any] = None
    origin: ClassVar[Any] = None  # the object's class
    code: ClassVar[tuple[Any, ...]] = ()  # every class and function that the object is made of
    recipe: ClassVar[Any] = None  # a function that makes this class, and its arguments
    needs_plain_keys: ClassVar[bool] = False

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)
        own = self.declarations().get("fingerprint")
        if own and values.get("fingerprint", "") not in ("", own.default):
            raise UsageError(
                f"This {type(self).__name__} holds other values than the object that these "
                "settings were written for. In Python, give that object itself, as in "
                "trust=[env]. To accept this one, set env.fingerprint to an empty string."
            )
        with explained(f"{type(self).__name__} cannot be made" + f" with {values}" * bool(values)):
            self._prepare(values)
            _ = self.observation_space, self.action_space

    def __reduce__(self) -> Any:
        return _remade, (self.recipe, vars(self))

    def _prepare(self, given: dict[str, Any]) -> None:
        """For an adapter that has more to settle before its spaces are asked for."""

    @property
    def _name(self) -> str:
        return type(self).__name__.partition(":")[2]

    def _fixed(self) -> Self:
        """With default numbers: they may be traced, and no space depends on one."""
        return self.model_construct(**self.fixed_values())

    def _options(self) -> tuple[tuple[str, Any], ...]:
        return tuple(item for item in self.values().items() if item[0] != "max_steps")

    def _their(self, key: jax.Array) -> jax.Array:
        """Ours are cheaper, but some code relies on a key being two integers for Threefry."""
        return jax.random.bits(key, (2,), jnp.uint32) if self.needs_plain_keys else key


AnyAdapter = TypeVar("AnyAdapter", bound=Adapter)


class Adapted(NamedTuple):
    inner: Any
    observation: Any  # these libraries give it with the step, not from the state


def like(before: Any, after: Any) -> Any:
    """In the types of `before`, since these libraries leave Python numbers in their states."""
    return jax.tree.map(lambda old, new: jnp.asarray(new, jnp.result_type(old)), before, after)


@contextlib.contextmanager
def explained(failure: str) -> Iterator[None]:
    """Whatever a library or a user's object raises, as one message."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(f"{failure}. {type(error).__name__}: {cause}") from error


def spelt(library: str, name: str, known: Iterable[str], refused: Mapping[str, str]) -> str:
    """The library's own spelling of a name, unless that environment is refused."""
    spelling = {each.lower(): each for each in (*known, *refused)}
    if name.lower() not in spelling:
        raise unknown(f"{library} environment", name, spelling.values())
    if (name := spelling[name.lower()]) in refused:
        raise UsageError(f"{library.lower()}:{name} is not supported: {refused[name]}.")
    return name


def can_be_a_setting(name: str, value: Any) -> bool:
    """Whether TOML can spell the value, and the name hides nothing of an environment's."""
    is_taken = hasattr(Adapter, name) or name in ("max_steps", "fingerprint")
    if is_taken or name.startswith(("_", "model_")):
        return False
    return type(value) in (bool, int, str, tuple) or (type(value) is float and math.isfinite(value))


def options(defaults: Mapping[str, Any], library: str) -> dict[str, Any]:
    """A fixed setting for each that can be one."""
    return {
        name: (type(default), fixed(default, f"An option of {library}'s."))
        for name, default in defaults.items()
        if can_be_a_setting(name, default)
    }


def keywords(function: Callable[..., Any]) -> dict[str, Any]:
    """Its parameters' defaults."""
    return {name: each.default for name, each in inspect.signature(function).parameters.items()}


def limit(steps: int, is_built_in: bool = False) -> dict[str, Any]:
    """The setting `max_steps`. A limit that is built into an object can only be shortened."""
    most = int(steps) if is_built_in else INT32_MAX
    help = "Steps after which an episode is truncated."
    return {"max_steps": (int, count(int(steps), help, le=most))}


def subclass(base: type[AnyAdapter], name: str, settings: Mapping[str, Any]) -> type[AnyAdapter]:
    """A class for the environment that is called `library:ID`."""
    made: Any = pydantic.create_model(name, __base__=base, __module__=base.__module__, **settings)
    made.recipe = _named, (name,)
    return made


def holding(
    base: type[AnyAdapter],
    snapshot: Snapshot,
    held: Any,
    settings: Mapping[str, Any],
    *,
    bare: Any,
    unrecorded: Any,
) -> type[AnyAdapter]:
    """A class for a user's object, named after the `bare` one beneath its wrappers.

    Its fingerprint covers what is `unrecorded`: all that the settings do not say.
    """
    help = "A hash of the object's attributes, so that no other passes for it; empty accepts any."
    settings = {**settings, "fingerprint": (str, fixed(Snapshot(unrecorded).fingerprint, help))}
    made = subclass(base, f"{type(bare).__module__}:{type(bare).__qualname__}", settings)
    made.held, made.origin, made.code = held, type(bare), tuple(snapshot.code)
    made.recipe = _of_snapshot, (snapshot,)
    env = made()
    made.needs_plain_keys = made.needs_plain_keys or not _takes_our_keys(env)
    return made


def layers(env: Any, attribute: str) -> list[Any]:
    """An environment's wrappers from the outside in, and then the environment."""
    inner = getattr(env, "__dict__", {}).get(attribute)
    is_wrapper = hasattr(type(env), "__getattr__") and objects.library_of(inner)
    return [env, *layers(inner, attribute)] if is_wrapper else [env]


def peeled(chain: list[Any], batching: tuple[type, ...], others: tuple[type, ...] = ()) -> Any:
    """The outermost layer that is not one of the library's wrappers for training."""
    while type(chain[0]) in batching + others:
        chain = chain[1:]
    for layer in chain:
        if isinstance(layer, batching):
            raise UsageError(
                f"{type(layer).__name__} cannot be taken off, as other code surrounds or extends "
                "it. Leave it out: jaxrl batches and resets by itself, and needs each episode's "
                "true last observation."
            )
    return chain[0]


def arrays_of(observation: Any) -> Any:
    """An array as it is, and any other observation as dictionaries of arrays."""
    plain = as_plain(observation)
    if isinstance(plain, tuple | list):
        plain = dict(enumerate(plain))
    if isinstance(plain, dict):
        return {str(name): arrays_of(part) for name, part in plain.items() if part is not None}
    return jnp.asarray(plain)


def space_of(seen: Any, declared: Any = None) -> Space:
    """The space of what `arrays_of` gives. Declared ones are often wrong, so few are believed."""
    if isinstance(seen, dict):
        inside = declared if isinstance(declared, dict) else {}
        return Dict({name: space_of(part, inside.get(name)) for name, part in seen.items()})
    if isinstance(declared, Discrete) and not seen.shape:
        return declared
    if seen.dtype == np.uint8:  # networks divide bytes by their upper bound
        most = np.max(declared.high) if isinstance(declared, Box) else 255
        return Box(0, most, seen.shape, "uint8")
    if seen.dtype == bool:
        return Box(0, 1, seen.shape, bool)
    is_whole = jnp.issubdtype(seen.dtype, jnp.integer)
    return Box(-np.inf, np.inf, seen.shape, "int32" if is_whole else "float32")


def in_space(space: Space, arrays: Any) -> Any:
    """In the shapes and types of the space."""
    return map_parts(lambda part, x: x.reshape(part.shape).astype(part.dtype), space, arrays)


def scalars(figures: Mapping[str, Any] | None) -> dict[str, jax.Array]:
    """Those that can be measures."""
    return {
        name: jnp.float32(value)
        for name, value in (figures or {}).items()
        if isinstance(value, jax.Array | np.ndarray | np.generic | int | float)
        and not np.shape(value)
        and name != "return"
    }


def _takes_our_keys(env: Env) -> bool:
    def play() -> Any:
        key = random.key(0)
        return env.step(key, env.reset(key), env.action_space.sample(key))

    try:
        jax.eval_shape(play)
    except Exception:  # any fault that is not the key's shows again
        return False
    return True


def _named(name: str) -> Any:
    return find("environment", name, ENVIRONMENTS)


def _of_snapshot(snapshot: Snapshot) -> Any:
    return objects.as_factory(snapshot.copy())


def _remade(recipe: Any, values: dict[str, Any]) -> Env:
    return recipe[0](*recipe[1]).model_construct(**values)
