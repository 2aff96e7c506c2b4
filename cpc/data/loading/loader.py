"""A DataLoader that times its waits, and whose workers leave signals to their parent."""

import atexit
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from cpc.data.loading.batches import Batch
from cpc.errors import InputError
from cpc.processes import START_METHOD, STOP_SIGNALS, end_with_parent, starting_workers

# A parcel is small enough that all those in flight fit in a container's shared memory.
PARCEL_BYTES, PARCEL_BATCHES = 4 * 2**20, 16


class _Parcel(NamedTuple):
    """Consecutive batches in two tensors. Each tensor from a worker costs most of a millisecond."""

    inputs: Tensor
    lengths: Tensor
    numbers: list[int]
    positions: list[str]


class Loader(DataLoader[Batch]):
    """Yields `batches` in order. Given `batch_bytes`, a worker sends several small ones at once."""

    def __init__(
        self,
        batches: Dataset[Batch],
        *,
        sampler: Iterable[int] | None = None,
        num_workers: int,
        pin_memory: bool,
        batch_bytes: int | None = None,
    ) -> None:
        context = multiprocessing.get_context(START_METHOD)
        is_exiting = context.RawValue("b")
        atexit.register(setattr, is_exiting, "value", 1)
        that_fit = PARCEL_BYTES // batch_bytes if batch_bytes else 1
        super().__init__(
            batches,
            batch_size=max(1, min(that_fit, PARCEL_BATCHES)),
            collate_fn=_pack,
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
                batches = chain.from_iterable(map(_unpack, super().__iter__()))
            for batch in batches:
                self.seconds_waited += time.perf_counter() - asked
                yield batch
                asked = time.perf_counter()
        except InputError as error:  # From a worker it arrives wrapped in a traceback.
            traceback.clear_frames(error.__traceback__)  # They would keep the workers alive.
            del batches
            raise InputError(str(error).rpartition("InputError: ")[2].strip()) from None


def _pack(batches: list[Batch]) -> _Parcel:
    inputs, lengths, numbers, positions = map(list, zip(*batches, strict=True))
    return _Parcel(torch.cat(inputs), torch.cat(lengths), numbers, positions)


def _unpack(parcel: _Parcel) -> Iterator[Batch]:
    count = len(parcel.numbers)
    tensors = parcel.inputs.chunk(count), parcel.lengths.chunk(count)
    return map(Batch, *tensors, parcel.numbers, parcel.positions)


def _start_worker(parent: int, is_parent_exiting: Any, _: int) -> None:
    # Schedulers signal every process of a job, and a dead worker would end the run unsaved.
    # But an exiting parent also signals the workers that are left, and waits for them.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: is_parent_exiting.value and os._exit(0))
    end_with_parent(parent)
