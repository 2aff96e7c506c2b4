"""Fits torch's threads to the cores that the job has, and to other work on those cores.

OpenMP's threads spin while they wait for each other. On idle cores that is over twice as fast as
sleeping. Beside another process they spin for a thread that is not running, which can make a step
70 times slower. Fewer threads would change the order of sums, and so a run's bits. Instead the
threads stop spinning for as long as the cores are shared.
"""

import os
import socket
import sys
import threading
import time
from functools import cache

import psutil
import torch

from cpc import ranks
from cpc.hardware import allowed_cores, usable_cores

WATCH_SECONDS = 0.3  # Other processes' use of the cores is measured over this long.
CROWDED_CORES = 0.4  # The cores count as shared once demand exceeds them by this many.


@cache
def fit_threads_to_cores() -> None:
    """Use no more threads than the job has cores, and start to watch for other work on them."""
    if "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > usable_cores():
        torch.set_num_threads(usable_cores())
    if sys.platform == "linux" and torch.get_num_threads() > 1:
        threading.Thread(target=_watch_neighbours, daemon=True).start()


def share_cores_between_ranks(*, most_threads: int) -> None:
    """Divide this process's cores among the ranks that run on them. Every rank must call this."""
    host_and_cores = socket.gethostname(), allowed_cores()
    ranks_on_these_cores = ranks.from_all(host_and_cores).count(host_and_cores)
    share = usable_cores() // ranks_on_these_cores
    torch.set_num_threads(max(1, min(most_threads, share)))


def _watch_neighbours() -> None:
    """Stop the spinning whenever other processes crowd the cores, and resume it when they leave."""
    cores = allowed_cores()
    resume_spinning = None  # This is an event for as long as the spinning is stopped.
    while True:
        threads = torch.get_num_threads()
        is_crowded = threads + cores_used_by_others(cores) > len(cores) + CROWDED_CORES
        if is_crowded and resume_spinning is None and threads > 1:
            resume_spinning = _stop_spinning(teams=len(cores) // (threads - 1))
        elif not is_crowded and resume_spinning is not None:
            resume_spinning.set()
            resume_spinning = None


def cores_used_by_others(cores: list[int]) -> float:
    """Measure how many of `cores` other processes keep busy over the next WATCH_SECONDS."""

    def seconds_of_others() -> float:
        busy_seconds = sum(
            times.user + times.nice + times.system
            for core, times in enumerate(psutil.cpu_times(percpu=True))
            if core in cores
        )
        return float(busy_seconds - time.process_time())

    start = time.monotonic()
    before = seconds_of_others()
    time.sleep(WATCH_SECONDS)
    return (seconds_of_others() - before) / (time.monotonic() - start)


def _stop_spinning(*, teams: int) -> threading.Event:
    """Make OpenMP's threads sleep when they wait, until the returned event is set.

    GNU OpenMP reads GOMP_SPINCOUNT only when it is loaded. But as its manual says, it cuts the
    count to 100 while it has more threads than cores. So this keeps some idle teams of threads.
    """
    release = threading.Event()

    def keep_team() -> None:
        torch.ones(2**17)  # It is large enough to be filled in parallel, which starts the team.
        release.wait()

    for _ in range(teams):
        threading.Thread(target=keep_team, daemon=True).start()
    return release
