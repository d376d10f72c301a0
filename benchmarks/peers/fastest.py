"""Timing a peer on its devices, under whichever compiler options suit it best."""

import itertools
import json
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

# The sets to choose from: none, and each that jaxrl uses.
OPTIONS = json.loads(os.environ.get("PEER_COMPILER_OPTIONS", "[{}]"))
SHARDS = "shards"  # of one seed, each with its part of the environments and the batch


class Compiled(NamedTuple):
    program: Any
    options: dict[str, Any]
    compile_seconds: float


def compiled(function: Any, *arguments: Any) -> Compiled:
    """`function` is jitted."""
    began = time.perf_counter()
    lowered = function.lower(*arguments)
    lowering, candidates = time.perf_counter() - began, []
    for options in OPTIONS:
        began = time.perf_counter()
        program = lowered.compile(options)
        candidates.append(Compiled(program, options, lowering + time.perf_counter() - began))
    return _fastest(candidates, lambda each: _trial(each.program, arguments))


def _fastest(candidates: Sequence[Any], trial: Callable[[Any], float]) -> Any:
    return candidates[0] if len(candidates) == 1 else min(candidates, key=trial)


def _trial(program: Any, arguments: Sequence[Any]) -> float:
    """The better of two runs, unless one is so long that warming up cannot matter."""
    (first,) = seconds(program, 1, arguments)
    return first if first > 1 else min(first, *seconds(program, 1, arguments))


def seconds(program: Any, repeats: int, arguments: Sequence[Any]) -> list[float]:
    return [run(program, arguments)[0] for _ in range(repeats)]


def run(program: Any, arguments: Sequence[Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = jax.block_until_ready(program(*arguments))
    return time.perf_counter() - began, result


class Loop(NamedTuple):
    run: Callable[..., Any]  # one seed, from its key
    score: Callable[[Any], jax.Array] | None = None  # the mean return of what `run` gave


def timed(
    loop_for: Callable[[int], Loop],
    repeats: int,
    seeds: int = 1,
    layouts: Sequence[bool] = (False,),
    grid: dict[str, list[float]] | None = None,
    hlo: str | None = None,
) -> dict[str, Any]:
    """In the fastest of `layouts`, which say whether the work is spread over all devices.

    `loop_for` takes the number of shards that a seed has. `grid` gives the loop further arguments,
    in order, and every seed runs at each of its points.
    """
    candidates = []
    with ThreadPoolExecutor() as compilers:
        for sharded in layouts:
            loop = loop_for(jax.device_count() if sharded and seeds == 1 else 1)
            function, arguments = _spread(loop, seeds, sharded, grid)
            lowered = jax.jit(function).lower(*arguments)
            # A population on one device leaves cores idle, so it gets only our set for that case.
            is_unlikely = seeds > 1 and not sharded and len(layouts) > 1
            for options in OPTIONS[-1:] if is_unlikely else OPTIONS:
                program = compilers.submit(lowered.compile, options)
                candidates.append((program, arguments, sharded, options))
    program, arguments, sharded, options = _fastest(
        candidates, lambda each: _trial(each[0].result(), each[1])
    )
    if hlo:
        Path(hlo).write_text(program.result().as_text(), "utf-8")
    times, results = zip(*(run(program.result(), arguments) for _ in range(repeats)), strict=True)
    timing = {"seconds": times, "sharded": sharded, "options": options}
    if loop.score:
        score = jax.jit(jax.vmap(loop.score) if seeds > 1 or sharded else loop.score)
        timing["returns"] = score(jax.device_get(results[0])).ravel()[:seeds].tolist()
    return timing


def _spread(
    loop: Loop, seeds: int, sharded: bool, grid: dict[str, list[float]] | None
) -> tuple[Callable[..., Any], list[jax.Array]]:
    function, arguments = loop.run, [jax.random.key(0)]
    if seeds > 1:
        points = itertools.product(range(seeds), *(grid or {}).values())
        numbers, *settings = map(jnp.array, zip(*points, strict=True))
        function, arguments = jax.vmap(loop.run), [jax.vmap(jax.random.key)(numbers), *settings]
    elif sharded:
        arguments = [jax.random.split(arguments[0], jax.device_count())]

        def function(keys: jax.Array) -> Any:
            return jax.tree.map(lambda x: x[None], loop.run(keys[0]))

    if sharded:
        axis = "seeds" if seeds > 1 else SHARDS
        mesh, each = jax.sharding.Mesh(jax.devices(), axis), jax.P(axis)
        function = jax.shard_map(
            function, mesh=mesh, in_specs=each, out_specs=each, check_vma=False
        )
    return function, arguments
