"""A policy as a serialised `jax.export` function, with its weights inside."""

from typing import Any

import jax

from jaxrl.storage import Policy
from jaxrl_envs import numbering
from jaxrl_envs.spaces import map_parts


def inputs(policy: Policy, takes_legal: bool) -> tuple[Any, ...]:
    """The types of the observations and of any mask, for `policy.traced_act` on any batch."""
    (batch,) = jax.export.symbolic_shape("batch")
    seen = map_parts(lambda x: jax.ShapeDtypeStruct((batch, *x.shape), x.dtype), policy.input_space)
    if not takes_legal:
        return (seen,)
    return seen, jax.ShapeDtypeStruct((batch, numbering.size(policy.agent.action_space)), bool)


def serialise(policy: Policy, takes_legal: bool) -> bytes:
    export = jax.export.export(jax.jit(policy.traced_act), platforms=("cpu", "cuda", "rocm", "tpu"))
    return bytes(export(*inputs(policy, takes_legal)).serialize())
