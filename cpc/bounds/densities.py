"""Bounds that need no critic, because a conditional density is known.

A stochastic encoder p(y | x) draws one code y_i for each of K inputs x_i. Then
`log_densities[i, j]` is log p(y_i | x_j). Every bound returns a scalar, in nats.
"""

import math

from torch import Tensor

from cpc.bounds.square import infonce, tuba, uba
from cpc.errors import InputError


def gaussian_log_densities(y: Tensor, mean: Tensor, log_sigma: Tensor) -> Tensor:
    """Compute log p(y_i | x_j) for each dimension of a diagonal Gaussian encoder.

    Args:
        y: The codes, one drawn for each input, shape [K, D].
        mean: The encoder's mean for each input, shape [K, D].
        log_sigma: The log of its standard deviation for each input, shape [K, D].

    Returns:
        The log densities, shape [D, K, K]. `total_correlation` takes them as they are. Sum over
        axis 0 for `encoder_lower`, `encoder_upper` and `encoder_tuba`.
    """
    y = y.T[:, :, None]  # [D, K, 1]
    mean = mean.T[:, None]  # [D, 1, K]
    log_sigma = log_sigma.T[:, None]
    standardised = (y - mean) * (-log_sigma).exp()
    return standardised.square() / -2 - log_sigma - math.log(2 * math.pi) / 2


def ba_upper(log_encoder: Tensor, log_marginal: Tensor) -> Tensor:
    """Return the Barber-Agakov upper bound (Eq. 1), in nats.

    It exceeds the mutual information by the KL divergence from the true marginal p(y) to q(y).

    Args:
        log_encoder: The encoder's log p(y_i | x_i) for each pair, shape [K].
        log_marginal: A normalised approximation log q(y_i) of the marginal, shape [K].
    """
    if log_encoder.shape != log_marginal.shape:
        raise InputError("pass one log p(y | x) and one log q(y) for each pair, in the same shape.")
    return (log_encoder - log_marginal).mean()


def ba_lower(log_decoder: Tensor, entropy: Tensor | float) -> Tensor:
    """Return the Barber-Agakov lower bound (Eq. 2), in nats.

    It is tight when the decoder is the true p(x | y). For a discrete X it is at most H(X).

    Args:
        log_decoder: A normalised decoder's log q(x_i | y_i) for each pair, shape [K].
        entropy: The entropy of X in nats, which is differential if X is continuous.
    """
    return log_decoder.mean() + entropy


def encoder_lower(log_densities: Tensor) -> Tensor:
    """Return InfoNCE with the encoder's density as its critic (Eq. 12), in nats.

    It is a lower bound of at most log K, and has nothing to learn.

    Args:
        log_densities: The encoder's log p(y_i | x_j) at [i, j], shape [K, K].
    """
    return infonce(log_densities)


def encoder_upper(log_densities: Tensor) -> Tensor:
    """Return the leave-one-out upper bound (Eq. 13), in nats.

    The other inputs of the batch approximate the marginal p(y_i). The result is an upper bound only
    for the true conditional density, and it is loose where the mutual information is large.

    Args:
        log_densities: The encoder's log p(y_i | x_j) at [i, j], shape [K, K].
    """
    return uba(log_densities)


def encoder_tuba(log_densities: Tensor, log_marginal: Tensor) -> Tensor:
    """Return TUBA with the critic log p(y | x) - log q(y) (Eq. 14), in nats.

    It is a lower bound with no ceiling, and only q has to be learned.

    Args:
        log_densities: The encoder's log p(y_i | x_j) at [i, j], shape [K, K].
        log_marginal: Any log q(y_i), normalised or not, shape [K].
    """
    return tuba(log_densities, log_marginal)


def total_correlation(log_densities: Tensor, log_marginal: Tensor | None = None) -> Tensor:
    """Return an upper bound on the total correlation between the dimensions of y, in nats.

    For an encoder that factorises over dimensions, the total correlation is the sum of I(X; Y_d)
    less I(X; Y). Eq. 13 bounds each term of the sum from above, and Eq. 12 or Eq. 14 bounds I(X; Y)
    from below.

    Args:
        log_densities: The log densities of each dimension, shape [D, K, K], as
            `gaussian_log_densities` returns them.
        log_marginal: Any log q(y_i), shape [K], which selects Eq. 14. Without it Eq. 12 is used,
            and the result is then loose by at least I(X; Y) - log K.
    """
    joint = log_densities.sum(dim=0)
    lower = encoder_lower(joint) if log_marginal is None else encoder_tuba(joint, log_marginal)
    total = -lower
    for dimension in log_densities:
        total = total + encoder_upper(dimension)
    return total
