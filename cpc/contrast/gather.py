"""Gathers latents from other ranks to serve as negatives, and passes gradients back to them."""

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.functional_collectives import all_gather_single, wait_tensor

from cpc import ranks


def gather_pool(local: Tensor, ranks_per_pool: int) -> Tensor:
    """Concatenate `local` [B, ...] over this rank's pool, as [ranks_per_pool * B, ...].

    A pool is `ranks_per_pool` consecutive ranks that share negatives. This rank's part comes first.
    Each rank's loss reaches every rank's latents, so DDP's mean needs no further factor.
    """
    # The ranks' gradients are summed in the type that was gathered, and 16 bits are too few.
    sent = local.float() if local.dtype in (torch.bfloat16, torch.float16) else local
    assert dist.group.WORLD is not None
    gathered: Tensor = wait_tensor(all_gather_single(sent.contiguous(), 0, dist.group.WORLD))
    by_rank: Tensor = gathered.unflatten(0, (ranks.count(), -1))
    rank_in_pool = ranks.rank() % ranks_per_pool
    first_rank = ranks.rank() - rank_in_pool
    pool = by_rank[first_rank : first_rank + ranks_per_pool]
    return pool.roll(-rank_in_pool, 0).flatten(0, 1).to(local.dtype)
