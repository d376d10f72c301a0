"""The fused learner: all of an iteration's gradient steps, as one kernel for each member.

It knows no algorithm. It traces the functions of a `Cycle`, which the plain path calls too, and
lays their arrays and operations out for one multiprocessor.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.kernels import memory as laid
from jaxrl.kernels.memory import GRADIENT, MOMENTS, STATE, Memory, Place
from jaxrl.kernels.routines import Routine, routine, trace
from jaxrl.kernels.support import refusal
from jaxrl.kernels.tiled import COLUMNS, WIDEST
from jaxrl.learning.loops import Metrics
from jaxrl.learning.packing import Packed
from jaxrl.learning.updates import Cycle

SHARED_BYTES = 227 * 1024  # the most that Hopper gives a block
REDUCTION_BYTES = 2048  # through which its warps add up their sums
_ROW_BYTES = 4 * COLUMNS


class Stage(NamedTuple):
    sums: list[Place]  # which start from zero
    gradient: Routine  # of one tile
    apply: Routine
    times: int


class Kernel(NamedTuple):
    stages: list[Stage]
    finish: Routine
    cycles: int
    rows: dict[str, int]  # of each buffer in shared memory. The moments' may stay out of it

    @property
    def shared_bytes(self) -> int:
        operands = (
            sum(2 * math.prod(shape) for _, shape in stage.gradient.buffers)
            for stage in self.stages
        )
        return _ROW_BYTES * sum(self.rows.values()) + max(operands) + REDUCTION_BYTES


def repeat(cycle: Cycle, learner: Any, batches: Any) -> tuple[Any, Metrics]:
    """What `updates.repeat` gives, but for rounding. Each sample's arrays arrive flattened."""
    from jaxrl.kernels import mosaic

    memory = Memory()
    samples, kernel, metrics = _laid_out(memory, cycle, learner, batches)

    @jax.custom_jvp
    def launch(start: jax.Array, *samples: jax.Array) -> jax.Array:
        return mosaic.launch(kernel, start, *samples)

    @launch.defjvp
    def _(*_: Any) -> Any:
        raise refusal("be differentiated. Take no gradient through training")

    after, structure = (
        memory.scattered(launch(memory.gathered(), *samples)),
        jax.tree.structure(learner),
    )
    means = {name: after[source] / times for name, (source, times) in metrics.items()}
    return structure.unflatten(after[: structure.num_leaves]), means


def _laid_out(
    memory: Memory, cycle: Cycle, learner: Any, batches: Any
) -> tuple[list[jax.Array], Kernel, dict[str, tuple[int, int]]]:
    """The samples and the kernel; and for each metric, its source and how many terms it has."""
    by_leaf, by_chunk = _stored(memory, cycle, learner)
    samples, (batch, is_sample) = laid.samples(batches)
    updates, size = jax.tree.leaves(batches)[0].shape[:2]
    stages, metrics, cycles, gradient_rows = [], {}, updates // cycle.batches, 0
    for update in cycle.updates:
        scratch, traced = Memory(), trace(memory, update.gradient, by_leaf, batch)
        gradient = scratch.parameters(update.trained(learner)[0], GRADIENT, is_sum=True)
        extras = jax.tree.map(
            lambda x: memory.array(np.zeros(x.shape, x.dtype), True), traced.results[1]
        )
        summing = routine(traced, (gradient.leaves.arrays[1:], extras), size, is_sample)
        gradient_rows = max(gradient_rows, scratch.rows(GRADIENT))

        traced, sums = trace(memory, update.apply, by_chunk, gradient.chunks, extras), {}
        for name in traced.results[1]:
            metrics[name] = len(memory.sources), cycles * update.times
            sums[name] = memory.array(np.float32(0), is_sum=True)
        zeroed = [
            p for x in jax.tree.leaves((gradient.chunks, extras)) for p in x.places.parts.values()
        ]
        stages.append(Stage(zeroed, summing, routine(traced, (by_chunk, sums)), update.times))
    finish = routine(trace(memory, cycle.finish, by_chunk), by_chunk)

    rows = {STATE: memory.rows(STATE), GRADIENT: gradient_rows}
    for resident in (rows | {MOMENTS: memory.rows(MOMENTS)}, rows):
        if (kernel := Kernel(stages, finish, cycles, resident)).shared_bytes <= SHARED_BYTES:
            return samples, kernel, metrics
    raise _too_large(kernel.shared_bytes)


def _stored(memory: Memory, cycle: Cycle, learner: Any) -> tuple[Any, Any]:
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
            return None, memory.parameters(owners[id(x)].replace(arrays=x), MOMENTS).chunks.arrays
        return (memory.array(x),) * 2

    by_leaf, by_chunk = zip(*map(views, parts), strict=True)
    return structure.unflatten(by_leaf), structure.unflatten(by_chunk)


def _is_parameters(x: Any) -> bool:
    """An optimiser's moments are lists, of the same shapes as its parameters' arrays."""
    return isinstance(x, Packed | list)


def _too_large(needed: int) -> Exception:
    return refusal(
        f"hold these networks: they need at least {needed // 1024:,} KiB of shared memory, and a "
        f"multiprocessor has {SHARED_BYTES // 1024}. Make hidden smaller"
    )
