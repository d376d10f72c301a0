"""A policy as a serialised `jax.export` function, with its weights inside."""

from collections.abc import Callable
from typing import Any

import jax

from jaxrl.engine.acting import mask_size
from jaxrl.storage import Policy
from jaxrl_envs.spaces import map_parts


def function(policy: Policy, takes_legal: bool) -> tuple[Callable[..., Any], dict[str, Any]]:
    """`policy.traced_act` of only the inputs that it needs, and their types for any batch."""
    (batch,), agent = jax.export.symbolic_shape("batch"), policy.agent
    seen = map_parts(lambda x: jax.ShapeDtypeStruct((batch, *x.shape), x.dtype), policy.input_space)
    inputs = {"observations": seen}
    if takes_legal:
        inputs["legal"] = jax.ShapeDtypeStruct((batch, mask_size(agent)), bool)
    if agent.memory_size:
        inputs["memory"] = jax.ShapeDtypeStruct((batch, agent.memory_size), "float32")
    return lambda *given: policy.traced_act(**dict(zip(inputs, given, strict=True))), inputs


def serialise(policy: Policy, takes_legal: bool) -> bytes:
    act, inputs = function(policy, takes_legal)
    export = jax.export.export(jax.jit(act), platforms=("cpu", "cuda", "rocm", "tpu"))
    return bytes(export(*inputs.values()).serialize())
