"""Learning from one rollout: several passes over it, each in minibatches."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.learning import loops, optimizer
from jaxrl.learning.loops import Metrics
from jaxrl.learning.packing import Packed
from jaxrl.replay.table import take
from jaxrl_envs import UsageError, count
from jaxrl_envs.settings import Settings


class EpochSettings(Settings):
    epochs: int = count(4, "Passes over each rollout.", le=1000)
    minibatches: int = count(4, "Gradient steps in a pass.", le=2**20)


class Learner(NamedTuple):
    params: Packed
    optimizer_state: Any

    @classmethod
    def of(cls, settings: optimizer.OptimizerSettings, network: Any) -> "Learner":
        params = optimizer.pack(settings, network)
        return cls(params, optimizer.init(settings, params))


def learn(
    key: jax.Array,
    settings: EpochSettings,
    optimizing: optimizer.OptimizerSettings,
    rate: jax.Array,
    gradient_on: Callable[[Any, Any], tuple[Any, Metrics]],
    learner: Learner,
    samples: Any,
    shard_mean: Callable[[Any], Any],
) -> tuple[Learner, Metrics]:
    """A step down `gradient_on(network, minibatch)` for each, and the means of their metrics."""

    def update(learner: Learner, chosen: jax.Array) -> tuple[Learner, Metrics]:
        whole = settings.minibatches == 1
        batch = samples if whole else jax.tree.map(lambda x: take(x, chosen), samples)
        gradient, metrics = gradient_on(learner.params.unpack(), batch)
        gradient = shard_mean(learner.params.like(gradient))
        params, moments, norm = optimizer.step(optimizing, rate, *learner, gradient)
        return Learner(params, moments), metrics | {"grad_norm": norm}

    size = len(jax.tree.leaves(samples)[0])
    learner, metrics = loops.repeat(update, learner, dealt(key, settings, size))
    return learner, metrics | {"learning_rate": rate}


def dealt(key: jax.Array, settings: EpochSettings, size: int) -> jax.Array:
    """[epochs × minibatches, batch]: indices, of which each epoch has every one once.

    Each column's samples go round the minibatches from a random start. So every sample is as likely
    to be in any of them, without the sort of a full shuffle, which can take longer than learning.
    """
    parts, batch = settings.minibatches, size // settings.minibatches
    starts = jax.random.randint(key, (settings.epochs, 1, batch), 0, parts, jnp.int32)
    rows = (starts + jnp.arange(parts, dtype=jnp.int32)[:, None]) % parts
    return (rows * batch + jnp.arange(batch, dtype=jnp.int32)).reshape(-1, batch)


def require_equal_minibatches(agent: Any) -> None:
    """A GRU learns from whole rollouts, so then it is the environments that are divided."""
    name = "num_envs" if agent.recurrent else "num_envs × rollout_steps"
    size = agent.num_envs if agent.recurrent else agent.steps_per_iteration
    if size % agent.minibatches:
        raise UsageError(
            f"{name}, which is {size:,} on each shard, is no multiple of minibatches = "
            f"{agent.minibatches}."
        )
