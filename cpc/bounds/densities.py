"""Bounds for a known encoder: log_densities[i, j] = log p(y_i | x_j), with y_i drawn given x_i."""

import math

from torch import Tensor

from cpc.bounds.square import infonce, tuba, uba
from cpc.errors import InputError


def gaussian_log_densities(y: Tensor, mean: Tensor, log_sigma: Tensor) -> Tensor:
    """[D, K, K], for each dimension of codes `y` [K, D] from a diagonal Gaussian encoder."""
    y, mean, log_sigma = y.T[:, :, None], mean.T[:, None], log_sigma.T[:, None]
    return ((y - mean) * (-log_sigma).exp()).square() / -2 - log_sigma - math.log(2 * math.pi) / 2


def ba_upper(log_encoder: Tensor, log_marginal: Tensor) -> Tensor:
    """Barber-Agakov (Eq. 1), from log p(y_i | x_i) and a normalised log q(y_i): an upper bound."""
    if log_encoder.shape != log_marginal.shape:
        raise InputError("pass one log p(y | x) and one log q(y) for each pair, in the same shape.")
    return (log_encoder - log_marginal).mean()


def ba_lower(log_decoder: Tensor, entropy: Tensor | float) -> Tensor:
    """Barber-Agakov (Eq. 2), from a normalised log q(x_i | y_i) and h(X): a lower bound."""
    return log_decoder.mean() + entropy


def encoder_lower(log_densities: Tensor) -> Tensor:
    """Eq. 12: a lower bound with nothing to learn, of at most log K."""
    return infonce(log_densities)


def encoder_upper(log_densities: Tensor) -> Tensor:
    """Eq. 13: an upper bound, for the true conditional only. It is loose where there is much."""
    return uba(log_densities)


def encoder_tuba(log_densities: Tensor, log_marginal: Tensor) -> Tensor:
    """Eq. 14: a lower bound with no ceiling, for any q(y_i), normalised or not."""
    return tuba(log_densities, log_marginal)


def total_correlation(log_densities: Tensor, log_marginal: Tensor | None = None) -> Tensor:
    """An upper bound on the total correlation of y, from `log_densities` [D, K, K] by dimension.

    It uses Eq. 12, and is then loose by at least I(X; Y) - log K; or with `log_marginal`, Eq. 14.
    """
    whole = log_densities.sum(dim=0)
    lower = encoder_lower(whole) if log_marginal is None else encoder_tuba(whole, log_marginal)
    return sum(map(encoder_upper, log_densities), -lower)
