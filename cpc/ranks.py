"""What the processes of one job do together. Each function also works in a process on its own."""

from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch import Tensor

from cpc.errors import DivergedError, InputError


def rank() -> int:
    return dist.get_rank() if _is_joined() else 0


def count() -> int:
    return dist.get_world_size() if _is_joined() else 1


def total(tensor: Tensor) -> Tensor:
    """The sum of every rank's `tensor`, with no gradient."""
    if count() > 1:
        tensor = tensor.detach().clone()
        dist.all_reduce(tensor)
    return tensor


def from_all[T](value: T) -> list[T]:
    """Every rank's `value`, in rank order."""
    values = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def from_first[T](work: Callable[[], T]) -> T:
    """Do `work` on rank 0 alone. Every rank gets its result, or its refusal, so none waits on."""
    if count() == 1:
        return work()
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = work()
        except (InputError, DivergedError, OSError) as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome)
    if outcome[1] is not None:
        outcome[1].on_every_rank = True
        raise outcome[1]
    result: T = outcome[0]
    return result


def _is_joined() -> bool:
    return dist.is_available() and dist.is_initialized()
