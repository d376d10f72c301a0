"""Timing the devices' work while the host is busy with something else."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import jax


class Stopwatch:
    """A thread notes when each piece of work ends, since the host may look only much later."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._idle_since = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(cancel_futures=True)

    def time(self, result: Any, enqueued_at: float) -> Future[float]:
        """The seconds that `result` takes once the devices are free. Give all work, in order."""
        return self._thread.submit(self._wait, result, enqueued_at)

    def _wait(self, result: Any, enqueued_at: float) -> float:
        jax.block_until_ready(result)
        began, self._idle_since = max(enqueued_at, self._idle_since), time.perf_counter()
        return self._idle_since - began
