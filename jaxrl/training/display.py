"""Progress: a live bar in a terminal or a notebook, and otherwise lines on standard error."""

import datetime
import html
import sys
import time
from typing import TYPE_CHECKING, Any, Self

from jaxrl.engine import hosts

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_LINES = 5
_SECONDS_BETWEEN_BARS = 0.2  # in a notebook, whose server limits the rate of messages
_MEANS_SHOWN = 3  # the return, and the environment's first measures


class Display:
    def __init__(self, shown: bool = True) -> None:
        self._shown = shown and hosts.is_primary()
        self._bar: Progress | None = None
        self._output: Any = None  # the part of a notebook's cell that holds the bar
        self._last_line = -float("inf")
        self._total = self._done = self._done_before = 0
        self._began: float | None = None
        self._latest = ""
        self._means: dict[str, float | None] = {"return": None}

    def __enter__(self) -> Self:
        if self._shown and _in_notebook():
            display = sys.modules["IPython.display"].display
            self._output = display(_as_output("compiling"), raw=True, display_id=True)
        elif self._shown and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn

            columns = BarColumn(20), TextColumn("{task.description}", markup=False)
            self._bar = Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
            self._task = self._bar.add_task("compiling", total=None)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._output:  # a bar without a value would stay in motion
            status = self._latest if self._began else "stopped"
            self._output.update(_as_output(status, self._share), raw=True)
            self._output = None
        if self._bar:
            self._bar.stop()
            self._bar = None

    def say(self, message: str) -> None:
        if self._bar:
            self._bar.console.out(message, highlight=False)
        elif self._shown:  # a notebook colours standard error as a warning
            print(message, file=sys.stdout if _in_notebook() else sys.stderr, flush=True)

    def expect(self, done: int, total: int) -> None:
        """Steps over all members."""
        self._done = self._done_before = done
        self._total, self._began = total, None

    def advance(self, steps: int, seconds: float, means: dict[str, float]) -> None:
        now = time.monotonic()
        if self._began is None:
            self._began = now - seconds
        self._done += steps
        self._means |= means
        text = self._latest = self._status(now - self._began)
        if self._bar:
            self._bar.update(self._task, completed=self._done, total=self._total, description=text)
        elif self._output:
            if now - self._last_line >= _SECONDS_BETWEEN_BARS:
                self._last_line = now
                self._output.update(_as_output(text, self._share), raw=True)
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES or self._done >= self._total:
            self._last_line = now
            self.say(text)

    @property
    def _share(self) -> float:
        return self._done / max(self._total, 1)

    def _status(self, elapsed: float) -> str:
        speed = max(self._done - self._done_before, 1) / elapsed
        left = datetime.timedelta(seconds=min(round((self._total - self._done) / speed), 10**9))
        means = [f"{name} {'-' if x is None else f'{x:.4g}'}" for name, x in self._means.items()]
        return (
            f"{short(self._done)}/{short(self._total)} steps  {'  '.join(means[:_MEANS_SHOWN])}  "
            f"{short(speed)} steps/s  {left} left"
        )


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _as_output(status: str, share: float | None = None) -> dict[str, str]:
    """HTML's own bar needs no widgets, and is still there in a saved notebook."""
    value = "" if share is None else f' value="{share:.4f}"'
    text = f'<code style="white-space: pre-wrap">{html.escape(status)}</code>'
    return {"text/plain": status, "text/html": f"<progress{value}></progress> {text}"}


def short(number: float) -> str:
    """1234567 as 1.23M."""
    for suffix in ("", "k", "M", "G"):
        if number < 999.5:
            return f"{number:.3g}{suffix}"
        number /= 1000
    return f"{number:.3g}T"
