"""Communication between the ranks, which are the processes of one distributed job.

Each function also works in a process on its own. In a job, every rank must make each call of
`total`, `from_all` and `from_first`, in the same order.
"""

from collections.abc import Callable
from typing import Any, cast

import torch.distributed as dist
from torch import Tensor

from cpc.errors import DivergedError, InputError


def rank() -> int:
    """Return this process's number within the job, from 0."""
    return dist.get_rank() if _is_distributed() else 0


def count() -> int:
    """Return the number of processes in the job, which torch calls the world size."""
    return dist.get_world_size() if _is_distributed() else 1


def total(tensor: Tensor) -> Tensor:
    """Return the sum of every rank's `tensor`, with no gradient."""
    if count() > 1:
        tensor = tensor.detach().clone()
        dist.all_reduce(tensor)
    return tensor


def from_all[T](value: T) -> list[T]:
    """Return every rank's `value`, in rank order."""
    values = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def from_first[T](work: Callable[[], T]) -> T:
    """Call `work` on rank 0 alone, and return its result on every rank.

    An `InputError`, `DivergedError` or `OSError` is raised on every rank, so none is left waiting.
    """
    if count() == 1:
        return work()
    result: Any = None
    failure: Any = None
    if rank() == 0:
        try:
            result = work()
        except (InputError, DivergedError, OSError) as error:
            failure = error
    message = [result, failure]
    dist.broadcast_object_list(message)
    result, failure = message
    if failure is not None:
        failure.on_every_rank = True
        raise failure
    return cast(T, result)


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()
