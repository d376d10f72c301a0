"""Targets from a whole rollout. Every array here is [steps, num_envs, ...]."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl.networks.inputs import Normaliser
from jaxrl.replay.table import take
from jaxrl_envs import Transition

_UNROLLED = 32  # steps; a GPU launches kernels for every pass of a loop


def next_values(
    values: jax.Array,
    truncated: jax.Array,
    truncation_gap: int,
    value_of: Callable[[Any], jax.Array],
    outcomes: Any,
) -> jax.Array:
    """The value of what each step led to, from the `values` of what it began in.

    That is the next step's, except after a truncation and at the rollout's end, where it is
    `value_of(outcomes)`. Truncations lie at least `truncation_gap` steps apart. So to save time,
    only one outcome in each period of that length is valued, and the last.
    """
    steps, envs = values.shape
    starts = np.arange(0, steps, truncation_gap, dtype=np.int32)
    flat = jax.tree.map(lambda x: x.reshape(steps * envs, *x.shape[2:]), outcomes)
    if len(starts) + 1 >= steps:
        return value_of(flat).reshape(steps, envs)
    length = min(truncation_gap, steps)
    periods = jnp.pad(truncated, ((0, -steps % length), (0, 0))).reshape(-1, length, envs)
    when = starts[:, None] + jnp.int32(periods.argmax(axis=1))
    when = jnp.concatenate([when, jnp.full((1, envs), steps - 1, jnp.int32)])
    chosen = (when * envs + jnp.arange(envs, dtype=jnp.int32)).ravel()
    found = value_of(jax.tree.map(lambda x: take(x, chosen), flat)).reshape(-1, envs)
    at_truncation = found[:-1].repeat(length, axis=0)[:steps]
    return jnp.where(truncated, at_truncation, jnp.concatenate([values[1:], found[-1:]]))


def lambda_returns(
    rollout: Transition, following: jax.Array, gamma: ArrayLike, trace: ArrayLike
) -> jax.Array:
    """TD(λ)'s targets (Sutton 1988), from each step's next value, with `trace` as λ.

    Less the steps' own values, they are GAE's advantages (Schulman et al. 2016). With greedy values
    they are Q(λ)'s targets (Peng and Williams 1996). Only termination stops the bootstrap.
    """
    chex.assert_equal_shape([rollout.reward, following])
    is_last = np.arange(len(following))[:, None] == len(following) - 1
    carried = jnp.where(rollout.terminated | rollout.truncated | is_last, 0, gamma * trace)
    future = jnp.where(rollout.terminated, 0, (gamma - carried) * following)
    return _accumulated(rollout.reward + future, carried, jnp.zeros_like(following[0]), True)


class RewardScale(NamedTuple):
    """Rewards are divided by the spread of their discounted sums (Engstrom et al. 2020).

    Rare or steady rewards have almost no spread, so the divisor is at least a tenth of the largest
    sum. Clipping the result, as is usual, would make unequal rewards equal.
    """

    normaliser: Normaliser
    largest: jax.Array  # []

    @classmethod
    def init(cls) -> "RewardScale":
        return cls(Normaliser.init(()), jnp.float32(0))

    def update(self, sums: jax.Array, shard_mean: Callable[[Any], Any]) -> "RewardScale":
        largest = jnp.maximum(self.largest, shard_mean(abs(sums).max()))
        return RewardScale(self.normaliser.update(sums, shard_mean), largest)

    def apply(self, rewards: jax.Array) -> jax.Array:
        square = jnp.maximum(self.normaliser.variance, self.largest**2 / 100)
        return rewards * jax.lax.rsqrt(jnp.where(square > 0, square, 1))


def discounted_sums(
    rollout: Transition, earlier: jax.Array, gamma: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """Of each episode's rewards so far, and the [num_envs] to give as the next `earlier`."""
    goes_on = ~(rollout.terminated | rollout.truncated)
    kept = jnp.concatenate([jnp.ones_like(goes_on[:1]), goes_on[:-1]]) * gamma
    sums = _accumulated(rollout.reward, kept, earlier, False)
    return sums, sums[-1] * goes_on[-1]


def standardised(advantages: jax.Array, shard_mean: Callable[[Any], Any]) -> jax.Array:
    centred = advantages - shard_mean(advantages.mean())
    return centred * jax.lax.rsqrt(shard_mean(jnp.square(centred).mean()) + 1e-16)


def _accumulated(
    terms: jax.Array, factors: jax.Array, start: jax.Array, backwards: bool
) -> jax.Array:
    """Each step's term, plus its factor times the result of the step before."""

    def step(total: jax.Array, now: jax.Array) -> tuple[jax.Array, jax.Array]:
        total = now[0] + now[1] * total
        return total, total

    def scanned(unroll: int, start: jax.Array, both: jax.Array) -> jax.Array:
        return jax.lax.scan(step, start, both, reverse=backwards, unroll=unroll)[1]

    looped, unrolled = (functools.partial(scanned, unroll) for unroll in (1, _UNROLLED))
    both = jnp.stack([terms, factors], axis=1, dtype=jnp.float32)
    return jax.lax.platform_dependent(start, both, cpu=looped, default=unrolled)
