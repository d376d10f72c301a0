"""Making sure that a user's own network fits where it is put."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl_envs import UsageError


def checked_parameters(module: nn.Module, outputs: int, key: jax.Array, example: Any) -> Any:
    given, variables = module.init_with_output(key, example)
    if jnp.shape(given) != (1, outputs) or set(variables) != {"params"}:
        shape = jax.tree.map(jnp.shape, example)
        raise UsageError(
            f"The network must hold only params, and map a batch of shape {shape} to "
            f"{(1, outputs)}. It holds {', '.join(variables)} and gives {jnp.shape(given)}."
        )
    return variables["params"]
