"""A DataLoader that times its waits, and whose workers leave signals to their parent."""

import atexit
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from torch.utils.data import DataLoader, Dataset

from cpc.data.loading.batches import Batch
from cpc.errors import InputError
from cpc.processes import START_METHOD, STOP_SIGNALS, end_with_parent, starting_workers


class Loader(DataLoader[Batch]):
    """Loads whole batches, and reports a worker's `InputError` without its traceback.

    Its workers ignore the signals that stop a job, and exit when their parent does.

    Args:
        batches: A data set whose items are whole batches.
        sampler: The numbers of the batches to load, if `batches` is indexed by number.
        num_workers: The number of worker processes. With 0, this process loads the batches.
        pin_memory: Put the batches in pinned memory, for a faster copy to a GPU.

    Attributes:
        seconds_waited: The total time that the caller has spent waiting for batches.
    """

    def __init__(
        self,
        batches: Dataset[Batch],
        *,
        sampler: Iterable[int] | None = None,
        num_workers: int,
        pin_memory: bool,
    ) -> None:
        context = multiprocessing.get_context(START_METHOD)
        is_exiting = context.RawValue("b")  # The workers read this flag from shared memory.
        atexit.register(setattr, is_exiting, "value", 1)
        super().__init__(
            batches,
            batch_size=None,
            sampler=sampler,
            num_workers=num_workers,
            pin_memory=pin_memory,
            worker_init_fn=partial(_start_worker, os.getpid(), is_exiting),
            multiprocessing_context=context if num_workers else None,
        )
        self.seconds_waited = 0.0

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        asked_at = time.perf_counter()
        try:
            with starting_workers():
                batches = super().__iter__()
            for batch in batches:
                self.seconds_waited += time.perf_counter() - asked_at
                yield batch
                asked_at = time.perf_counter()
        except InputError as error:
            # The traceback's frames, and the iterator, would keep the workers alive.
            traceback.clear_frames(error.__traceback__)
            del batches
            # From a worker, the message arrives at the end of that worker's traceback.
            raise InputError(str(error).rpartition("InputError: ")[2].strip()) from None


def _start_worker(parent: int, is_parent_exiting: Any, _worker_id: int) -> None:
    """Make this worker ignore the stop signals, until its parent exits.

    Schedulers signal every process of a job, and a dead worker would end the run unsaved.
    But an exiting parent also signals the workers that are left, and waits for them.
    """

    def exit_if_parent_is_exiting(*_: object) -> None:
        if is_parent_exiting.value:
            os._exit(0)

    for number in STOP_SIGNALS:
        signal.signal(number, exit_if_parent_is_exiting)
    end_with_parent(parent)
