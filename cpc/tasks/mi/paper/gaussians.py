"""The paper's toy tasks: correlated Gaussian pairs, whose mutual information is known."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

DIM = 20
LEVELS = (2, 4, 6, 8, 10)  # The experiments set the true information to each of these, in nats.
TASKS = ("gaussian", "cubic")


class Pairs(NamedTuple):
    """Paired samples. Both tensors are [..., DIM]."""

    x: Tensor
    y: Tensor


def correlation(nats: float) -> float:
    """Return the correlation of each of the DIM dimensions at which x and y share `nats`."""
    return math.sqrt(-math.expm1(-2 * nats / DIM))


def draw(
    task: str, rho: Tensor | float, shape: tuple[int, ...], generator: torch.Generator
) -> Pairs:
    """Draw standard Gaussian pairs [*shape, DIM], with correlation `rho` in each dimension.

    The cubic task turns y into (W y)^3. That is invertible, and so keeps the information.
    """
    x, noise = torch.randn(2, *shape, DIM, generator=generator)
    y = rho * x + (1 - rho**2) ** 0.5 * noise
    if task == "cubic":
        # W is scaled to keep W y near 1. Values in the thousands would break the paper's critics.
        mixing = torch.randn(DIM, DIM, generator=torch.Generator().manual_seed(0)) / math.sqrt(DIM)
        y = (y @ mixing.T) ** 3
    return Pairs(x, y)


def log_conditional(pairs: Pairs, rho: float) -> Tensor:
    """Return log p(y_i | x_j) of the Gaussian task, [..., K, K], for pairs [..., K, DIM]."""
    means = rho * pairs.x
    variance = 1 - rho**2
    y_squares = pairs.y.square().sum(dim=-1)[..., None]
    mean_squares = means.square().sum(dim=-1)[..., None, :]
    squared_distances = y_squares + mean_squares - 2 * pairs.y @ means.mT
    return squared_distances / (-2 * variance) - DIM / 2 * math.log(2 * math.pi * variance)


def log_ratio(pairs: Pairs, rho: float) -> Tensor:
    """Return the optimal critic's scores, log p(y_i | x_j) - log p(y_i), shape [..., K, K]."""
    log_marginal = (pairs.y.square().sum(dim=-1, keepdim=True) + DIM * math.log(2 * math.pi)) / -2
    return log_conditional(pairs, rho) - log_marginal
