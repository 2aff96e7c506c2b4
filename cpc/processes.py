"""How this program starts worker processes, and makes sure that none outlives it."""

import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

# These signals ask a job to save and stop. They are found by name, as Windows has no SIGUSR1.
STOP_SIGNALS = [
    number for number in signal.Signals if number.name in ("SIGTERM", "SIGUSR1", "SIGINT")
]
# Python's default is a fork server, which dies on a scheduler's SIGUSR1 and hides a worker's parent
# from it. A spawned worker would import torch again, which takes seconds and 400 MB.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"


@contextmanager
def starting_workers() -> Iterator[None]:
    """Silence Python's warning about forking with threads. Ours hold no lock a worker needs."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
        yield


def end_with_parent(parent: int) -> None:
    """Exit when process `parent` dies. An orphan could join the next start of the same job."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
