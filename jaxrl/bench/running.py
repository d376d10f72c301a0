"""Running the suite, and writing the results as they come."""

import contextlib
import datetime
import os
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from jaxrl import files
from jaxrl.bench import intervals, limits, power, rounds, suite
from jaxrl.bench.rounds import Tally
from jaxrl.bench.suite import Workload
from jaxrl.config import toml
from jaxrl.engine import devices, hosts
from jaxrl.engine.program import program_for
from jaxrl.kernels import support
from jaxrl.reports.bench_file import BenchFile, Limits, Row
from jaxrl.storage.summary import versions
from jaxrl_envs import UsageError

_LONGEST_RUN, _LONGEST_ON_A_CPU = 20, 4  # seconds, foreseen from the rung before
_DESCRIBED = (
    *("conv", "channels", "blocks", "hidden"),
    *("num_envs", "batch_size", "updates_per_step", "simulations"),
)
_VARIABLES = ("XLA_", "JAX_", "NVIDIA_TF32_", "LIBTPU_INIT_ARGS")


def benchmark(
    *,
    quick: bool = False,
    only: str = "",
    out: Path | str | None = None,
    profile: Path | str | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Time the fixed suite on this machine, and give what `out` then holds.

    Args:
        quick: Only the rows that a CPU finishes in about a minute.
        only: Only the rows whose names contain this.
        out: A new .json file, which is rewritten as the results come.
        profile: A folder, which gets a trace of a short piece of each row's work.
        callback: Called with each row, as a dict, once its figures are final.
        progress: Whether to report on standard error.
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
        meter = power.find()
        results = BenchFile(
            suite=suite.VERSION,
            quick=quick,
            date=datetime.date.today().isoformat(),
            versions=versions(),
            hardware=devices.hardware(),
            flags=_flags(),
            limits=limits.measure(),
            power_source=meter.source,
        )
        for news in _measuring(results, chosen, meter, traces):
            if file:
                files.write_text(file, files.json_text(results.model_dump(mode="json")))
            if progress:
                print(news, file=sys.stderr, flush=True)
    document = results.model_dump(mode="json")
    if callback:
        for row in document["workloads"]:
            callback(row)
    return document


def _measuring(
    results: BenchFile, chosen: list[Workload], meter: power.Meter, traces: Path | None
) -> Iterator[str]:
    """Fill in `results`, and say what is new after each row's first repeat and each round."""
    begun: dict[Workload, Tally | str] = {}
    tallies: list[Tally] = []

    def bring_up_to_date() -> None:
        disturbed = intervals.disturbance(tally.seconds for tally in tallies)
        results.workloads = [_row(*each, results.limits, disturbed) for each in begun.items()]

    for workload, outcome in _first_pass(chosen, meter, traces):
        begun[workload] = outcome
        if isinstance(outcome, Tally):
            tallies.append(outcome)
        bring_up_to_date()
        refusal = f": {outcome}" if isinstance(outcome, str) else ""
        yield f"Row {len(begun)} of {len(chosen)}, {workload.name}{refusal}"
    for number in rounds.rounds(tallies):
        bring_up_to_date()
        if number == rounds.ROUNDS:
            results.score, results.score_interval = intervals.score(results.rows, suite.SCORED)
            results.finished = True
        yield f"Round {number} of {rounds.ROUNDS}"


def _first_pass(
    chosen: list[Workload], meter: power.Meter, traces: Path | None
) -> Iterator[tuple[Workload, Tally | str]]:
    """Compile each row and time it once, or give the status that says why not."""
    pace: dict[str, float] = {}  # by curve, seconds for each unit of cost
    longest, device = _LONGEST_ON_A_CPU if devices.on_cpu() else _LONGEST_RUN, jax.devices()[0]
    for workload in chosen:
        lacks_a_gpu = workload.gpu_only and device.platform != "gpu"
        if lacks_a_gpu or (workload.fused and support.obstacle(device)):
            yield workload, "not possible here"
            continue
        is_slow = pace.get(workload.curve, 0) * workload.cost > longest
        if is_slow and workload.name not in suite.SCORED:
            yield workload, "too slow here"
            continue
        try:
            tally = Tally(workload.measure(1), meter)
        except (devices.OutOfMemory, jax.errors.JaxRuntimeError) as error:
            if not isinstance(error, UsageError) and "RESOURCE_EXHAUSTED" not in str(error):
                raise
            yield workload, "too large here"
            continue
        if workload.curve:
            pace[workload.curve] = tally.seconds[0] / workload.cost
        if traces:
            folder = traces.expanduser() / re.sub(r"\W+", "-", workload.name)
            with jax.profiler.trace(folder, create_perfetto_trace=True):
                jax.block_until_ready(tally.timing.sample())
        yield workload, tally


def _row(workload: Workload, outcome: Tally | str, limits: Limits, disturbed: float) -> Row:
    named = {key: getattr(workload, key) for key in ("name", "solves", "series", "size")}
    if isinstance(outcome, str):
        return Row.model_validate(named | {"status": outcome})
    return Row.model_validate(named | _figures(workload, outcome, limits, disturbed))


def _figures(workload: Workload, tally: Tally, limits: Limits, disturbed: float) -> dict[str, Any]:
    timing, seconds = tally.timing, statistics.median(tally.seconds)
    described = (name for name in _DESCRIBED if timing.sizes.get(name))
    figures = {
        "work": " ".join(f"{name}={_spelled(timing.sizes[name])}" for name in described),
        "sizes": timing.sizes,
        "devices": timing.devices,
        "steps": timing.steps,
        "compile_seconds": timing.compile_seconds,
        "peak_bytes": timing.peak_bytes,
    }
    if workload.learned is not None:
        returns = np.array(tally.returns)
        passed = float(np.mean(returns >= workload.learned))
        mean = float(returns.mean()) if np.isfinite(returns).all() else None
        figures |= {"return_mean": mean, "return_needed": workload.learned, "passed": passed}
        if passed <= 0.5:
            return figures | {"status": "did not learn"}
    available = seconds * (1 if devices.on_cpu() else timing.devices)
    flops = limits.bfloat16_flops if timing.sizes.get("bfloat16") else limits.float32_flops
    interval, watts = intervals.of_speed(timing.steps, tally.seconds, disturbed), tally.watts
    return figures | {
        "status": "ok" if intervals.is_steady(interval) else "unsteady",
        "steps_per_second": timing.steps / seconds,
        "seconds": seconds,
        "interval": interval,
        "all_seconds": tally.seconds,
        "spread": (max(tally.seconds) - min(tally.seconds)) / seconds,
        "matrix_share": timing.load.flops / flops / available,
        "memory_share": timing.load.bytes / limits.bytes / available,
        "watts": watts,
        "steps_per_joule": watts and timing.steps / seconds / watts,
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
