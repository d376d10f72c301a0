"""Setting up, describing and measuring the hardware."""

import contextlib
import contextvars
import math
import os
import platform
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import platformdirs
import psutil

from jaxrl.engine import cgroups
from jaxrl_envs import UsageError
from jaxrl_envs.barrier import KEEP_BARRIERS

_CACHE_BYTES = 2**30

# A device that can only be compiled for, and its memory.
_STAND_IN = contextvars.ContextVar[tuple[Any, int] | None]("stand_in", default=None)


class OutOfMemory(UsageError):
    """Work that was refused before it began."""


def set_up() -> None:
    """Give JAX a device for each CPU core, and a compilation cache.

    It does nothing once JAX has started, and leaves alone what the user has configured.
    """
    chosen = jax.config.values["jax_num_cpu_devices"] >= 0
    if not chosen and "host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        try:
            # XLA barely uses a second core on small operations, but it does use a second device.
            jax.config.update("jax_num_cpu_devices", cores())
        except RuntimeError:
            return
    keep_compilations()


def keep_compilations() -> None:
    """Several hosts get no cache: if one hits it while another compiles, GPUs wait for ever."""
    cache = platformdirs.user_cache_path("jaxrl")
    ours, chosen = str(cache / "compiled"), jax.config.values["jax_compilation_cache_dir"]
    if jax.distributed.is_initialized():
        if chosen == ours:
            jax.config.update("jax_compilation_cache_dir", None)
    elif chosen is None:
        with contextlib.suppress(OSError):  # a read-only home only costs compile time
            # JAX runs what it finds in the cache, so nobody else may write there.
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            cache.chmod(0o700)
            jax.config.update("jax_compilation_cache_dir", ours)
            # A tiny operation compiles about as fast as it loads.
            if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
            _evict(Path(ours))


def _evict(cache: Path) -> None:
    """JAX's own eviction has every read and write wait for a lock that all processes share."""
    entries = []
    for file in cache.rglob("*"):
        with contextlib.suppress(OSError):  # another process may be evicting too
            if stat.S_ISREG((found := file.stat()).st_mode):
                entries.append((max(found.st_atime, found.st_mtime), found.st_size, file))
    room = _CACHE_BYTES
    for _, size, file in sorted(entries, reverse=True):
        if (room := room - size) < 0:
            file.unlink(missing_ok=True)


def cores() -> int:
    """The cores that this process may use, and that its container gives it time on."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(allowed or 1, cgroups.cpu_quota()))


@contextlib.contextmanager
def standing_in(device: Any, memory: int) -> Iterator[None]:
    token = _STAND_IN.set((device, memory))
    try:
        yield
    finally:
        _STAND_IN.reset(token)


def available() -> list[Any]:
    """The devices that runs are planned for, over all hosts."""
    return [stand_in[0]] if (stand_in := _STAND_IN.get()) else jax.devices()


def count() -> int:
    return 1 if _STAND_IN.get() else jax.device_count()


def on_cpu() -> bool:
    return available()[0].platform == "cpu"


def hardware() -> dict[str, Any]:
    device = jax.devices()[0]
    return {
        "platform": device.platform,
        "device": _processor() if on_cpu() else device.device_kind,
        "devices": jax.device_count(),
        "hosts": jax.process_count(),
        "cpu_cores": cores(),
        "matmul_precision": jax.config.values["jax_default_matmul_precision"] or "default",
    }


def free_memory() -> int:
    """Bytes free on one accelerator, or on the host that all CPU devices share."""
    if stand_in := _STAND_IN.get():
        return stand_in[1]
    if stats := jax.local_devices()[0].memory_stats():
        return int(stats["bytes_limit"] - stats["bytes_in_use"])
    in_container = cgroups.memory_limit() - psutil.Process().memory_info().rss
    return int(min(psutil.virtual_memory().available, in_container))


def planned_bytes(compiled: Any) -> int:
    """The most that a program holds on one device, by the compiler's own plan of its buffers."""
    plan = compiled.memory_analysis()
    held = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    return int(held + plan.temp_size_in_bytes)


def compiler_options(
    one_core_each: bool, deterministic: bool = False, num_envs: float = math.inf
) -> dict[str, Any]:
    """XLA's options for a training program."""
    options: dict[str, Any] = {"xla_gpu_deterministic_ops": True} if deterministic else {}
    if on_cpu():
        options["xla_cpu_prefer_vector_width"] = 512
        passes = [KEEP_BARRIERS] + ["cpu-parallel-task-assigner"] * one_core_each
        # XLA makes one kernel of a loop over less than a kilobyte, and fails if it has a barrier.
        passes += ["small-while-loop-hoisting"] * (num_envs < 16)
        options["xla_disable_hlo_passes"] = ",".join(passes)
    return options


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
