"""A DataLoader that times its waits, and whose workers leave signals to their parent."""

import atexit
import multiprocessing.sharedctypes
import os
import signal
import time
import traceback
from collections.abc import Iterator
from functools import partial
from typing import Any

from torch.utils.data import DataLoader, Dataset

from cpc import ranks
from cpc.data.batches import Batch
from cpc.errors import InputError


class Loader(DataLoader[Batch]):
    def __init__(self, batches: Dataset[Batch], **options: Any) -> None:
        is_exiting = multiprocessing.sharedctypes.RawValue("b")
        atexit.register(setattr, is_exiting, "value", 1)
        start_worker = partial(_start_worker, is_exiting)
        super().__init__(batches, batch_size=None, worker_init_fn=start_worker, **options)
        self.seconds_waited = 0.0

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        asked = time.perf_counter()
        try:
            for batch in super().__iter__():
                self.seconds_waited += time.perf_counter() - asked
                yield batch
                asked = time.perf_counter()
        except InputError as error:  # From a worker it arrives wrapped in a traceback.
            traceback.clear_frames(error.__traceback__)  # They would keep the workers alive.
            raise InputError(str(error).rpartition("InputError: ")[2].strip()) from None


def _start_worker(is_parent_exiting: Any, _: int) -> None:
    # Schedulers signal every process of a job, and a dead worker would end the run unsaved.
    # But an exiting parent also signals the workers that are left, and waits for them.
    for number in ranks.STOP_SIGNALS:
        signal.signal(number, lambda *_: is_parent_exiting.value and os._exit(0))
    ranks.end_with_parent(os.getppid())
