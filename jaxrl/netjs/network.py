"""A ConvNetJS network, from its JSON."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl_envs import UsageError

MAX_LAYERS = 200

_ELEMENTWISE: dict[str, Callable[[jax.Array], jax.Array]] = {
    "input": lambda x: x,
    "regression": lambda x: x,
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
}


class Network(struct.PyTreeNode):
    kinds: tuple[str, ...] = struct.field(pytree_node=False)
    inputs: int = struct.field(pytree_node=False)
    parameters: list[Any]  # for each layer

    @classmethod
    def from_json(cls, weights: Any, outputs: int) -> Self:
        layers = weights["layers"]
        if not 0 < len(layers) <= MAX_LAYERS:
            raise ValueError(f"it has {len(layers):,} layers, not 1 to {MAX_LAYERS}")
        inputs = width = int(layers[0]["out_sx"] * layers[0]["out_sy"] * layers[0]["out_depth"])
        parameters: list[Any] = []
        for number, layer in enumerate(layers, 1):
            if (kind := layer["layer_type"]) == "fc":
                kernel = np.array([_vector(row, width, number) for row in layer["filters"]])
                width = len(kernel)
                parameters.append((kernel, _vector(layer["biases"], width, number)))
            elif kind == "dropout":
                parameters.append(np.float32(layer["drop_prob"]))
            elif kind in _ELEMENTWISE:
                parameters.append(None)
            else:
                raise UsageError(
                    f"Layer {number} of the network is {str(kind)[:40]!r}, which is not supported. "
                    f"These are: fc, dropout, {', '.join(_ELEMENTWISE)}."
                )
        if width != outputs:
            raise ValueError(f"its network has {width} outputs, not {outputs}")
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(parameters)):
            raise ValueError("its network has weights that are not finite numbers")
        return cls(tuple(layer["layer_type"] for layer in layers), inputs, parameters)

    def __call__(self, x: jax.Array) -> jax.Array:
        for kind, parameters in zip(self.kinds, self.parameters, strict=True):
            if kind == "fc":
                x = jnp.matmul(x, parameters[0].T, precision="highest") + parameters[1]
            elif kind == "dropout":
                x *= parameters  # ConvNetJS scales by the chance of dropping, not of keeping
            else:
                x = _ELEMENTWISE[kind](x)
        return x


def _vector(volume: Any, size: int, layer: int) -> np.ndarray:
    """A typed array is written as an object, with keys from "0"."""
    values = volume["w"]
    if len(values) != size:
        raise ValueError(f"layer {layer} has {len(values):,} numbers where {size:,} belong")
    listed = values if isinstance(values, list) else [values[str(i)] for i in range(size)]
    return np.array(listed, np.float32)
