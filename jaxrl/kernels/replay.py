"""Replaying a traced function on tiles.

This is how a kernel runs the very losses, networks and optimiser that the plain path does: their
trace is replayed here, with each of its operations rewritten as operations on parts.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jaxrl.kernels import tiled
from jaxrl.kernels.tiled import BATCH, ROWS, Shape, Tiled
from jaxrl_envs.short_axes import SHORT

_ELEMENTWISE = {
    *("add", "sub", "mul", "div", "rem", "neg", "abs", "sign", "max", "min", "clamp", "select_n"),
    *("square", "one_minus_square", "integer_pow", "sqrt", "rsqrt", "exp", "log", "tanh"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not"),
}
_STAND_INS: dict[str, Callable[..., Any]] = {  # for what Mosaic lacks
    "add_any": jnp.add,
    "pow": lambda x, y: jnp.exp(jnp.float32(y) * jnp.log(x)),  # Adam's decays are not negative
}
_REDUCTIONS: dict[str, tuple[Any, Any]] = {
    "reduce_sum": (jnp.add, jnp.sum),
    "reduce_max": (jnp.maximum, jnp.max),
    "reduce_min": (jnp.minimum, jnp.min),
}


@dataclasses.dataclass
class Replay:
    """On one tile of a batch. A sum over the batch becomes this tile's estimate of it."""

    is_sample: jax.Array | None = None  # [ROWS, 1], if some rows are only padding
    samples_a_tile: float = ROWS  # on average
    # Each is keyed by an id, and holds the object so that the id stays its own.
    _rounded: dict[Any, Any] = dataclasses.field(default_factory=dict)
    _totals: dict[int, Tiled] = dataclasses.field(default_factory=dict)

    def run(self, jaxpr: Any, *arguments: Tiled) -> list[Tiled]:
        """`arguments` are the trace's constants, and then its inputs."""
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], arguments, strict=True))

        def read(x: Any) -> Tiled:
            dtype = x.aval.dtype
            return _constant(np.asarray(x.val, dtype)) if isinstance(x, Literal) else values[x]

        for equation in jaxpr.eqns:
            inputs, params = [read(x) for x in equation.invars], equation.params
            if equation.primitive.name in ("jit", "custom_jvp_call"):
                results = self._call(params.get("jaxpr") or params["call_jaxpr"], *inputs)
            elif params.get("branches_platforms"):  # the form for no platform in particular
                results = self._call(params["branches"][-1], *inputs[1:])
            else:
                found = self._apply(equation, *inputs)
                results = [found] if isinstance(found, Tiled) else list(found)
                self._follow_totals(inputs, results)
            values.update(zip(equation.outvars, results, strict=True))
        return [read(x) for x in jaxpr.outvars]

    def masked(self, x: Tiled, part: jax.Array, dimension: int, fill: Any = 0) -> jax.Array:
        """A part of `x`, with all its rows or all its columns, and with `fill` as their padding."""
        if (axis := x.axes[dimension]) is None:
            return part
        whole = (x.part_shape[0], 1) if dimension == 0 else (1, x.part_shape[1])
        part = jnp.broadcast_to(part, np.broadcast_shapes(part.shape, whole))
        if x.shape[axis] == BATCH:
            return part if self.is_sample is None else jnp.where(self.is_sample, part, fill)
        if x.shape[axis] == whole[dimension]:
            return part
        return jnp.where(tiled.positions(whole, dimension) < x.shape[axis], part, fill)

    def zero_padded(self, x: Tiled, part: jax.Array) -> jax.Array:
        return self.masked(x, self.masked(x, part, 0), 1)

    def _apply(self, equation: Any, *inputs: Tiled) -> Tiled | Sequence[Tiled]:
        name, params = equation.primitive.name, equation.params
        shape = equation.outvars[0].aval.shape if equation.outvars else ()
        x = inputs[0] if inputs else Tiled((), {})
        match name:
            case "integer_pow" if params["y"] == 1:
                return x
            case _ if name in _ELEMENTWISE:
                return tiled.elementwise(lambda *p: equation.primitive.bind(*p, **params), *inputs)
            case _ if name in _STAND_INS:
                return tiled.elementwise(_STAND_INS[name], *inputs)
            case _ if name in _REDUCTIONS:
                return self._reduced(name, x, params["axes"])
            case "argmax":
                return self._argmax(x, *params["axes"])
            case "dot_general":
                return self._product(x, inputs[1], params["dimension_numbers"], params["precision"])
            case "convert_element_type":
                return tiled.elementwise(lambda p: converted(p, params["new_dtype"]), x)
            case "iota":
                return _iota(shape, params["dimension"])
            case "broadcast_in_dim":
                return tiled.rearranged(x, shape, params["broadcast_dimensions"])
            case "transpose":
                return tiled.rearranged(x, shape, np.argsort(params["permutation"]).tolist())
            case "reshape" | "squeeze":
                return _reshaped(x, shape)
            case "slice" if set(params["strides"] or ()) <= {1}:
                for axis, start in enumerate(params["start_indices"]):
                    x = tiled.sliced(x, axis, start, start + shape[axis])
                return x
            case "split" | "unstack":
                axis = params["axis"]
                ends = itertools.accumulate(params.get("sizes") or [1] * x.shape[axis], initial=0)
                pieces = [tiled.sliced(x, axis, *each) for each in itertools.pairwise(ends)]
                return pieces if name == "split" else [_reshaped(each, shape) for each in pieces]
            case "concatenate":
                return tiled.joined(inputs, params["dimension"])
            case "stack":
                axis = params["axis"]
                one = (*shape[:axis], 1, *shape[axis + 1 :])
                return tiled.joined([_reshaped(each, one) for each in inputs], axis)
            case "pad" if not any(between for *_, between in params["padding_config"]):
                return _padded(x, inputs[1], params["padding_config"])
            case "copy" | "stop_gradient" | "optimization_barrier":
                return inputs
            case "platform_index" | "empty" | "empty2":  # for branches that are not taken
                zero = _constant(np.zeros((), equation.outvars[0].aval.dtype))
                return tiled.rearranged(zero, shape, ())
        raise NotImplementedError(f"a kernel has no form of the operation {name}")

    def _follow_totals(self, inputs: list[Tiled], results: list[Tiled]) -> None:
        """A tile has only its own estimate of a sum over the batch, which no sample may read."""
        has_batch, had_batch = (any(BATCH in x.shape for x in each) for each in (results, inputs))
        is_from_total = any(id(x) in self._totals for x in inputs)
        if is_from_total and has_batch:
            raise NotImplementedError("samples depend on a sum over their batch")
        if is_from_total or (had_batch and not has_batch):
            self._totals |= {id(x): x for x in results}

    def _call(self, closed: Any, *inputs: Tiled) -> list[Tiled]:
        return self.run(closed.jaxpr, *map(_constant, closed.consts), *inputs)

    def _reduced(self, name: str, x: Tiled, axes: Sequence[int]) -> Tiled:
        """Short axes go first, as they need no exchange between threads."""
        combine, reduce = _REDUCTIONS[name]
        kept = [axis for axis in range(len(x.shape)) if axis not in axes]

        def part(index: Shape) -> jax.Array:
            terms = (p for i, p in x.parts.items() if tuple(i[axis] for axis in kept) == index)
            total = functools.reduce(combine, terms)
            for dimension in (each for each in (1, 0) if x.axes[each] in axes):
                limits = np.finfo(np.float32) if total.dtype == np.float32 else np.iinfo(np.int32)
                fill = {"reduce_max": limits.min, "reduce_min": limits.max}.get(name, 0)
                total = reduce(self.masked(x, total, dimension, fill), dimension, keepdims=True)
            return total * (BATCH / self.samples_a_tile) if over_batch else total

        over_batch = any(x.shape[axis] == BATCH for axis in axes)
        leaves_a_column = _is_matrix(x) and x.axes[0] in kept and x.axes[1] in axes
        if (over_batch and name != "reduce_sum") or leaves_a_column:
            raise NotImplementedError(f"no tile can {name} axes {axes} of shape {x.shape}")
        return Tiled.of([x.shape[axis] for axis in kept], part, x.turned and x.axes[0] in kept)

    def _argmax(self, x: Tiled, axis: int) -> Tiled:
        def place_if_best(value: Any, best: Any, place: Any) -> jax.Array:
            return jnp.where(value == best, place, np.int32(x.shape[axis] - 1))

        best = self._reduced("reduce_max", x, [axis])
        best = tiled.rearranged(best, x.shape, [a for a in range(len(x.shape)) if a != axis])
        places = tiled.elementwise(place_if_best, x, best, _iota(x.shape, axis))
        return self._reduced("reduce_min", places, [axis])

    def _product(self, a: Tiled, b: Tiled, numbers: Any, precision: Any) -> Tiled:
        """With three long axes it is the tensor cores'. With fewer it is an exact sum of terms."""
        (summed_a, summed_b), (paired_a, paired_b) = numbers
        free_a, free_b = (
            [axis for axis in range(len(x.shape)) if axis not in (*summed, *paired)]
            for x, summed, paired in ((a, summed_a, paired_a), (b, summed_b, paired_b))
        )
        # The axes of the terms: the result's, and then those that are summed.
        of_a = [*paired_a, *free_a, *[None] * len(free_b), *summed_a]
        of_b = [*paired_b, *[None] * len(free_a), *free_b, *summed_b]

        def spread(x: Tiled, own: list[Any]) -> Tiled:
            sizes = [1 if axis is None else x.shape[axis] for axis in own]
            return tiled.rearranged(x, sizes, [own.index(axis) for axis in range(len(x.shape))])

        a, b = spread(a, of_a), spread(b, of_b)
        shape = list(np.broadcast_shapes(a.shape, b.shape))
        summed = range(len(shape) - len(summed_a), len(shape))
        if sum(size > SHORT for size in shape) < 3:
            return self._reduced("reduce_sum", tiled.elementwise(jnp.multiply, a, b), summed)
        a, b = (b, a) if _is_matrix(a) else (a, b)  # the batch stays on the rows
        (inner,) = (axis for axis in summed if shape[axis] > SHORT)
        shape[inner] = 1
        over_batch, is_exact = a.axes[0] == inner, jax.lax.Precision.HIGHEST in (precision or ())
        multiply = functools.partial(
            jax.lax.dot_general,
            dimension_numbers=(((a.axes.index(inner),), (b.axes.index(inner),)), ((), ())),
            preferred_element_type=jnp.float32,
        )
        # Columns that meet a matrix's rows, or become them, are padded as rows are.
        reach = tiled.padded(a.part_shape[1], ROWS) if b.axes[0] == inner else a.part_shape[1]

        def term(index: Shape) -> jax.Array:
            left = self._operand(a, a.at(index), reach, is_exact)
            right = self._operand(b, b.at(index), b.part_shape[1], is_exact)
            pairs = [*itertools.product(left, right)][:3]  # that of two remainders is negligible
            total = functools.reduce(jnp.add, itertools.starmap(multiply, pairs))
            total = tiled.resized(total, Tiled(tuple(shape), {}).part_shape[1])
            return total * (BATCH / self.samples_a_tile) if over_batch else total

        return self._reduced("reduce_sum", Tiled.of(shape, term), summed)

    def _operand(self, x: Tiled, part: Any, columns: int, is_exact: bool) -> list[jax.Array]:
        """In bfloat16. An exact product also takes what that leaves over, which makes 16 bits."""
        key = id(part), columns, is_exact, *(x.shape[axis] for axis in x.axes if axis is not None)
        if key not in self._rounded:
            whole = tiled.resized(self.zero_padded(x, part), columns)
            halves = [whole.astype(jnp.bfloat16)]
            if is_exact:
                halves.append((whole - jnp.float32(halves[0])).astype(jnp.bfloat16))
            self._rounded[key] = part, halves
        return self._rounded[key][1]


def held_as(dtype: Any) -> Any:
    """Only the operands of products are ever narrower than 32 bits."""
    if jnp.issubdtype(dtype, jnp.floating):
        return np.float32
    return np.int32 if jnp.issubdtype(dtype, jnp.integer) else bool


def converted(part: jax.Array, dtype: Any) -> jax.Array:
    """Mosaic compares and selects truth values, but does not convert them."""
    if part.dtype == (held := held_as(dtype)):
        return part
    if held is bool:
        return part != 0
    return jnp.where(part, held(1), held(0)) if part.dtype == bool else part.astype(held)


def _is_matrix(x: Tiled) -> bool:
    return BATCH not in x.shape and None not in x.axes


def _constant(value: Any) -> Tiled:
    array = np.asarray(value, held_as(np.asarray(value).dtype))
    if max(array.shape, default=0) > SHORT:
        raise NotImplementedError(f"an inner function has a constant of shape {array.shape}")
    return Tiled.of(array.shape, lambda index: jnp.full((1, 1), array[index]))


def _iota(shape: Shape, axis: int) -> Tiled:
    like = Tiled(shape, {})
    if shape[axis] <= SHORT:
        return Tiled.of(shape, lambda index: jnp.full((1, 1), np.int32(index[axis])))
    return Tiled.of(shape, lambda _: tiled.positions(like.part_shape, like.axes.index(axis)))


def _reshaped(x: Tiled, shape: Shape) -> Tiled:
    """Only axes of size 1 can come and go."""
    if [size for size in x.shape if size != 1] != [size for size in shape if size != 1]:
        raise NotImplementedError(f"no tile can be reshaped from {x.shape} to {shape}")
    places = (axis for axis, size in enumerate(shape) if size != 1)
    return tiled.rearranged(x, shape, [None if size == 1 else next(places) for size in x.shape])


def _padded(x: Tiled, fill: Tiled, config: Sequence[Shape]) -> Tiled:
    for axis, (before, after, _) in enumerate(config):
        ends = [
            tiled.rearranged(fill, (*x.shape[:axis], size, *x.shape[axis + 1 :]), ())
            for size in (before, after)
        ]
        x = tiled.joined([ends[0], x, ends[1]], axis) if before or after else x
    return x
