"""A function of stored arrays, as the order in which a kernel loads, computes and stores parts."""

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Literal

from jaxrl.kernels.memory import Memory, Place, Samples, Stored, places_of
from jaxrl.kernels.replay import Replay, held_as
from jaxrl.kernels.tiled import COLUMNS, ROWS, Shape, Tiled

SHARED_BYTES = 227 * 1024  # the most that Hopper gives a block
REDUCTION_BYTES = 2048  # through which its warps add up their sums


class Step(NamedTuple):
    equations: list[Any]  # those that its value needs, and that no earlier step has run
    value: Any  # a variable of the trace
    place: Place | None  # None for an operand, which goes where the tensor cores read it


class Routine(NamedTuple):
    inputs: dict[Any, Place]  # by their variables
    before: list[Step]  # the operands that all tiles of a batch share
    steps: list[Step]
    operands: dict[tuple[Any, int], tuple[Any, Shape]]  # by variable and side, a buffer's key

    @property
    def buffers(self) -> list[tuple[Any, Shape]]:
        return list(dict.fromkeys(self.operands.values()))


class Stage(NamedTuple):
    """An `Update`."""

    sums: list[Place]  # which start from zero
    gradient: Routine  # adds one tile's share to them
    apply: Routine
    times: int


class Kernel(NamedTuple):
    stages: list[Stage]
    finish: Routine
    cycles: int
    rows: dict[str, int]  # of each buffer in shared memory. The moments' may stay out of it

    @property
    def shared_bytes(self) -> int:
        operands = max(sum(math.prod(s) for _, s in each.gradient.buffers) for each in self.stages)
        return 4 * COLUMNS * sum(self.rows.values()) + 2 * operands + REDUCTION_BYTES


class Traced(NamedTuple):
    jaxpr: Any
    inputs: list[Stored]  # its constants, and then its arguments
    results: Any  # their shapes


def trace(memory: Memory, function: Callable[..., Any], *arguments: Any) -> Traced:
    """What `function` closes over, such as a traced learning rate, is stored as well."""
    shapes = jax.tree.map(lambda x: x.like, arguments)
    closed, results = jax.make_jaxpr(function, return_shape=True)(*shapes)
    constants = [memory.array(jnp.asarray(x)) for x in closed.consts]
    return Traced(closed.jaxpr, constants + jax.tree.leaves(arguments), results)


def routine(traced: Traced, results: Any, samples: Samples | None = None) -> Routine:
    """It stores each result that has changed in `results`, which are `Stored` too.

    Given `samples`, it gives one tile's share of each result instead.
    """
    size, is_sample = (samples.batch_size, samples.is_sample) if samples else (ROWS, None)
    inputs = list(dict.fromkeys(places_of((traced.inputs, is_sample))))
    tiles, outputs = -(-size // ROWS), list[Place]()

    def on_parts(*parts: jax.Array) -> list[jax.Array]:
        loaded, found = dict(zip(inputs, parts, strict=True)), []

        def load(x: Stored) -> Tiled:
            return Tiled.of(x.places.shape, lambda index: loaded[x.places.at(index)])

        replay = Replay(load(is_sample).at([0]) if is_sample else None, size / tiles)
        computed = replay.run(traced.jaxpr, *map(load, traced.inputs))
        for x, stored in zip(computed, jax.tree.leaves(results), strict=True):
            if x.turned:
                raise NotImplementedError("a gradient is transposed")
            for index, place in stored.places.parts.items():
                if (part := x.at(index)) is not loaded.get(place):
                    outputs.append(place)
                    found.append(replay.zero_padded(x, part * (1 / tiles) if tiles > 1 else part))
        return found

    with jax.disable_jit():  # so that the trace is flat
        shapes = [jax.ShapeDtypeStruct(place.shape, held_as(place.dtype)) for place in inputs]
        jaxpr = jax.make_jaxpr(on_parts)(*shapes).jaxpr
    return _scheduled(jaxpr, dict(zip(jaxpr.invars, inputs, strict=True)), outputs)


def staged(equation: Any) -> list[int]:
    """Which operands of an equation must be in shared memory: all but a product's plain left."""
    if equation.primitive.name != "dot_general":
        return []
    return [1] if equation.params["dimension_numbers"][0][0] == (1,) else [0, 1]


def _scheduled(jaxpr: Any, inputs: dict[Any, Place], outputs: list[Place]) -> Routine:
    """Each result is finished and stored before the next is begun, to hold few registers."""
    makers = {x: number for number, each in enumerate(jaxpr.eqns) for x in each.outvars}

    def needs(values: Iterable[Any], known: Collection[Any] = ()) -> set[int]:
        numbers, pending = set[int](), list(values)
        while pending:
            x = pending.pop()
            if isinstance(x, Literal) or x in known or x in inputs or makers[x] in numbers:
                continue
            numbers.add(makers[x])
            pending += jaxpr.eqns[makers[x]].invars
        return numbers

    def steps(results: Iterable[tuple[Any, Place | None]], known: Collection[Any]) -> list[Step]:
        done, found = set[int](), []
        for value, place in results:
            fresh = sorted(needs([value], known) - done)
            done.update(fresh)
            found.append(Step([jaxpr.eqns[number] for number in fresh], value, place))
        return found

    varying = {x for x, place in inputs.items() if isinstance(place.buffer, int)}
    operands = {}
    live = [jaxpr.eqns[number] for number in sorted(needs(jaxpr.outvars))]
    for each in live:
        if any(x in varying for x in each.invars if not isinstance(x, Literal)):
            varying.update(each.outvars)
        for side in staged(each):
            x = each.invars[side]
            operands[x, side] = (side if x in varying else x, x.aval.shape)
    shared = list(dict.fromkeys(x for x, _ in operands if x not in varying))

    # An optimiser goes chunk by chunk, and gradients from the last layer to the first.
    ordered = list(zip(jaxpr.outvars, outputs, strict=True))
    ordered.sort(key=lambda result: (result[1].chunk, len(needs(result[:1]))))
    used = {x for each in live for x in each.invars if not isinstance(x, Literal)}
    inputs = {x: place for x, place in inputs.items() if x in used or x in jaxpr.outvars}
    return Routine(inputs, steps([(x, None) for x in shared], ()), steps(ordered, shared), operands)
