"""Gymnasium's spaces as ours, and values from one side to the other."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium.spaces as theirs
import numpy as np

from jaxrl_envs.errors import UsageError
from jaxrl_envs.host.sessions import Misbehaved
from jaxrl_envs.spaces import ArraySpace, Box, Dict, Discrete, MultiDiscrete, Space

Theirs = theirs.Space[Any]
_NESTED = (theirs.Dict, theirs.Tuple)


def observation_space(space: Theirs) -> Space:
    """A tuple's parts are named "0", "1" and so on. Floats become float32, and bits bytes."""
    if isinstance(space, _NESTED):
        return Dict({str(key): observation_space(inner) for key, inner in _items(space)})
    return Box(0, 1, space.shape, "uint8") if _is_binary(space) else _array_space(space)


def action_space(space: Theirs) -> ArraySpace:
    """The parts of a dictionary or tuple lie side by side in one vector."""
    if _is_binary(space):
        return MultiDiscrete(np.full(space.shape or (), 2))
    if not isinstance(space, _NESTED):
        return _array_space(space)
    parts = [action_space(part) for part in _leaves(space)]
    low, high = (np.concatenate([part.bounds()[side].ravel() for part in parts]) for side in (0, 1))
    if len({part.dtype == "float32" for part in parts}) > 1:
        raise UsageError(
            f"No agent takes actions that are part discrete, part continuous: {space}."
        )
    return Box(low, high) if low.dtype == np.float32 else MultiDiscrete(high - low + 1, low)


def observations(space: Theirs, ours: Any, value: Any, leading: tuple[int, ...] = ()) -> Any:
    """A copy of `value` in the form and types of the space `ours`, if it has the right shape."""
    if isinstance(space, _NESTED):
        parts = _parts(space, value)
        return {name: observations(inner, ours[name], x, leading) for name, inner, x in parts}
    return shaped("an observation", value, leading, ours.shape, ours.dtype)


def require_shape(space: Theirs, observation: Any) -> None:
    if getattr(observation, "shape", ()) == space.shape:
        return
    if not isinstance(space, _NESTED):
        shaped("an observation", observation, (), space.shape, None)
        return
    for _, inner, part in _parts(space, observation):
        require_shape(inner, part)


def shaped(what: str, value: Any, leading: Any, shape: Any, dtype: Any) -> np.ndarray:
    array = np.array(value, dtype)
    if array.shape != (*leading, *shape):
        start = len(leading) if array.shape[: len(leading)] == leading else 0
        raise Misbehaved(f"gave {what} of shape {list(array.shape[start:])}, not {list(shape)}")
    return array


def actions(space: Theirs, batch: np.ndarray) -> Any:
    """A batch of our actions as a vector environment takes them."""
    if not isinstance(space, _NESTED):
        return batch.astype(space.dtype)
    ends = np.cumsum([math.prod(part.shape or ()) for part in _leaves(space)])
    columns = iter(np.split(batch, ends[:-1], axis=1))
    return _built(space, lambda part: next(columns).reshape(-1, *part.shape).astype(part.dtype))


def _array_space(space: Theirs) -> ArraySpace:
    if isinstance(space, theirs.Discrete):
        return Discrete(int(space.n), int(space.start))
    if isinstance(space, theirs.MultiDiscrete):
        return MultiDiscrete(space.nvec, space.start)
    if not isinstance(space, theirs.Box):
        raise UsageError(f"{space} has no fixed shape, which a compiled program needs.")
    dtype = np.float32 if np.issubdtype(space.low.dtype, np.floating) else space.dtype
    # An image's bounds are better held as two numbers.
    low, high = (x.flat[0] if len(np.unique(x)) == 1 else x for x in (space.low, space.high))
    return Box(low, high, space.shape, dtype)


def _is_binary(space: Theirs) -> bool:
    return isinstance(space, theirs.MultiBinary) or space.dtype == bool


def _items(space: theirs.Dict | theirs.Tuple) -> Iterator[tuple[Any, Theirs]]:
    return iter(space.items()) if isinstance(space, theirs.Dict) else enumerate(space)


def _parts(space: theirs.Dict | theirs.Tuple, value: Any) -> list[tuple[str, Theirs, Any]]:
    try:
        return [(str(key), inner, value[key]) for key, inner in _items(space)]
    except (LookupError, TypeError):
        raise Misbehaved(f"gave an observation without all the parts of {space}") from None


def _leaves(space: Theirs) -> list[Theirs]:
    if not isinstance(space, _NESTED):
        return [space]
    return [leaf for _, inner in _items(space) for leaf in _leaves(inner)]


def _built(space: Theirs, make: Callable[[Any], Any]) -> Any:
    if not isinstance(space, _NESTED):
        return make(space)
    parts = {key: _built(inner, make) for key, inner in _items(space)}
    return parts if isinstance(space, theirs.Dict) else tuple(parts.values())
