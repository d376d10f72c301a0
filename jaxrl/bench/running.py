"""Running the suite, and writing each result as it comes."""

import contextlib
import datetime
import os
import re
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from jaxrl import files
from jaxrl.bench import limits, suite
from jaxrl.bench.suite import Workload
from jaxrl.bench.timing import Timing
from jaxrl.config import toml
from jaxrl.engine import devices, hosts
from jaxrl.engine.program import program_for
from jaxrl.kernels import support
from jaxrl.reports.bench_file import BenchFile, Limits, Row
from jaxrl.storage.summary import versions
from jaxrl_envs import UsageError

_LONGEST_RUN = 20  # seconds, foreseen from the rung before
_REPEATS = 3
_DESCRIBED = ("conv", "hidden", "num_envs", "batch_size", "updates_per_step", "simulations")
_VARIABLES = ("XLA_", "JAX_", "NVIDIA_TF32_", "LIBTPU_INIT_ARGS")


def benchmark(
    *,
    quick: bool = False,
    only: str = "",
    out: Path | str | None = None,
    profile: Path | str | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
) -> dict[str, Any]:
    """Time the fixed suite on this machine, and give what `out` then holds.

    Args:
        quick: Only the rows that a CPU finishes in about a minute.
        only: Only the rows whose names contain this.
        out: A new .json file, which is rewritten after each row.
        profile: A folder, which gets a trace of a short piece of each row's work.
        callback: Called with each row, as a dict.
    """
    devices.set_up()
    if hosts.several():
        raise UsageError("The benchmark runs on one host.")
    chosen = [each for each in suite.workloads() if each.quick or not quick]
    if not (chosen := [each for each in chosen if only.lower() in each.name]):
        raise UsageError(f"No row of the {'quick ' * quick}suite has {only!r} in its name.")
    file = files.local_path(out) if out else None
    traces = files.local_path(profile) if profile else None
    if file and (file.exists() or file.suffix.lower() != ".json"):
        raise UsageError(f"{file} must be the name of a new .json file.")
    if file:
        try:
            files.write_text(file, "")
            file.unlink()
        except OSError as error:
            raise UsageError(f"Cannot write {file}: {error.strerror}.") from None

    with _compiling_afresh():
        results = BenchFile(
            suite=suite.VERSION,
            quick=quick,
            date=datetime.date.today().isoformat(),
            versions=versions(),
            hardware=devices.hardware(),
            flags=_flags(),
            limits=limits.measure(),
        )
        for row in _rows(chosen, results.limits, traces):
            results.workloads.append(row)
            results.finished = len(results.workloads) == len(chosen)
            if file:
                files.write_text(file, files.json_text(results.model_dump(mode="json")))
            if callback:
                callback(row.model_dump(mode="json"))
    return results.model_dump(mode="json")


def _rows(chosen: list[Workload], limits: Limits, traces: Path | None) -> Iterator[Row]:
    pace: dict[str, float] = {}  # by curve, seconds for each unit of cost
    for workload in chosen:
        row = Row(name=workload.name, series=workload.series, size=workload.size)
        if workload.fused and support.obstacle(jax.devices()[0]):
            yield row.model_copy(update={"status": "not possible here"})
            continue
        if pace.get(workload.curve, 0) * workload.cost > _LONGEST_RUN:
            yield row.model_copy(update={"status": "too slow here"})
            continue
        try:
            timing = workload.measure(_REPEATS)
        except (devices.OutOfMemory, jax.errors.JaxRuntimeError) as error:
            if not isinstance(error, UsageError) and "RESOURCE_EXHAUSTED" not in str(error):
                raise
            yield row.model_copy(update={"status": "too large here"})
            continue
        if workload.curve:
            pace[workload.curve] = statistics.median(timing.seconds) / workload.cost
        if traces:
            folder = traces.expanduser() / re.sub(r"\W+", "-", workload.name)
            with jax.profiler.trace(folder, create_perfetto_trace=True):
                jax.block_until_ready(timing.sample())
        row = row.model_copy(update=_figures(workload, timing, limits))
        del timing  # it holds arrays on the device, which the next rung may need room for
        yield row


def _figures(workload: Workload, timing: Timing, limits: Limits) -> dict[str, Any]:
    seconds, sizes = statistics.median(timing.seconds), timing.sizes
    described = (name for name in _DESCRIBED if sizes.get(name))
    figures = {
        "status": "ok",
        "work": " ".join(f"{name}={_spelled(sizes[name])}" for name in described),
        "sizes": sizes,
        "devices": timing.devices,
        "steps": timing.steps,
        "compile_seconds": timing.compile_seconds,
        "peak_bytes": timing.peak_bytes,
    }
    if timing.returns is not None and workload.learned is not None:
        returns = np.array(timing.returns)
        passed = float(np.mean(returns >= workload.learned))
        mean = float(returns.mean()) if np.isfinite(returns).all() else None
        figures |= {"return_mean": mean, "return_needed": workload.learned, "passed": passed}
        if passed <= 0.5:
            return figures | {"status": "did not learn"}
    available = seconds * (1 if devices.on_cpu() else timing.devices)
    flops = limits.bfloat16_flops if sizes.get("bfloat16") else limits.float32_flops
    return figures | {
        "steps_per_second": timing.steps_per_second,
        "seconds": seconds,
        "all_seconds": timing.seconds,
        "spread": (max(timing.seconds) - min(timing.seconds)) / seconds,
        "matrix_share": timing.load.flops / flops / available,
        "memory_share": timing.load.bytes / limits.bytes / available,
    }


def _spelled(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else toml.spelled(value).replace(" ", "")


def _flags() -> dict[str, str]:
    """What the environment sets, less any paths, and what we ask of the compiler."""
    variables = {k: v for k, v in os.environ.items() if k.startswith(_VARIABLES) and "DIR" not in k}
    options = devices.compiler_options(one_core_each=False) | {
        "x64": jax.config.values["jax_enable_x64"]
    }
    return dict(sorted(variables.items())) | {name: str(value) for name, value in options.items()}


@contextlib.contextmanager
def _compiling_afresh() -> Iterator[None]:
    """So that a second benchmark's compile times are like the first's."""
    enabled = jax.config.values["jax_enable_compilation_cache"]
    try:
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()
        program_for.cache_clear()
        jax.clear_caches()
        yield
    finally:
        jax.config.update("jax_enable_compilation_cache", enabled)
        compilation_cache.reset_cache()
