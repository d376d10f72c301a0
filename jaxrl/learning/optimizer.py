"""Gradient steps on packed parameters, by Optax's transformations."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from jaxrl.learning.packing import LARGE, Packed
from jaxrl.learning.schedules import ScheduleSettings
from jaxrl_envs import count, fixed, number

# Far below any ε. Under a root it keeps the derivative finite where a gradient is zero.
_TINY = 1e-30
_HIDDEN_SIDE = 16


class OptimizerSettings(ScheduleSettings):
    optimizer: Literal["adam", "muon", "rmsprop", "sgd"] = fixed(
        "adam",
        "The optimiser. muon orthogonalises the steps of matrices, and is Adam for all else.",
    )
    momentum: float = number(0.9, "Adam's first-moment decay, and SGD's momentum.", ge=0, lt=1)
    second_moment_decay: float = number(0.999, "For Adam and RMSProp.", ge=0, lt=1)
    optimizer_epsilon: float = number(
        1e-8, "Adam adds it to the root in its denominator; RMSProp adds it under the root.", gt=0
    )
    muon_min_size: int = count(
        0,
        "Muon takes the matrices of 16×16 or more that have this many elements. With 0, it takes "
        "smaller ones if there are no others.",
        ge=0,
    )
    weight_decay: float = number(0.0, "Decoupled, as in AdamW.", ge=0)
    max_grad_norm: float = number(10.0, "Longer gradients are shortened; 0 leaves them.", ge=0)


class Stepped(NamedTuple):
    params: Packed
    state: Any
    gradient_norm: jax.Array  # before clipping


def pack(settings: OptimizerSettings, params: Any) -> Packed:
    """Large arrays stay apart, and so do the matrices that Muon must see whole."""
    leaves = jax.tree.leaves(params)
    for_muon = _for_muon(settings, leaves)
    return Packed.of(params, [x.size >= LARGE or m for x, m in zip(leaves, for_muon, strict=True)])


def init(settings: OptimizerSettings, params: Packed) -> Any:
    return transformation(settings, 0.0).init(params.arrays)


def step(
    settings: OptimizerSettings,
    rate: float | jax.Array,
    params: Packed,
    state: Any,
    gradient: Packed,
) -> Stepped:
    """One step down `gradient`, at the learning rate `rate`."""
    chex.assert_trees_all_equal_shapes(params, gradient)
    change, state = transformation(settings, rate).update(gradient.arrays, state, params.arrays)
    arrays = optax.apply_updates(params.arrays, change)
    return Stepped(params.replace(arrays=arrays), state, _norm(gradient.arrays))


def transformation(
    settings: OptimizerSettings, rate: float | jax.Array
) -> optax.GradientTransformation:
    """Its state does not depend on `rate`, so each step can bring its own."""
    momentum, decay = settings.momentum, settings.second_moment_decay
    adam = optax.scale_by_adam(momentum, decay, settings.optimizer_epsilon, eps_root=_TINY)

    def labels(arrays: list[jax.Array]) -> list[str]:
        return ["muon" if is_taken else "adam" for is_taken in _for_muon(settings, arrays)]

    direction = {
        "adam": adam,
        "muon": optax.partition({"adam": adam, "muon": _muon(momentum)}, labels),
        "rmsprop": optax.scale_by_rms(decay, settings.optimizer_epsilon),
        "sgd": optax.trace(momentum),
    }[settings.optimizer]
    return optax.chain(
        optax.stateless(lambda gradient, _: _clipped(gradient, settings.max_grad_norm)),
        direction,
        optax.add_decayed_weights(settings.weight_decay),
        optax.scale(-rate),
    )


def _norm(arrays: list[jax.Array]) -> jax.Array:
    return jnp.sqrt(optax.tree.norm(arrays, squared=True) + _TINY)


def _clipped(gradient: list[jax.Array], limit: float) -> list[jax.Array]:
    """Optax's clipping divides by the norm even where it is zero, so it has no derivative there."""
    norm = _norm(gradient)
    is_long = (limit > 0) & (norm >= limit)
    factor = jnp.where(is_long, limit, 1) / jnp.where(is_long, norm, 1)
    return [array * factor.astype(array.dtype) for array in gradient]


def _for_muon(settings: OptimizerSettings, arrays: Sequence[jax.Array]) -> list[bool]:
    if settings.optimizer != "muon":
        return [False] * len(arrays)
    sides = [min(len(x), x.size // len(x)) if x.ndim > 1 else 0 for x in arrays]
    least = _HIDDEN_SIDE if settings.muon_min_size or max(sides) >= _HIDDEN_SIDE else 1
    return [
        side >= least and x.size >= settings.muon_min_size
        for x, side in zip(arrays, sides, strict=True)
    ]


def _muon(momentum: float) -> optax.GradientTransformation:
    """Muon (Jordan et al. 2024), with steps as large as Adam's (Liu et al. 2025)."""

    def axes(kernel: jax.Array) -> Any:
        return optax.contrib.MuonDimensionNumbers(tuple(range(1, kernel.ndim)), 0)

    return optax.chain(
        optax.contrib.scale_by_muon(
            beta=momentum, weight_dimension_numbers=functools.partial(jax.tree.map, axes)
        ),
        optax.stateless_with_tree_map(lambda x, _: 0.2 * max(len(x), x.size / len(x)) ** 0.5 * x),
    )
