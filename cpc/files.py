"""Locks folders and replaces files, so that neither a crash nor a second job corrupts them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import filelock

from cpc.errors import InputError, writing_to

LOCK = ".lock"
LOCK_WAIT_SECONDS = 2.0  # The loader processes of a killed job take a moment to let go.


class BusyError(InputError):
    """Another job holds the folder."""


def exists(path: Path) -> bool:
    """Say whether `path` exists. Unlike `Path.exists`, this raises the error of a failing disk."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create `folder` if need be, and keep other jobs from writing to it within the context.

    It raises `BusyError` if another job holds the folder already.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held_lock = filelock.FileLock(folder / LOCK).acquire(timeout=LOCK_WAIT_SECONDS)
    except filelock.Timeout:
        raise BusyError(
            f"another job is running in {folder}; wait for it, stop it, or choose another folder."
        ) from None
    with held_lock:
        try:
            yield
        finally:
            # Removing the file is safe, as filelock checks that a file it has locked still exists.
            with suppress(OSError):
                (folder / LOCK).unlink()


@contextmanager
def replacing(path: Path, *, keep_as: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a binary file that atomically replaces `path` when the context ends.

    The file is written beside `path` and then renamed, so any failure leaves the old file whole.
    Once the new content is on disk, the old file moves to `keep_as`, if that is given.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        with writing_to(path), partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if keep_as and exists(path):
            path.replace(keep_as)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
