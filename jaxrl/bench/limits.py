"""The most that the hardware at hand can multiply and move, measured through XLA."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.bench.timing import time_divided
from jaxrl.engine import devices
from jaxrl.reports.bench_file import Limits

_REPEATS, _PASSES = 12, 4


def measure() -> Limits:
    """Of one accelerator, or of all the CPU's cores together. Each is the best of its repeats."""
    parts = jax.device_count() if devices.on_cpu() else 1
    side, elements = (1024, 2**26) if devices.on_cpu() else (8192, 2**27)

    def best(work: int, one_pass: Any, start: jax.Array, in_place: bool = False) -> float:
        def passes(start: jax.Array) -> jax.Array:
            return jax.lax.fori_loop(0, _PASSES, lambda _, x: one_pass(x), start)

        timing = time_divided(
            passes,
            (),
            lambda: start,
            parts=parts,
            steps=0,
            repeats=_REPEATS,
            sizes={},
            in_place=in_place,
        )
        return _PASSES * work / min(timing.seconds)

    def flops(dtype: str) -> float:
        # Random, because a chip that multiplies zeros stays cooler and runs faster.
        start = jax.random.normal(jax.random.key(0), (parts * side, side), dtype) / side**0.5
        return best(2 * parts * side**3, lambda x: x @ x, start)

    elements -= elements % parts
    # Otherwise the array would first be copied, which is a pass that is not counted.
    moved = best(8 * elements, lambda x: x + 1, jnp.zeros(elements, jnp.float32), in_place=True)
    return Limits(float32_flops=flops("float32"), bfloat16_flops=flops("bfloat16"), bytes=moved)
