"""Holding back Ctrl-C and SIGTERM until a checkpoint is safe."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class Interrupts:
    """Notes the first signal and delivers it on leaving. A second is delivered at once."""

    def __init__(self) -> None:
        self.received = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._restore()
        if self.received and failure is None:
            signal.raise_signal(self.received)
            raise KeyboardInterrupt  # the handler let it pass, but the run is unfinished

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.received = number
        self._restore()

    def _restore(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
