"""The sets that observations and actions come from."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxrl_envs.settings import INT32_MAX

_UNBOUNDED = 1e19  # its square is about the largest float32


@dataclasses.dataclass(frozen=True)
class Discrete:
    """`Discrete(n)` is the integers from 0 to n − 1."""

    n: int  # how many there are
    shape: tuple[int, ...] = dataclasses.field(default=(), init=False, repr=False)  # always ()
    dtype: str = dataclasses.field(default="int32", init=False, repr=False)  # always int32

    def sample(self, key: jax.Array, batch: tuple[int, ...] = ()) -> jax.Array:
        """Uniformly random integers, as an array of shape `batch`."""
        return jax.random.randint(key, batch, 0, self.n, jnp.int32)

    def contains(self, values: ArrayLike) -> bool:
        """Whether a value, or every value of a batch, is in the space."""
        values = np.asarray(values)
        return bool(np.all((values >= 0) & (values < self.n) & (values % 1 == 0)))

    def to_json(self) -> dict[str, Any]:
        """The space as a dict, for a stored policy."""
        return {"n": int(self.n)}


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
        values = np.asarray(values)
        low, high = self.bounds()
        fits = values.shape[values.ndim - len(self.shape) :] == self.shape
        return fits and bool(np.all((values >= low) & (values <= high)))

    def to_json(self) -> dict[str, Any]:
        """The space as a dict, for a stored policy."""
        # JSON has no infinity, so bounds are written as text.
        low, high = (np.asarray(bound).astype(str).tolist() for bound in (self.low, self.high))
        return {"low": low, "high": high, "shape": list(self.shape), "dtype": self.dtype}


Space = Discrete | Box  # the type of an observation space or an action space


def space_from_json(fields: dict[str, Any]) -> Space:
    """The inverse of a space's `to_json`."""
    return Discrete(**fields) if "n" in fields else Box(**fields)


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
