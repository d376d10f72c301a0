"""A dense layer and LayerNorm over [features, batch], each in two forms that give the same result.

A small network's time on a GPU is its number of kernels. So there the layers are written in
operations that XLA fuses with their neighbours, which a matrix product never is.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxrl_envs.barrier import computed_once
from jaxrl_envs.short_axes import SHORT

_EPSILON = 1e-6


class Form(NamedTuple):
    # Parameters as the layers take them, for a batch of this size. Vectors become columns.
    prepare: Callable[[dict[str, jax.Array], int], dict[str, jax.Array]]
    # From a kernel, a bias, the input's parts, and the type to multiply in, or None to be exact.
    dense: Callable[[jax.Array, jax.Array, list[jax.Array], str | None], jax.Array]
    standardize: Callable[[jax.Array], jax.Array]


def in_best_form(network: Callable[..., Any], *arguments: Any) -> Any:
    """`network(form, *arguments)`, in the form for whichever platform it is compiled for."""
    fusing = functools.partial(network, FUSING)
    return jax.lax.platform_dependent(
        *arguments, cuda=fusing, rocm=fusing, default=functools.partial(network, PLAIN)
    )


def _as_columns(params: dict[str, jax.Array], batch: int) -> dict[str, jax.Array]:
    return {name: x[:, None] if x.ndim == 1 else x for name, x in params.items()}


def _product(
    kernel: jax.Array, bias: jax.Array, parts: list[jax.Array], dtype: str | None
) -> jax.Array:
    x = jnp.concatenate(parts)
    if dtype is None:
        return jnp.matmul(kernel, x, precision="highest") + bias
    return jnp.float32(_matmul(kernel.astype(dtype), x.astype(dtype))) + bias


@jax.custom_jvp
def _matmul(kernel: jax.Array, x: jax.Array) -> jax.Array:
    return kernel @ x


@functools.partial(_matmul.defjvp, symbolic_zeros=True)
def _(operands: tuple[jax.Array, ...], tangents: tuple[Any, ...]) -> tuple[jax.Array, jax.Array]:
    """XLA's fastest CPU product takes no transposed operand, as the inputs' gradient would be."""
    (kernel, x), (of_kernel, of_x), terms = operands, tangents, []
    if not isinstance(of_kernel, SymbolicZero):
        terms.append(of_kernel @ x)
    if not isinstance(of_x, SymbolicZero):
        terms.append(jnp.einsum("io,ib->ob", computed_once(kernel.T), of_x))
    return _matmul(kernel, x), functools.reduce(operator.add, terms)


def _spread(params: dict[str, jax.Array], batch: int) -> dict[str, jax.Array]:
    """Vectors and thin kernels gain the batch's axis, all at once, so their gradient is one sum."""
    thin = {name: x for name, x in params.items() if x.ndim == 1 or min(x.shape) <= SHORT}
    joined = _with_whole_gradient(jnp.concatenate([x.ravel() for x in thin.values()]))
    ends = np.cumsum([x.size for x in thin.values()])[:-1]
    parts = jnp.split(jnp.broadcast_to(joined[:, None], (len(joined), batch)), ends)
    pairs = zip(thin.items(), parts, strict=True)
    return params | {name: part.reshape(*x.shape, batch) for (name, x), part in pairs}


@jax.custom_jvp
def _with_whole_gradient(x: jax.Array) -> jax.Array:
    """The same array. XLA would otherwise split its gradient's sum into one for each part."""
    return x


_with_whole_gradient.defjvps(lambda tangent, *_: jax.lax.optimization_barrier(tangent))


def _fusing_dense(
    kernel: jax.Array, bias: jax.Array, parts: list[jax.Array], dtype: str | None
) -> jax.Array:
    if kernel.ndim == 2:
        return _product(kernel, bias, parts, dtype)
    if kernel.shape[1] <= SHORT:
        rows = [row.T for part in parts for row in jnp.split(part.T, len(part), axis=1)]
        return sum(map(operator.mul, jnp.unstack(kernel, axis=1), rows), bias)
    x = jnp.concatenate(parts)
    return jnp.stack([(weights * x).sum(axis=0) for weights in jnp.unstack(kernel)]) + bias


def _fusing_standardize(x: jax.Array) -> jax.Array:
    """XLA makes one kernel of a reduction that is broadcast straight back, and of all around it."""
    x -= x.mean(axis=0, keepdims=True)
    return x * jax.lax.rsqrt((x * x).mean(axis=0, keepdims=True) + _EPSILON)


PLAIN = Form(_as_columns, _product, functools.partial(jax.nn.standardize, axis=0, epsilon=_EPSILON))
FUSING = Form(_spread, _fusing_dense, _fusing_standardize)
