"""The fused learner's kernel, in Pallas's Mosaic GPU. One warpgroup trains one member.

A part is a value in the registers of the warpgroup's 128 threads, without its axes of size 1.
Mosaic puts a barrier on both sides of every store, so no other is needed.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu
from jax.extend.core import Literal

from jaxrl.kernels.memory import MOMENTS, STATE, Place, in_chunks
from jaxrl.kernels.replay import converted, held_as
from jaxrl.kernels.routines import REDUCTION_BYTES, Kernel, Routine, Stage, Step, staged
from jaxrl.kernels.tiled import COLUMNS, Shape

plgpu: Any = mosaic_gpu  # its signatures differ in the oldest JAX, which types are checked against
Refs = dict[Any, Any]


def launch(kernel: Kernel, start: jax.Array, *samples: jax.Array) -> jax.Array:
    """The state and the moments after all cycles. Under `vmap`, each member gets a block."""

    def fused_learner(start: Any, *refs: Any, **shared: Any) -> None:
        *samples, end = refs
        before, after = ({STATE: x, MOMENTS: x.at[kernel.rows[STATE] :]} for x in (start, end))
        rows = {STATE: kernel.rows[STATE], MOMENTS: start.shape[0] - kernel.rows[STATE]}
        buffers = after | shared
        _copy(before, buffers, rows)

        @pl.loop(0, kernel.cycles)
        def _(cycle: jax.Array) -> None:
            first = cycle * (samples[0].shape[0] // kernel.cycles)
            for stage in kernel.stages:
                pl.loop(0, stage.times)(functools.partial(_update, stage, buffers, samples, first))
            _run(kernel.finish, kernel.finish.steps, buffers)

        _copy(buffers, after, {name: rows[name] for name in rows if name in shared})

    return plgpu.kernel(
        fused_learner,
        out_type=jax.ShapeDtypeStruct(start.shape, start.dtype),
        scratch_types={x: plgpu.SMEM((n, COLUMNS), jnp.float32) for x, n in kernel.rows.items()},
        compiler_params=plgpu.CompilerParams(
            lowering_semantics=plgpu.LoweringSemantics.Lane,  # layouts are given, not solved for
            reduction_scratch_bytes=REDUCTION_BYTES,
        ),
    )(start, *samples)


def _update(stage: Stage, buffers: Refs, samples: list[Any], first: Any, number: Any) -> None:
    """Sum the gradient over the tiles of one batch, and step down it."""
    for place in stage.sums:
        _store(buffers, place, _spread(jnp.float32(0), (1, 1), place.shape))
    summing, tiling = stage.gradient, (plgpu.TilingTransform((8, 16)), plgpu.SwizzleTransform(32))

    def sum_tiles(*operands: Any) -> None:
        refs = buffers | dict(zip(summing.buffers, operands, strict=True))
        _run(summing, summing.before, refs)

        @pl.loop(0, samples[0].shape[1])
        def _(tile: jax.Array) -> None:
            own = {i: each.at[first + number, tile] for i, each in enumerate(samples)}
            _run(summing, summing.steps, refs | own)

    types = [plgpu.SMEM(shape, jnp.bfloat16, transforms=tiling) for _, shape in summing.buffers]
    pl.run_scoped(sum_tiles, *types)
    _run(stage.apply, stage.apply.steps, buffers)


def _run(routine: Routine, steps: list[Step], refs: Refs) -> None:
    # Samples come from far away, so they are all asked for first.
    early = routine.inputs.items() if 0 in refs else ()
    values = {x: _load(refs, place) for x, place in early if place.buffer == 0}
    held_at = {place: x for x, place in routine.inputs.items()}
    shared = {step.value for step in routine.before}

    def read(x: Any) -> Any:
        if isinstance(x, Literal):
            return x.val
        if x in values:
            return values[x]
        value = _load(refs, place := routine.inputs[x])
        if not place.shape[0] == 1 < place.shape[1]:  # a vector takes too many registers to keep
            values[x] = value
        return value

    def publish(ref: Any, x: Any) -> None:
        """Put an operand where the tensor cores read it."""
        ref[...] = read(x)
        plgpu.commit_smem()

    def operand(equation: Any, side: int) -> Any:
        x = equation.invars[side]
        if side not in staged(equation):
            return read(x)
        ref = refs[routine.operands[x, side]]
        (inner,) = equation.params["dimension_numbers"][0][side]
        if x not in shared:
            publish(ref, x)
        return ref.transpose((1, 0)) if inner == side else ref

    for equations, value, place in steps:
        for each in equations:
            if staged(each):
                values[each.outvars[0]] = _product(operand(each, 0), operand(each, 1))
            else:
                values[each.outvars[0]] = _apply(each, *map(read, each.invars))
        if place is None:
            publish(refs[value, value.aval.shape], value)
            continue
        if place in held_at:
            read(held_at[place])  # a later step may need what is about to be replaced
        _store(refs, place, _load(refs, place) + read(value) if place.is_sum else read(value))


def _product(a: Any, b: Any) -> jax.Array:
    def multiply(accumulator: Any) -> jax.Array:
        plgpu.wgmma(accumulator, a, b)
        return accumulator[...]

    return pl.run_scoped(multiply, plgpu.ACC((a.shape[0], b.shape[1]), jnp.float32))


def _apply(equation: Any, *inputs: Any) -> Any:
    """An operation on parts, on their values."""
    params, shape = equation.params, equation.outvars[0].aval.shape
    given = equation.invars[0].aval.shape if inputs else ()
    match equation.primitive.name:
        case "broadcast_in_dim":  # from a number or a part, or only to keep a reduction's axis
            return inputs[0] if len(given) == 1 else _spread(inputs[0], given or (1, 1), shape)
        case "iota":
            return plgpu.layout_cast(jax.lax.iota(jnp.int32, max(shape)), _layout(shape))
        case "reduce_sum" | "reduce_max" | "reduce_min":
            params = params | {"axes": params["axes"] if min(given) > 1 else (0,)}
        case "slice":
            return inputs[0][..., : shape[1]]
        case "concatenate":
            return jnp.concatenate(inputs, axis=-1)
    return equation.primitive.bind(*inputs, **params)


def _spread(value: Any, given: Shape, shape: Shape) -> Any:
    if given == shape:
        return value
    axes = [axis for axis, size in enumerate(given) if size > 1]
    wider = jax.lax.broadcast_in_dim(value, [size for size in shape if size > 1], axes)
    return plgpu.layout_cast(wider, _layout(shape))


def _layout(shape: Shape) -> Any:
    whole = plgpu.Layout.WGMMA
    return whole.reduce(shape.index(1)) if 1 in shape else whole


def _load(refs: Refs, place: Place) -> Any:
    ref, (rows, columns) = refs[place.buffer], place.shape
    load = functools.partial(plgpu.load, layout=_layout(place.shape), optimized=False)
    if isinstance(place.buffer, int):
        return converted(load(ref if columns > 1 else ref.at[place.row]), place.dtype)
    if columns == 1:
        return _as_type(ref[place.row, 0], held_as(place.dtype))
    if rows == 1:
        return jnp.concatenate([load(ref.at[place.row + i]) for i in range(place.rows)])
    strips = load(ref.at[place.row : place.row + place.rows])
    return jnp.concatenate([strips[i : i + rows] for i in range(0, place.rows, rows)], axis=1)


def _store(refs: Refs, place: Place, value: Any) -> None:
    ref, (rows, columns) = refs[place.buffer], place.shape
    if columns == 1:
        ref[place.row, 0] = _as_type(value, jnp.float32)
        return
    strips = [value[..., i : i + COLUMNS] for i in range(0, columns, COLUMNS)]
    if rows > 1:
        ref[place.row : place.row + place.rows] = jnp.concatenate(strips)
    else:
        for i, strip in enumerate(strips):
            ref[place.row + i] = strip


def _as_type(number: Any, dtype: Any) -> Any:
    return number if number.dtype == dtype else jax.lax.bitcast_convert_type(number, dtype)


def _copy(source: Refs, target: Refs, rows: dict[str, int]) -> None:
    for name, count in rows.items():
        for place in in_chunks(name, 0, count):
            _store(target, place, _load(source, place))
