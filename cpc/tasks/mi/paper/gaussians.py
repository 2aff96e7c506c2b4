"""The paper's pairs of known mutual information."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

DIM = 20
LEVELS = (2, 4, 6, 8, 10)  # Nats.
TASKS = ("gaussian", "cubic")


class Pairs(NamedTuple):
    x: Tensor
    y: Tensor


def correlation(nats: float) -> float:
    return math.sqrt(-math.expm1(-2 * nats / DIM))


def draw(
    task: str, rho: Tensor | float, shape: tuple[int, ...], generator: torch.Generator
) -> Pairs:
    """Each [*shape, DIM]. The cubic task turns y into (W y)^3, which keeps the information."""
    x, noise = torch.randn(2, *shape, DIM, generator=generator)
    y = rho * x + (1 - rho**2) ** 0.5 * noise
    if task == "cubic":
        # Scaled to keep W y near 1: values in the thousands would break the paper's critics.
        mixing = torch.randn(DIM, DIM, generator=torch.Generator().manual_seed(0)) / math.sqrt(DIM)
        y = (y @ mixing.T) ** 3
    return Pairs(x, y)


def log_conditional(pairs: Pairs, rho: float) -> Tensor:
    """log p(y_i | x_j) of the Gaussian task, [..., K, K]."""
    means, variance = rho * pairs.x, 1 - rho**2
    lengths = pairs.y.square().sum(dim=-1)[..., None] + means.square().sum(dim=-1)[..., None, :]
    squares = lengths - 2 * pairs.y @ means.mT
    return squares / (-2 * variance) - DIM / 2 * math.log(2 * math.pi * variance)


def log_ratio(pairs: Pairs, rho: float) -> Tensor:
    """The optimal critic: log p(y_i | x_j) - log p(y_i)."""
    surprise = (pairs.y.square().sum(dim=-1, keepdim=True) + DIM * math.log(2 * math.pi)) / 2
    return log_conditional(pairs, rho) + surprise
