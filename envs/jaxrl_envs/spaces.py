"""The sets that observations and actions come from."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxrl_envs.errors import UsageError
from jaxrl_envs.settings import INT32_MAX

_UNBOUNDED = 1e19  # its square is about the largest float32


@dataclasses.dataclass(frozen=True, repr=False)
class Discrete:
    """`Discrete(n, start=0)` is the `n` integers from `start`, each of which names a class."""

    n: int  # how many there are
    start: int = 0  # the lowest
    shape: tuple[int, ...] = dataclasses.field(default=(), init=False)  # always ()
    dtype: str = dataclasses.field(default="int32", init=False)  # always int32

    def __post_init__(self) -> None:
        _require_classes(self, self.n, self.start)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest value and the highest."""
        return np.array(self.start, np.int32), np.array(self.start + self.n - 1, np.int32)

    def sample(self, key: jax.Array, batch: tuple[int, ...] = ()) -> jax.Array:
        """Uniform draws, with `batch` as their shape."""
        return jax.random.randint(key, batch, self.start, self.start + self.n, jnp.int32)

    def contains(self, values: ArrayLike) -> bool:
        """Whether a value, or every value of a batch, is in the space."""
        return _is_within(self, values) and bool(np.all(np.asarray(values) % 1 == 0))

    def to_json(self) -> dict[str, Any]:
        """The space as a dict, for a stored policy."""
        return {"n": int(self.n)} | ({"start": int(self.start)} if self.start else {})

    def __repr__(self) -> str:
        return f"Discrete(n={self.n}{f', start={self.start}' * bool(self.start)})"


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class MultiDiscrete:
    """`MultiDiscrete(nvec, start=0)` is arrays whose element i is one of `nvec[i]` classes."""

    nvec: Any  # how many values each element has, as nested tuples
    start: Any  # each element's lowest value, likewise
    shape: tuple[int, ...]  # that of `nvec`
    dtype: str = "int32"  # always int32

    def __init__(self, nvec: ArrayLike, start: ArrayLike = 0) -> None:
        sizes = np.asarray(nvec)
        object.__setattr__(self, "nvec", _nested_tuples(sizes.tolist()))
        starts = np.broadcast_to(np.asarray(start), sizes.shape)
        object.__setattr__(self, "start", _nested_tuples(starts.tolist()))
        object.__setattr__(self, "shape", sizes.shape)
        _require_classes(self, sizes, starts)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest value of each element, and the highest."""
        low = np.array(self.start, np.int32)
        return low, low + np.array(self.nvec, np.int32) - 1

    def sample(self, key: jax.Array, batch: tuple[int, ...] = ()) -> jax.Array:
        """Uniform draws, with `batch` as their leading axes."""
        low, high = self.bounds()
        return jax.random.randint(key, (*batch, *self.shape), low, high + 1, jnp.int32)

    def contains(self, values: ArrayLike) -> bool:
        """Whether a value, or every value of a batch, is in the space."""
        return _is_within(self, values) and bool(np.all(np.asarray(values) % 1 == 0))

    def to_json(self) -> dict[str, Any]:
        """The space as a dict, for a stored policy."""
        return {"nvec": self.nvec, "start": self.start}

    def __repr__(self) -> str:
        nvec, start = (np.array(each).tolist() for each in (self.nvec, self.start))
        return f"MultiDiscrete({nvec}{f', start={start}' * bool(np.any(start))})"


@dataclasses.dataclass(frozen=True, init=False)
class Box:
    """`Box(low, high, shape, dtype)` is the arrays between two bounds, which broadcast to shape."""

    low: Any  # the lower bound, as a number or nested tuples, so that the space is hashable
    high: Any  # the upper bound, likewise
    shape: tuple[int, ...]  # the shape of one value
    dtype: str  # the name of its NumPy type

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        shape: tuple[int, ...] | None = None,
        dtype: Any = "float32",
    ) -> None:
        if np.issubdtype(dtype, np.integer):  # Python's `int` means 64 bits, which JAX has off
            dtype = jax.dtypes.canonicalize_dtype(dtype)
        if shape is None:
            shape = np.broadcast_shapes(np.shape(low), np.shape(high))
        object.__setattr__(self, "low", _nested_tuples(_as_bound(low, dtype).tolist()))
        object.__setattr__(self, "high", _nested_tuples(_as_bound(high, dtype).tolist()))
        object.__setattr__(self, "shape", tuple(int(size) for size in shape))
        object.__setattr__(self, "dtype", np.dtype(dtype).name)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Both bounds at full shape, in the space's type."""
        low, high = (
            np.broadcast_to(b, self.shape).astype(self.dtype) for b in (self.low, self.high)
        )
        return low, high

    def sample(self, key: jax.Array, batch: tuple[int, ...] = ()) -> jax.Array:
        """Draw uniformly between the bounds. An open side ends 2 from the other, or at ±1."""
        (low, high), shape = self.bounds(), (*batch, *self.shape)
        if not np.issubdtype(self.dtype, np.floating):
            low, high = (
                np.clip(bound.astype(float), -INT32_MAX, INT32_MAX - 1) for bound in (low, high)
            )
            whole = jax.random.randint(key, shape, np.int32(low), np.int32(high + 1), jnp.int32)
            return whole.astype(self.dtype)
        low, high = low.astype(np.float32), high.astype(np.float32)
        low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
        high = np.where(np.isfinite(high), high, low + 2)
        return jax.random.uniform(key, shape, self.dtype, low, high)

    def contains(self, values: ArrayLike) -> bool:
        """Whether a value, or every value of a batch, is in the space."""
        return _is_within(self, values)

    def to_json(self) -> dict[str, Any]:
        """The space as a dict, for a stored policy."""
        # JSON has no infinity, so bounds are written as text.
        low, high = (np.asarray(bound).astype(str).tolist() for bound in (self.low, self.high))
        return {"low": low, "high": high, "shape": list(self.shape), "dtype": self.dtype}


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Dict:
    """`Dict({name: space})` is observations that are dictionaries. It may hold another `Dict`."""

    items: tuple[tuple[str, Any], ...]  # its names and spaces, sorted as JAX sorts a dictionary

    def __init__(self, spaces: Mapping[str, "Space"] | None = None, /, **named: "Space") -> None:
        if not (spaces := {**(spaces or {}), **named}):
            raise UsageError("A Dict needs at least one space.")
        for name, space in spaces.items():
            if not isinstance(name, str) or not isinstance(space, Space):
                raise UsageError(f"A Dict maps names to spaces, not {name!r} to {space!r}.")
        object.__setattr__(self, "items", tuple(sorted(spaces.items())))
        names = [name.replace("/", "|") for name, _ in _named(self)]  # as files spell them
        for name in (name for name in names if names.count(name) > 1):
            raise UsageError(f"Two parts of a Dict have the name {name[1:]!r} once it is flat.")

    def __getitem__(self, name: str) -> "Space":
        return dict(self.items)[name]

    def sample(self, key: jax.Array, batch: tuple[int, ...] = ()) -> dict[str, Any]:
        """A draw from each of its spaces."""
        keys = zip(self.items, jax.random.split(key, len(self.items)), strict=True)
        return {name: space.sample(key, batch) for (name, space), key in keys}

    def contains(self, values: Any) -> bool:
        """Whether a value, or every value of a batch, is in the space."""
        if not isinstance(values, Mapping) or values.keys() != dict(self.items).keys():
            return False
        return all(space.contains(values[name]) for name, space in self.items)

    def to_json(self) -> dict[str, Any]:
        """The space as a dict, for a stored policy."""
        return {"spaces": {name: space.to_json() for name, space in self.items}}

    def __repr__(self) -> str:
        return f"Dict({dict(self.items)})"


Classes = Discrete | MultiDiscrete
ArraySpace = Discrete | MultiDiscrete | Box
Space = ArraySpace | Dict  # the type of an observation space


def parts(space: Space) -> dict[str, ArraySpace]:
    """Its arrays in the order of a value's leaves, by a name such as ".arm.angle", or ""."""
    return dict(_named(space))


def map_parts(function: Callable[..., Any], space: Space, *values: Any) -> Any:
    """`function(part, *what each value has in its place)`, in the form of the space's values."""
    if not isinstance(space, Dict):
        return function(space, *values)
    return {
        name: map_parts(function, inner, *(value and value[name] for value in values))
        for name, inner in space.items
    }


def by_part(space: Space, value: Any) -> dict[str, Any]:
    """A value's arrays, under the names of `parts`."""
    return dict(zip(parts(space), jax.tree.leaves(value), strict=True))


def from_parts(space: Space, arrays: Mapping[str, Any]) -> Any:
    """The inverse of `by_part`."""
    in_order = (arrays[name] for name in parts(space))
    return map_parts(lambda _: next(in_order), space)


def as_plain(value: Any) -> Any:
    """Any mapping, named tuple or dataclass as a dictionary, at any depth."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    value = value._asdict() if hasattr(value, "_asdict") else value
    return {k: as_plain(x) for k, x in value.items()} if isinstance(value, Mapping) else value


def space_from_json(fields: dict[str, Any]) -> Any:
    """The inverse of a space's `to_json`."""
    if "spaces" in fields:
        return Dict({name: space_from_json(each) for name, each in fields["spaces"].items()})
    return (Discrete if "n" in fields else MultiDiscrete if "nvec" in fields else Box)(**fields)


def _named(space: Space, path: str = "") -> list[tuple[str, ArraySpace]]:
    if not isinstance(space, Dict):
        return [(path, space)]
    return [part for name, inner in space.items for part in _named(inner, f"{path}.{name}")]


def _is_within(space: ArraySpace, given: ArrayLike) -> bool:
    values, (low, high) = np.asarray(given), space.bounds()
    fits = values.shape[values.ndim - len(space.shape) :] == space.shape
    return fits and bool(np.all((values >= low) & (values <= high)))


def _require_classes(space: Classes, sizes: ArrayLike, starts: ArrayLike) -> None:
    sizes, starts = np.asarray(sizes), np.asarray(starts)
    are_whole = sizes.size and {sizes.dtype.kind, starts.dtype.kind} <= {"i", "u"}
    if not are_whole or sizes.min() < 1 or np.abs([starts, starts + 1.0 * sizes]).max() > INT32_MAX:
        raise UsageError(f"{space} needs whole numbers that fit in 32 bits, and sizes from 1 up.")


def _as_bound(given: ArrayLike, dtype: Any) -> np.ndarray:
    """Many environments spell "unbounded" as a number near the largest that there is."""
    bound = np.asarray(given, float)
    if np.issubdtype(dtype, np.integer):
        return np.clip(bound, np.iinfo(dtype).min, np.iinfo(dtype).max)
    largest = float(np.finfo(dtype).max) if np.issubdtype(dtype, np.floating) else np.inf
    return np.where(
        np.abs(bound) >= min(largest / 2, _UNBOUNDED), np.copysign(np.inf, bound), bound
    )


def _nested_tuples(value: Any) -> Any:
    return tuple(map(_nested_tuples, value)) if isinstance(value, list) else value
