"""Ends every rank of a job soon after one fails.

With NCCL, a rank that waits in a collective does not notice that its peer is gone, and Lightning's
clean-up at exit waits for that rank in turn. Every GPU would be held until the 30-minute timeout.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import torch.distributed as dist

from cpc import ranks

FAILED_RANK_KEY = "cpc/failed_rank"  # A key in the store through which the ranks met.
POLL_SECONDS = 0.5
REPORT_SECONDS = 2.5  # The failed rank has this long to print its error, and to be noticed.


@contextmanager
def ending_together() -> Iterator[None]:
    """Exit if another rank fails. If this one does, notify the others and exit with no clean-up."""
    assert dist.group.WORLD is not None
    store = dist.group.WORLD.get_group_store()
    is_over = threading.Event()
    watcher = threading.Thread(
        target=_exit_when_a_peer_fails, args=[store.clone(), is_over], daemon=True
    )
    watcher.start()
    try:
        yield
    except Exception:
        is_over.set()
        # The interpreter waits for this thread before it runs any clean-up.
        threading.Timer(REPORT_SECONDS, _exit_without_cleanup).start()
        with suppress(dist.DistError):
            store.compare_set(FAILED_RANK_KEY, "", str(ranks.rank()))
        raise
    finally:
        is_over.set()
        watcher.join(REPORT_SECONDS)


def _exit_when_a_peer_fails(store: Any, is_over: threading.Event) -> None:
    """Poll `store` until `is_over` is set, and end this process if another rank fails first."""
    rank = ranks.rank()
    try:
        while not store.check([FAILED_RANK_KEY]):
            if is_over.wait(POLL_SECONDS):
                return
        cause = f"rank {store.get(FAILED_RANK_KEY).decode()} failed"
    except dist.DistError:
        cause = "it lost touch with rank 0"
    if not is_over.wait(2 * POLL_SECONDS):  # The same fault may be about to reach this rank.
        print(
            f"cpc: error: rank {rank} stops, as {cause}; see that rank's output.", file=sys.stderr
        )
        _exit_without_cleanup()


def _exit_without_cleanup() -> NoReturn:
    """End the process at once, without the clean-up that would wait for the other ranks."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(1)
