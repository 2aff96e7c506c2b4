"""Ends a command quietly when its output is no longer read, as in `cpc recipes | head -1`.

Most tools leave this to the signal SIGPIPE, which kills them. That signal would also kill a job
silently when a socket or a pipe to a child process breaks, and those are errors to report. So this
module watches the writes to standard output instead.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, TextIO

from cpc.errors import Stopped


@contextmanager
def stopping_if_stdout_closes() -> Iterator[None]:
    """Turn a broken pipe on standard output into `Stopped`, with the status of SIGPIPE (141).

    Every other error passes through, including a broken pipe anywhere else.
    """
    if sys.stdout is None:  # The process was started without one, so `print` does nothing.
        yield
        return
    stdout = _WatchedStream(sys.stdout)
    try:
        with redirect_stdout(stdout):
            yield
    except BrokenPipeError:
        if not stdout.is_broken:
            raise
    except SystemExit as request:  # A parser exits with 0 after it prints its help.
        stdout.flush_or_discard()
        if request.code or not stdout.is_broken:
            raise
    finally:
        stdout.flush_or_discard()
    if stdout.is_broken:
        raise Stopped(signal.SIGPIPE)


class _WatchedStream:
    """Passes every call on to `stream`, and remembers whether a write met a broken pipe."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.is_broken = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._watching():
            return self._stream.write(text)

    def flush(self) -> None:
        with self._watching():
            self._stream.flush()

    def flush_or_discard(self) -> None:
        """Empty the buffer, since Python would print an error at exit if it could not."""
        with suppress(BrokenPipeError):
            self.flush()
        if self.is_broken:
            null_device = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null_device, self._stream.fileno())
            os.close(null_device)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            self.is_broken = True
            raise
