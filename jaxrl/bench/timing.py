"""Timing a program. Compilation is reported apart, and the time is a median."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from jaxrl.bench.arithmetic import Load, load_of
from jaxrl.bench.census import Census
from jaxrl.engine import devices

NEEDS_NO_WARM_UP = 0.5  # seconds; what a first run must load is lost in a run this long


class Repeat(NamedTuple):
    """The work, done over and over until it has lasted long enough to time."""

    seconds: float  # for doing it once
    returns: Sequence[float] = ()


class Timing(NamedTuple):
    steps: int
    seconds: list[float]
    compile_seconds: float
    devices: int
    peak_bytes: int
    load: Load
    sizes: dict[str, Any]  # all that decides the work
    repeat: Callable[[float], Repeat]  # times it again, for at least these seconds
    sample: Callable[[], Any]  # runs a piece of it that is short enough to trace
    returns: list[float] | None = None  # of the last policies, over all repeats; NaN if diverged
    census: Callable[[], Census] | None = None  # of an iteration of training, on a GPU

    @property
    def steps_per_second(self) -> float:
        return self.steps / statistics.median(self.seconds)


def time_program(
    function: Callable[..., Any],
    make_arguments: Callable[[], Sequence[Any]],
    *,
    steps: int,
    repeats: int,
    sizes: dict[str, Any],
    parts: int = 1,
    in_place: bool = False,
) -> Timing:
    """Time `function`, which runs on `parts` devices.

    Each later `repeat` makes its own arguments, so that the devices hold nothing in between.
    `in_place` donates the last argument, and gives each call the result of the one before.
    """
    arguments = list(jax.block_until_ready(make_arguments()))
    began = time.perf_counter()
    traced = jax.jit(function, donate_argnums=[len(arguments) - 1] * in_place).trace(*arguments)
    program = traced.lower().compile(devices.compiler_options(one_core_each=parts > 1))
    compile_seconds, peak = time.perf_counter() - began, parts * devices.planned_bytes(program)
    if devices.on_cpu() and peak > devices.free_memory():  # a GPU raises, but a host is killed
        raise devices.OutOfMemory(f"The program's {peak:,} bytes do not fit in memory.")

    def run(arguments: list[Any], calls: int) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            result = program(*arguments)
            if in_place:
                arguments[-1] = result
        jax.block_until_ready(result)
        return time.perf_counter() - began

    def repeat(at_least: float) -> Repeat:
        arguments = list(jax.block_until_ready(make_arguments()))
        calls, seconds = 1, run(arguments, 1)
        while seconds < at_least:
            more = math.ceil(calls * (at_least / seconds - 1))
            calls, seconds = calls + more, seconds + run(arguments, more)
        return Repeat(seconds / calls)

    seconds = [first] if (first := run(arguments, 1)) >= NEEDS_NO_WARM_UP else []
    return Timing(
        steps,
        seconds + [run(arguments, 1) for _ in range(len(seconds), repeats)],
        compile_seconds,
        parts,
        peak,
        load_of(traced.jaxpr.jaxpr).times(parts),
        sizes,
        repeat,
        lambda: program(*make_arguments()),
    )


def time_divided(
    function: Callable[..., Any],
    common: tuple[Any, ...],
    make_divided: Callable[[], Any],
    *,
    parts: int,
    **options: Any,
) -> Timing:
    """Time `function(*common, share)`, where each of `parts` devices has a share of the rest."""
    mesh = jax.sharding.Mesh(jax.devices()[:parts], "parts")
    specs = (*[jax.P()] * len(common), jax.P("parts"))

    def make_arguments() -> list[Any]:
        return [
            jax.device_put(argument, jax.NamedSharding(mesh, spec))
            for argument, spec in zip((*common, make_divided()), specs, strict=True)
        ]

    mapped = jax.shard_map(
        function, mesh=mesh, in_specs=specs, out_specs=specs[-1], check_vma=False
    )
    return time_program(mapped, make_arguments, parts=parts, **options)
