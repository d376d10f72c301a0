"""Timing a peer under whichever compiler options suit it best."""

import json
import os
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

# The sets to choose from: none, and each that jaxrl uses.
OPTIONS = json.loads(os.environ.get("PEER_COMPILER_OPTIONS", "[{}]"))


class Compiled(NamedTuple):
    program: Any
    options: dict[str, Any]
    compile_seconds: float


def compiled(function: Any, *arguments: Any) -> Compiled:
    """`function` is jitted. Each candidate's trial is the better of two runs."""
    began = time.perf_counter()
    lowered = function.lower(*arguments)
    lowering, candidates = time.perf_counter() - began, []
    for options in OPTIONS:
        began = time.perf_counter()
        program = lowered.compile(options)
        candidates.append(Compiled(program, options, lowering + time.perf_counter() - began))
    if len(candidates) == 1:
        return candidates[0]
    return min(candidates, key=lambda each: min(seconds(each.program, 2, arguments)))


def seconds(program: Any, repeats: int, arguments: Sequence[Any]) -> list[float]:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        jax.block_until_ready(program(*arguments))
        times.append(time.perf_counter() - began)
    return times
