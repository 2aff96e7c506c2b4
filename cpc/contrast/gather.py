"""Latents from the other ranks of a pool, with their gradients."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from cpc import ranks


def pooled(local: Tensor, lenders: int) -> Tensor:
    """Join `local` [B, ...] of the `lenders` consecutive ranks of a pool, this rank's first."""
    first = ranks.rank() - ranks.rank() % lenders
    everyone: Tensor = _Gather.apply(local)
    return everyone[first : first + lenders].roll(first - ranks.rank(), 0).flatten(0, 1)


class _Gather(torch.autograd.Function):
    """Each rank's loss reaches every rank's latents. DDP's mean then needs no further factor."""

    @staticmethod
    def forward(ctx: Any, local: Tensor) -> Tensor:
        everyone = local.new_empty(ranks.count(), *local.shape)
        dist.all_gather(list(everyone), local.contiguous())
        return everyone

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        wide = upstream.to(torch.promote_types(upstream.dtype, torch.float32))
        return ranks.total(wide.contiguous())[ranks.rank()]
