"""The fused learner: all of an iteration's gradient steps, as one kernel for each member.

It knows no algorithm. It traces the functions of a `Cycle`, which the plain path calls too, and
lays their arrays and operations out for one multiprocessor.
"""

from typing import Any

import jax
import numpy as np

from jaxrl.kernels.memory import GRADIENT, MOMENTS, STATE, Memory, Samples, Stored, places_of
from jaxrl.kernels.routines import SHARED_BYTES, Kernel, Stage, routine, trace
from jaxrl.kernels.support import refusal
from jaxrl.kernels.tiled import WIDEST
from jaxrl.learning.loops import Metrics
from jaxrl.learning.packing import Packed
from jaxrl.learning.updates import Cycle


def repeat(cycle: Cycle, learner: Any, batches: Any) -> tuple[Any, Metrics]:
    """What `updates.repeat` gives, but for rounding. Each sample's arrays arrive flattened."""
    memory, samples = Memory(), Samples.of(batches)
    try:
        kernel, metrics = _laid_out(memory, cycle, learner, samples)
    except NotImplementedError as error:
        raise refusal(f"take this agent's updates: {error}. Write them without it") from None

    @jax.custom_jvp
    def launch(start: jax.Array, *samples: jax.Array) -> jax.Array:
        from jaxrl.kernels import mosaic

        return mosaic.launch(kernel, start, *samples)

    @launch.defjvp
    def _(*_: Any) -> Any:
        raise refusal("be differentiated. Take no gradient through training")

    after = memory.scattered(launch(memory.gathered(), *samples.arrays))
    means = {name: after[source] / terms for name, (source, terms) in metrics.items()}
    leaves, structure = jax.tree.flatten(learner)  # they are the first sources
    return jax.tree.unflatten(structure, after[: len(leaves)]), means


def _laid_out(
    memory: Memory, cycle: Cycle, learner: Any, samples: Samples
) -> tuple[Kernel, dict[str, tuple[int, int]]]:
    """The kernel; and for each metric, which source is its sum, and of how many terms."""

    def new_sum(like: Any) -> Stored:
        return memory.array(np.zeros(like.shape, like.dtype), is_sum=True)

    by_leaf, by_chunk = _stored(memory, cycle, learner)
    stages, metrics, cycles = [], {}, len(samples.arrays[0]) // cycle.batches
    rows = {GRADIENT: 0}
    for update in cycle.updates:
        scratch, traced = Memory(), trace(memory, update.gradient, by_leaf, samples.tile)
        leaves, gradient = scratch.parameters(update.trained(learner)[0], GRADIENT, is_sum=True)
        rows[GRADIENT] = max(rows[GRADIENT], scratch.rows(GRADIENT))
        extras = jax.tree.map(new_sum, traced.results[1])
        summing = routine(traced, (leaves.arrays[1:], extras), samples)

        traced, sums = trace(memory, update.apply, by_chunk, gradient, extras), {}
        for name, like in traced.results[1].items():
            metrics[name] = len(memory.sources), cycles * update.times
            sums[name] = new_sum(like)
        applying = routine(traced, (by_chunk, sums))
        stages.append(Stage(places_of((gradient, extras)), summing, applying, update.times))
    finish = routine(trace(memory, cycle.finish, by_chunk), by_chunk)

    rows[STATE] = memory.rows(STATE)
    for shared in (rows | {MOMENTS: memory.rows(MOMENTS)}, rows):
        if (kernel := Kernel(stages, finish, cycles, shared)).shared_bytes <= SHARED_BYTES:
            return kernel, metrics
    raise _too_large(kernel.shared_bytes)


def _stored(memory: Memory, cycle: Cycle, learner: Any) -> tuple[Any, ...]:
    """The learner with its parameters leaf by leaf, and with them and its moments in chunks."""
    owners = {
        id(moments): params
        for params, state in (update.trained(learner) for update in cycle.updates)
        for moments in jax.tree.leaves(state, _is_parameters)
    }
    parts, structure = jax.tree.flatten(learner, _is_parameters)
    networks = [x for x in parts if isinstance(x, Packed)]
    if (width := max(n for x in networks for shape, _ in x.types for n in shape)) > WIDEST:
        raise refusal(f"multiply rows of {width:,} numbers. Keep inputs and layers to {WIDEST}")
    if (needed := 4 * sum(x.size for x in jax.tree.leaves(networks))) > SHARED_BYTES:
        raise _too_large(needed)  # before tracing what cannot fit

    def views(x: Any) -> tuple[Any, Any]:
        if isinstance(x, Packed):
            return memory.parameters(x)
        if isinstance(x, list):
            return None, memory.parameters(owners[id(x)].replace(arrays=x), MOMENTS)[1].arrays
        return (memory.array(x),) * 2

    return tuple(jax.tree.unflatten(structure, x) for x in zip(*map(views, parts), strict=True))


def _is_parameters(x: Any) -> bool:
    """An optimiser's moments are lists, of the same shapes as its parameters' arrays."""
    return isinstance(x, Packed | list)


def _too_large(needed: int) -> Exception:
    return refusal(
        f"hold these networks: they need at least {needed // 1024:,} KiB of shared memory, and a "
        f"multiprocessor has {SHARED_BYTES // 1024}. Make hidden smaller"
    )
