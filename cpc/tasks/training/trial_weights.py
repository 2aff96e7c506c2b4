"""Random weights for checks, in place of those that start at zero and would hide a fault."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


@torch.no_grad()
def randomise(weights: Iterable[Tensor]) -> None:
    """Fill `weights` with seeded values of a usual size."""
    generator = torch.Generator().manual_seed(0)
    for weight in weights:
        fan_in = max(1, weight.shape[1:].numel())
        weight.copy_(0.3 * fan_in**-0.5 * torch.randn(weight.shape, generator=generator))


def randomise_zeros(module: nn.Module) -> list[Tensor]:
    """Fill and return the weights that are all zero, since they hide what lies behind them."""
    zeros: list[Tensor] = [weight for weight in module.parameters() if not weight.any()]
    randomise(zeros)
    return zeros


@contextmanager
def zeros_randomised(module: nn.Module) -> Iterator[None]:
    """Randomise the zero weights of `module` meanwhile, and then restore them and its buffers."""
    buffers = [buffer.clone() for buffer in module.buffers()]
    zeros = randomise_zeros(module)
    torch.clear_autocast_cache()
    try:
        yield
    finally:
        with torch.no_grad():
            for weight in zeros:
                weight.zero_()
            for buffer, saved in zip(module.buffers(), buffers, strict=True):
                buffer.copy_(saved)
        torch.clear_autocast_cache()
