"""Making sure that a user's own network fits where it is put."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl_envs import UsageError


def checked_parameters(module: nn.Module, outputs: int, key: jax.Array, example: Any) -> Any:
    shape = jax.tree.map(jnp.shape, example)
    try:
        given, variables = module.init_with_output(key, example)
    except (TypeError, ValueError) as error:
        raise UsageError(f"The network cannot read a batch of shape {shape}: {error}") from error
    if jnp.shape(given) != (1, outputs) or set(variables) != {"params"}:
        raise UsageError(
            f"The network must hold only params, and map a batch of shape {shape} to "
            f"{(1, outputs)}. It holds {', '.join(variables)} and gives {jnp.shape(given)}."
        )
    return variables["params"]
