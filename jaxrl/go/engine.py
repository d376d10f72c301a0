"""Another program that plays Go, driven through the Go Text Protocol."""

import contextlib
import os
import re
import select
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from typing import IO

from jaxrl_envs import UsageError

_LONGEST_RESPONSE = 2**16
_SECONDS_TO_EXIT = 2
_RESPONSE = re.compile(rb"([=?])(.*?)\n\n", re.DOTALL)


class Refusal(UsageError):
    """The engine answered a command with a failure."""


class Engine:
    def __init__(self, process: subprocess.Popen[bytes], log: IO[bytes], timeout: float) -> None:
        assert process.stdin
        assert process.stdout
        self._input, self._output = process.stdin.fileno(), process.stdout.fileno()
        self._process, self._log, self._timeout = process, log, timeout
        os.set_blocking(self._input, False)

    def ask(self, command: str) -> str:
        try:
            os.write(self._input, f"{command}\n".encode())
        except BrokenPipeError:
            raise self._death(command) from None
        except BlockingIOError:
            raise self._fault(f"has stopped reading its commands, at {command!r}") from None
        received, deadline = b"", time.monotonic() + self._timeout
        while not (response := _RESPONSE.match(received)):
            if received[:1] not in b"=?" or len(received) > _LONGEST_RESPONSE:
                raise self._fault(
                    f"answered {command!r} with {_quoted(received)}, which is not GTP"
                )
            left = deadline - time.monotonic()
            if left <= 0 or not select.select([self._output], [], [], left)[0]:
                raise self._fault(
                    f"did not answer {command!r} within engine_timeout = {self._timeout:g} seconds"
                )
            if not (more := os.read(self._output, _LONGEST_RESPONSE)):
                raise self._death(command)
            received = (received + more.replace(b"\r", b"")).lstrip()
        if response[1] == b"?":
            raise Refusal(f"The engine refused {command!r}, with {_quoted(response[2])}.")
        return response[2].decode(errors="replace").strip()

    def _death(self, command: str) -> UsageError:
        try:
            status = self._process.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            return self._fault(f"closed its pipes before it answered {command!r}")
        cause = f"signal {-status}" if status < 0 else f"status {status}"
        return self._fault(f"ended with {cause} before it answered {command!r}")

    def _fault(self, what: str) -> UsageError:
        end = os.fstat(self._log.fileno()).st_size
        lines = os.pread(self._log.fileno(), 1000, max(end - 1000, 0)).strip().splitlines()
        said = f" Its last line on standard error was {_quoted(lines[-1])}." if lines else ""
        return UsageError(f"The engine {what}.{said}")


@contextlib.contextmanager
def running(command: str, timeout: float) -> Iterator[Engine]:
    """No shell reads the command. Afterwards the engine is gone, with all that it has started."""
    with tempfile.TemporaryFile() as log, _start(command, log) as process:
        try:
            yield Engine(process, log, timeout)
            with contextlib.suppress(UsageError, subprocess.TimeoutExpired):
                Engine(process, log, _SECONDS_TO_EXIT).ask("quit")
                process.wait(_SECONDS_TO_EXIT)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def _start(command: str, log: IO[bytes]) -> subprocess.Popen[bytes]:
    try:
        words = [os.path.expanduser(word) for word in shlex.split(command)]  # noqa: PTH111
        if not words:
            raise ValueError('it is empty. Write it as in opponent="gtp:gnugo --mode gtp"')
        pipe = subprocess.PIPE
        return subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=log, start_new_session=True)
    except ValueError as error:
        raise UsageError(f"Cannot read the engine's command: {error}.") from None
    except OSError as error:
        raise UsageError(f"Cannot start the engine {words[0]!r}: {error.strerror}.") from None


def _quoted(text: bytes) -> str:
    return repr(text.decode(errors="replace").strip()[:200])
