"""A copy of a recent state, to save if a simulator on the host fails.

A compiled program changes its state in place and cannot stop halfway, so by the time that the host
hears of a failure, the state has learned from steps that never happened.
"""

import time
from typing import NamedTuple

import jax

from jaxrl.engine.member import Report, State
from jaxrl.storage.progress import Progress

_MOST_BYTES = 2**30  # a larger state has only its checkpoints to fall back on
_ALWAYS_BYTES = 2**24  # a smaller one is copied at every chance
_SECONDS_PER_BYTE = 4e-8  # of training between copies, which holds copying to a few percent


class Sound(NamedTuple):
    state: State
    report: Report
    progress: Progress


class Fallback:
    def __init__(self, state_bytes: int) -> None:
        self._bytes, self._due = state_bytes, 0.0
        self.sound: Sound | None = None  # if it is newer than the last checkpoint

    def offer(self, state: State, report: Report, progress: Progress) -> None:
        """A state that no failure has touched."""
        if self._bytes > _MOST_BYTES or time.monotonic() < self._due:
            return
        self.sound = None  # so that there are never two copies
        copy = jax.block_until_ready(jax.device_put(state, may_alias=False))
        self.sound = Sound(copy, report, progress.model_copy(deep=True))
        self._due = time.monotonic() + max(self._bytes - _ALWAYS_BYTES, 0) * _SECONDS_PER_BYTE
