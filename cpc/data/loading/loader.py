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
    def __init__(
        self,
        batches: Dataset[Batch],
        *,
        sampler: Iterable[int] | None = None,
        num_workers: int,
        pin_memory: bool,
    ) -> None:
        context = multiprocessing.get_context(START_METHOD)
        is_exiting = context.RawValue("b")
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
        asked = time.perf_counter()
        try:
            with starting_workers():
                batches = super().__iter__()
            for batch in batches:
                self.seconds_waited += time.perf_counter() - asked
                yield batch
                asked = time.perf_counter()
        except InputError as error:  # From a worker it arrives wrapped in a traceback.
            traceback.clear_frames(error.__traceback__)  # They would keep the workers alive.
            del batches
            raise InputError(str(error).rpartition("InputError: ")[2].strip()) from None


def _start_worker(parent: int, is_parent_exiting: Any, _: int) -> None:
    # Schedulers signal every process of a job, and a dead worker would end the run unsaved.
    # But an exiting parent also signals the workers that are left, and waits for them.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: is_parent_exiting.value and os._exit(0))
    end_with_parent(parent)
