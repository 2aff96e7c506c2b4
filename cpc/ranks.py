"""What the processes of one job do together. Each function also works in a process on its own."""

import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor

from cpc.errors import DivergedError, InputError

STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGUSR1", "SIGINT")]
T = TypeVar("T")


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


def from_all(value: T) -> list[T]:
    """Every rank's `value`, in rank order."""
    values = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def from_first(work: Callable[[], T]) -> T:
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


def end_with_parent(parent: int) -> None:
    """Exit when process `parent` dies. An orphan could join the next start of the same job."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _is_joined() -> bool:
    return dist.is_available() and dist.is_initialized()
