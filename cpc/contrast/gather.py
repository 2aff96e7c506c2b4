"""Latents from the other ranks of a pool, with their gradients."""

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.functional_collectives import all_gather_single, wait_tensor

from cpc import ranks


def gather_pool(local: Tensor, ranks_per_pool: int) -> Tensor:
    """Join `local` [B, ...] of the `ranks_per_pool` consecutive ranks of a pool, this rank's first.

    Each rank's loss reaches every rank's latents, so DDP's mean needs no further factor.
    """
    # The ranks' gradients are summed in the type that was gathered, and 16 bits are too few.
    wide = local.float() if local.dtype in (torch.bfloat16, torch.float16) else local
    assert dist.group.WORLD is not None
    everyone: Tensor = wait_tensor(all_gather_single(wide.contiguous(), 0, dist.group.WORLD))
    first = ranks.rank() - ranks.rank() % ranks_per_pool
    pool: Tensor = everyone.unflatten(0, (ranks.count(), -1))[first : first + ranks_per_pool]
    return pool.roll(first - ranks.rank(), 0).flatten(0, 1).to(local.dtype)
