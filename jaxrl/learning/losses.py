"""Losses. Each gives one for every sample, and is element-wise along the batch."""

import chex
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

_LARGEST_LOG_RATIO = 20.0  # a ratio that overflowed would make every gradient NaN


def td_loss(values: jax.Array, targets: jax.Array, huber_delta: float | None = None) -> jax.Array:
    """Half the squared error; or, beyond `huber_delta`, linear in it (Mnih et al. 2015)."""
    chex.assert_equal_shape([values, targets])
    if huber_delta is None:
        return optax.l2_loss(values, targets)
    return optax.huber_loss(values, targets, delta=huber_delta)


def critics_loss(values: jax.Array, targets: jax.Array) -> jax.Array:
    """The squared errors of [critics, batch], summed over the critics (Lillicrap et al. 2016)."""
    chex.assert_shape(values, (None, len(targets)))
    return jnp.square(values - targets).sum(axis=0)


def actor_loss(values: jax.Array, outputs: jax.Array, saturation_penalty: ArrayLike) -> jax.Array:
    """Minus the critic's value of the actor's action (Silver et al. 2014).

    The penalty is on the actor's `outputs` before their tanh. It is not in the paper, but without
    it tanh can saturate and leave the actor no gradient.
    """
    chex.assert_shape(outputs, (len(values), None))
    return saturation_penalty * jnp.square(outputs).mean(axis=1) - values


def clipped_surrogate(log_ratio: jax.Array, advantages: jax.Array, clip: ArrayLike) -> jax.Array:
    """PPO's loss (Schulman et al. 2017), from the log of an action's chance now over that then."""
    chex.assert_equal_shape([log_ratio, advantages])
    ratio = jnp.exp(jnp.minimum(log_ratio, _LARGEST_LOG_RATIO))
    return -jnp.minimum(ratio * advantages, jnp.clip(ratio, 1 - clip, 1 + clip) * advantages)


def clipped_value_loss(
    values: jax.Array, before: jax.Array, targets: jax.Array, clip: ArrayLike
) -> jax.Array:
    """`td_loss`, but with no gain from moving more than `clip` from `before`, unless that is 0."""
    reach = jnp.where(jnp.asarray(clip) > 0, clip, jnp.inf)
    held = td_loss(jnp.clip(values, before - reach, before + reach), targets)
    return jnp.maximum(td_loss(values, targets), held)


def search_losses(
    logits: jax.Array, weights: jax.Array, values: jax.Array, targets: jax.Array, scale: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """How far a policy and a value are from what a search found (Silver et al. 2018)."""
    chex.assert_equal_shape([logits, weights])
    chex.assert_shape([values, targets], logits.shape[:1])
    return optax.softmax_cross_entropy(logits, weights), jnp.square((values - targets) / scale)


def batch_mean(losses: jax.Array, counts: jax.Array | None = None) -> jax.Array:
    """The mean over a batch, in which a sample that `counts` for nothing adds nothing."""
    chex.assert_rank(losses, 1)
    return (losses if counts is None else jnp.where(counts, losses, 0)).mean()
