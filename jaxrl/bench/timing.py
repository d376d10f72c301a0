"""Timing a program. Compilation is reported apart, and the time is a median."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxrl.bench.arithmetic import Load, load_of
from jaxrl.bench.census import Census
from jaxrl.engine import devices


class Timing(NamedTuple):
    steps: int
    seconds: list[float]
    compile_seconds: float
    devices: int
    peak_bytes: int
    load: Load
    sizes: dict[str, Any]  # all that decides the work
    sample: Callable[[], Any]  # runs a piece of it that is short enough to trace
    returns: list[float] | None = None  # of the last policies, over all repeats; NaN if diverged
    census: Callable[[], Census] | None = None  # of an iteration of training, on a GPU

    @property
    def steps_per_second(self) -> float:
        return self.steps / statistics.median(self.seconds)


def time_divided(
    function: Callable[..., Any],
    common: tuple[Any, ...],
    divided: Any,
    *,
    parts: int,
    steps: int,
    repeats: int,
    sizes: dict[str, Any],
    in_place: bool = False,
) -> Timing:
    """Time `function(*common, share)`, where each of `parts` devices has a share of `divided`.

    `in_place` donates the share, and gives each call the result of the one before.
    """
    mesh = jax.sharding.Mesh(jax.devices()[:parts], "parts")
    specs = (*[jax.P()] * len(common), jax.P("parts"))
    arguments = [
        jax.device_put(argument, jax.NamedSharding(mesh, spec))
        for argument, spec in zip((*common, divided), specs, strict=True)
    ]
    mapped = jax.shard_map(
        function, mesh=mesh, in_specs=specs, out_specs=specs[-1], check_vma=False
    )
    began = time.perf_counter()
    traced = jax.jit(mapped, donate_argnums=[len(common)] * in_place).trace(*arguments)
    program = traced.lower().compile(devices.compiler_options(one_core_each=parts > 1))
    compile_seconds, seconds = time.perf_counter() - began, []

    def call() -> Any:
        result = program(*arguments)
        if in_place:
            arguments[-1] = result
        return result

    for _ in range(1 + repeats):
        began = time.perf_counter()
        jax.block_until_ready(call())
        seconds.append(time.perf_counter() - began)
    return Timing(
        steps,
        seconds[1:],
        compile_seconds,
        parts,
        parts * devices.planned_bytes(program),
        load_of(traced.jaxpr.jaxpr).times(parts),
        sizes,
        call,
    )
