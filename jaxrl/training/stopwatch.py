"""Timing the devices' work while the host is busy with something else."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax


class Stopwatch(ThreadPoolExecutor):
    """A thread notes when each piece of work ends, since the host may look only much later."""

    def __init__(self) -> None:
        super().__init__(max_workers=1)
        self._idle_since = 0.0

    def time(self, result: Any, enqueued_at: float) -> Future[float]:
        """The seconds that `result` takes once the devices are free. Give all work, in order."""
        return self.submit(self._wait, result, enqueued_at)

    def _wait(self, result: Any, enqueued_at: float) -> float:
        jax.block_until_ready(result)
        began, self._idle_since = max(enqueued_at, self._idle_since), time.perf_counter()
        return self._idle_since - began
