"""The multilayer perceptron."""

import functools
from collections.abc import Callable
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import pydantic

from jaxrl.networks import layers
from jaxrl.networks.inputs import has_varied

Size = Annotated[int, pydantic.Field(ge=1, le=2**20)]
Widths = Annotated[tuple[Size, ...], pydantic.Field(max_length=100)]
Mean = Callable[[Any], Any]  # over the shards of a data-parallel run
Arrays = dict[str, jax.Array]

_STATISTICS_DECAY = 0.99


class MLP(nn.Module):
    """Dense layers and ReLUs, from [batch, ...] to [batch, outputs].

    Inside, the batch is the last axis, and kernels are [outputs, inputs]. A CPU then vectorises
    over the batch, which makes gradients and LayerNorm faster than with Flax's own layers.
    """

    hidden: tuple[int, ...]
    outputs: int
    layer_norm: bool = False
    batch_norm: bool = False  # of the inputs, and of each layer before the actions join
    action_layer: int = 0  # the layer whose inputs the actions join, if there are any
    output_limit: float | None = None  # initialises as Lillicrap et al. do, the last layer by this
    products: str = "float32"  # the type that the hidden layers multiply in

    @nn.compact
    def __call__(
        self, inputs: jax.Array, actions: jax.Array | None = None, training: Mean | None = None
    ) -> jax.Array:
        """With `training`, batch normalisation uses this batch's statistics, not running ones."""
        x = inputs.reshape(inputs.shape[0], -1).T
        params, running = self._variables(len(x), None if actions is None else actions.shape[1])
        forward = functools.partial(
            _forward, len(self.hidden), self.action_layer, self.products, training
        )
        before = {name: variable.value for name, variable in running.items()}
        x, after = layers.in_best_form(forward, params, before, x, actions)
        for name in running if training else ():
            running[name].value = after[name]
        return x.T

    def _variables(self, width: int, actions: int | None) -> tuple[Arrays, dict[str, Any]]:
        params: Arrays = {}
        running: dict[str, Any] = {}

        def add(name: str, initial: Callable[..., jax.Array], *arguments: Any) -> None:
            params[name] = self.param(name, initial, *arguments)

        def add_norm(layer: int | str, width: int, over_batch: bool) -> None:
            add(f"scale_{layer}", nn.initializers.ones, (width,), jnp.float32)
            add(f"shift_{layer}", nn.initializers.zeros, (width,), jnp.float32)
            starts = {f"mean_{layer}": jnp.zeros, f"variance_{layer}": jnp.ones}
            for name, start in starts.items() if over_batch else ():
                running[name] = self.variable("statistics", name, start, (width,), jnp.float32)

        if batch_norm := self.batch_norm:
            add_norm("inputs", width, True)
        for layer, outputs in enumerate((*self.hidden, self.outputs)):
            is_last = layer == len(self.hidden)
            if actions is not None and layer == self.action_layer:
                width, batch_norm = width + actions, False
            limits = (3 / width) ** 0.5, 0.0  # LeCun's variance
            if self.output_limit is not None:
                limits = (self.output_limit if is_last else width**-0.5,) * 2
            add(f"kernel_{layer}", uniform, (outputs, width), limits[0])
            add(f"bias_{layer}", uniform, (outputs,), limits[1])
            if not is_last and (batch_norm or self.layer_norm):
                add_norm(layer, outputs, batch_norm)
            width = outputs
        return params, running


def _forward(
    depth: int,
    action_layer: int,
    products: str,
    training: Mean | None,
    form: layers.Form,
    params: Arrays,
    running: Arrays,
    x: jax.Array,
    actions: jax.Array | None,
) -> tuple[jax.Array, Arrays]:
    """A layer is normalised if it has a scale: over the batch if it has a running mean too."""
    running, params = dict(running), form.prepare(params, x.shape[1])

    def normalised(layer: int | str, x: jax.Array) -> jax.Array:
        if f"scale_{layer}" not in params:
            return x
        mean, variance = f"mean_{layer}", f"variance_{layer}"
        if mean in running:
            x, running[mean], running[variance] = _batch_norm(
                x, running[mean], running[variance], training
            )
        else:
            x = form.standardize(x)
        return x * params[f"scale_{layer}"] + params[f"shift_{layer}"]

    x = normalised("inputs", x)
    for layer in range(depth + 1):
        parts = [x, actions.T] if actions is not None and layer == action_layer else [x]
        # The last layer is exact, as a rounded one could not tell two close values apart.
        dtype = products if layer < depth else None
        x = form.dense(params[f"kernel_{layer}"], params[f"bias_{layer}"], parts, dtype)
        if layer < depth:
            x = nn.relu(normalised(layer, x))
    return x, running


def _batch_norm(
    x: jax.Array, running_mean: jax.Array, running_variance: jax.Array, training: Mean | None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    mean, variance = running_mean, running_variance
    if training:
        mean = training(x.mean(axis=1))
        variance = training(jnp.square(x - mean[:, None]).mean(axis=1))
        rate = 1 - _STATISTICS_DECAY
        running_mean += rate * (mean - running_mean)
        # A constant keeps its scale, or acting would magnify its first change 300 times.
        running_variance += rate * has_varied(mean, variance) * (variance - running_variance)
    x = (x - mean[:, None]) * jax.lax.rsqrt(variance + 1e-5)[:, None]
    return x, running_mean, running_variance


def uniform(key: jax.Array, shape: tuple[int, ...], limit: float) -> jax.Array:
    """Flax's default, a truncated normal, takes far longer to compile."""
    if limit == 0:
        return jnp.zeros(shape, jnp.float32)
    return jax.random.uniform(key, shape, jnp.float32, -limit, limit)
