"""Failures that a user can fix. The command line prints each as one line, with no traceback.

An error's `on_every_rank` says whether all the processes of a job raise it together. If they do,
they can shut down in order, and otherwise the rank that failed must end the others.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """A file or setting is unusable. The message names it and says what to do."""

    on_every_rank = False


class DivergedError(RuntimeError):
    """Training reached a loss or a weight that is not finite."""

    on_every_rank = True


class PeerError(RuntimeError):
    """Another process of the job died, or cannot be reached."""


class Stopped(Exception):
    """A signal ended the run after a save. `status` is the exit status that a shell would give."""

    on_every_rank = True

    def __init__(self, signal_number: int) -> None:
        self.status = 128 + signal_number


def require_positive(**settings: float | None) -> None:
    """Refuse any setting that is given and is not above zero."""
    for name, value in settings.items():
        if value is not None and not value > 0:
            raise InputError(f"{name}={value} is not positive; raise it above 0.")


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Add `path` to any OSError that names no file, such as the error of a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
