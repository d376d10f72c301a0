"""An iteration's gradient steps, described so that a loop or a single kernel can take them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxrl.learning import loops
from jaxrl.learning.loops import Metrics
from jaxrl.learning.packing import Packed


class Update(NamedTuple):
    """A gradient step of a *learner*, which is any pytree of weights and optimisers' states."""

    # From the learner to the parameters that it trains, and their optimiser's state.
    trained: Callable[[Any], tuple[Packed, Any]]
    # From the learner and a batch to their gradient and any extras, all means over the samples.
    gradient: Callable[[Any, Any], tuple[Any, Any]]
    # From the learner, that gradient packed and those extras, to the next learner and metrics.
    apply: Callable[[Any, Packed, Any], tuple[Any, Metrics]]
    times: int = 1


class Cycle(NamedTuple):
    """Updates in turn, each starting from the cycle's first batch, and then `finish`."""

    updates: tuple[Update, ...]
    finish: Callable[[Any], Any] = lambda learner: learner

    @property
    def batches(self) -> int:
        return max(update.times for update in self.updates)


def repeat(
    cycle: Cycle, learner: Any, batches: Any, shard_mean: Callable[[Any], Any]
) -> tuple[Any, Metrics]:
    """As many cycles as there are batches for, and the means of their metrics."""

    def step(update: Update, learner: Any, batch: Any) -> tuple[Any, Metrics]:
        gradient, extras = update.gradient(learner, batch)
        return update.apply(learner, shard_mean(update.trained(learner)[0].like(gradient)), extras)

    def once(learner: Any, samples: Any) -> tuple[Any, Metrics]:
        metrics: Metrics = {}
        for update in cycle.updates:
            own = jax.tree.map(functools.partial(first_batches, update.times), samples)
            learner, more = loops.repeat(functools.partial(step, update), learner, own)
            metrics |= more
        return cycle.finish(learner), metrics

    def first_batches(count: int, x: jax.Array) -> jax.Array:
        return x.reshape(cycle.batches, -1, *x.shape[1:])[:count]

    # With an axis of its own for a cycle's only batch, a GPU would launch a copy of it.
    cycles = jax.tree.map(lambda x: x.reshape(len(x) // cycle.batches, -1, *x.shape[2:]), batches)
    return loops.repeat(once, learner, cycles)
