"""The files of a run directory, and how one is replaced safely."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

CONFIG, METRICS, RECORD, LOCK = "config.yaml", "metrics.csv", "run.json", ".lock"
LAST_CHECKPOINT, PREVIOUS_CHECKPOINT = "checkpoints/last.ckpt", "checkpoints/previous.ckpt"
PROBES = "probes"


def kept_checkpoint(run_dir: Path, step: int) -> Path:
    return run_dir / f"checkpoints/step-{step:09d}.ckpt"


def kept_checkpoints(run_dir: Path) -> list[Path]:
    """Oldest first."""
    return sorted(run_dir.glob("checkpoints/step-*.ckpt"))


@contextmanager
def replacing(path: Path, *, keep_as: Path | None = None) -> Iterator[BinaryIO]:
    """Write beside `path`, then rename: a failure at any moment leaves the old file whole.

    Once the new content is on disk, the old file moves to `keep_as`, if that is given.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if keep_as and path.exists():
            path.replace(keep_as)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
