"""A policy as a serialised `jax.export` function."""

from collections.abc import Callable
from typing import Any

import jax

from jaxrl.storage import Policy


def as_function(policy: Policy) -> tuple[Callable[[jax.Array], jax.Array], Any]:
    """From observations to greedy actions, with the weights inside; and its input's type.

    It multiplies in full float32, which every runtime has.
    """
    space, (batch,) = policy.input_space, jax.export.symbolic_shape("batch")
    return policy.traced_act, jax.ShapeDtypeStruct((batch, *space.shape), space.dtype)


def serialise(policy: Policy) -> bytes:
    act, observations = as_function(policy)
    export = jax.export.export(jax.jit(act), platforms=("cpu", "cuda", "rocm", "tpu"))
    return bytes(export(observations).serialize())
