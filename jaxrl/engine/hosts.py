"""Several processes that run one program. With a single process all of this is free."""

import atexit
import contextlib
import os
import re
import signal
import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxrl.engine import devices
from jaxrl_envs import UsageError

# JAX ends a process whose peer has been silent this long. Its default is 100 s.
_PATIENCE_SECONDS = 15
# A process that is done waits this long for the others, which may still have results to write.
_FAREWELL_SECONDS = 24 * 3600
_DETECTION_SECONDS = 300  # as in JAX


def join_hosts(
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    *,
    bind: str | None = None,
    detect: bool = False,
) -> None:
    """Make this process one of several that train together. Call it before any other use of JAX.

    Args:
        coordinator: HOST:PORT of process 0.
        processes: How many there are.
        process_id: Which one this is, from 0.
        bind: Where process 0 listens, by default at `coordinator`.
        detect: Let JAX find what is not given, under SLURM, Open MPI, Kubernetes or on a TPU pod.
    """
    if not detect and None in (coordinator, processes, process_id):
        raise UsageError(
            "Several hosts need --coordinator, --processes and --process-id, or --cluster."
        )
    for address in filter(None, (coordinator, bind)):
        match = re.fullmatch(r".+:(\d{1,5})", address)
        if not match or not 0 < int(match[1]) < 2**16:
            raise UsageError(f"The address {address!r} is not of the form HOST:PORT.")
    devices.set_up()
    try:
        coordinator = coordinator or _detected_coordinator()
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method=None if detect else "deactivate",
            coordinator_bind_address=bind or os.getenv("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
            heartbeat_timeout_seconds=_PATIENCE_SECONDS,
            shutdown_timeout_seconds=_FAREWELL_SECONDS,
        )
    except (ValueError, RuntimeError) as error:
        raise UsageError(f"Cannot join the other hosts: {error}") from None
    devices.keep_compilations()
    atexit.register(_leave_after_an_exception)  # it runs before JAX's farewell, registered earlier


def _detected_coordinator() -> str:
    """Left to find the address itself, JAX would listen on every interface."""
    from jax._src.clusters import ClusterEnv  # there is no public way to ask

    address = (
        os.getenv("JAX_COORDINATOR_ADDRESS")
        or ClusterEnv.auto_detect_unset_distributed_params(
            None, None, None, None, None, _DETECTION_SECONDS
        )[0]
    )
    if not address:
        raise ValueError("no cluster was found. Give --coordinator, --processes and --process-id.")
    return address


def leave_soon() -> None:
    """For a process that has failed: the others may be waiting for it, and never say farewell."""
    if jax.distributed.is_initialized():
        sys.stdout.flush()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # which ends it even inside JAX's wait
        signal.alarm(_PATIENCE_SECONDS)


def _leave_after_an_exception() -> None:
    if hasattr(sys, "last_value"):
        leave_soon()


def several() -> bool:
    return jax.distributed.is_initialized() and jax.process_count() > 1


def is_primary() -> bool:
    """Whether this is the process that writes the outputs."""
    return not several() or jax.process_index() == 0


def all_gather(*values: float) -> np.ndarray:
    """[hosts, values]: what each process says, so that all can come to the same decision."""
    mine = np.array(values, np.float64)
    if not several():
        return mine[None]
    words = multihost_utils.process_allgather(mine.view(np.uint32))  # JAX would round a float64
    return np.asarray(words).view(np.float64)


def least(value: int) -> int:
    return int(all_gather(value).min())


def wait_for_all() -> None:
    all_gather(0)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """A block that all hosts leave at once, and that fails on all if it fails on one."""
    try:
        yield
    except Exception:
        all_gather(True)
        raise
    if failed := np.flatnonzero(all_gather(False)).tolist():
        raise UsageError(f"Process {failed[0]} could not go on; its output says why.")


def to_host(tree: Any) -> Any:
    """Whole NumPy arrays on every host."""
    return (
        multihost_utils.process_allgather(tree, tiled=True) if several() else jax.device_get(tree)
    )
