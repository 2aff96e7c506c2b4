"""Evaluates the bounds with the optimal critic, so that nothing is learned (Figs. 3 and 4)."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from cpc import bounds
from cpc.tasks.mi.paper import gaussians

CHUNK_SCORES = 2**18  # About this many scores are computed at once.
Estimator = Callable[[Tensor], Tensor]  # It maps log density ratios [K, K] to nats.


def _i_alpha(alpha: float) -> Estimator:
    """Return I_alpha with a baseline of 1, which is the log density ratio's partition function.

    At alpha 0 this is NWJ with its optimal critic.
    """
    return partial(bounds.i_alpha_loo, log_baseline=0.0, alpha=alpha)


LOWER_BOUNDS: dict[str, Estimator] = {
    "NWJ": lambda log_ratio: bounds.nwj(log_ratio + 1),
    "InfoNCE": bounds.infonce,
    **{f"I_alpha {alpha}": _i_alpha(alpha) for alpha in (0.01, 0.5, 0.99)},
}
ESTIMATORS: dict[str, Estimator] = {
    **LOWER_BOUNDS,
    "DV": bounds.dv,
    "Eq. 13": bounds.encoder_upper,  # The log marginal is constant along a row, and cancels.
}


def estimates(nats: float, batch_size: int, batches: int, seed: int) -> dict[str, Tensor]:
    """Evaluate each of ESTIMATORS on the same batches of Gaussian pairs that share `nats`.

    Returns:
        For each estimator's name, its value in nats on each batch, [batches].
    """
    rho = gaussians.correlation(nats)
    generator = torch.Generator().manual_seed(seed)
    values: dict[str, list[Tensor]] = {name: [] for name in ESTIMATORS}
    for count in _chunk_sizes(batches, batch_size):
        pairs = gaussians.draw("gaussian", rho, (count, batch_size), generator)
        scores = gaussians.log_ratio(pairs, rho)
        for name, estimator in ESTIMATORS.items():
            values[name].append(torch.vmap(estimator)(scores))
    return {name: torch.cat(chunks).double() for name, chunks in values.items()}


def encoder_gradient_errors(
    nats: float, batch_size: int, alpha: float, batches: int, seed: int
) -> Tensor:
    """Return I_alpha's gradient for the encoder less the true gradient, shape [batches, DIM].

    The encoder's parameters are the correlations of the dimensions. The critic is held fixed.
    """
    rho = gaussians.correlation(nats)
    generator = torch.Generator().manual_seed(seed)
    gradients = []
    for count in _chunk_sizes(batches, batch_size):
        # Each batch has its own copy of the parameters, and so gets its own gradient.
        correlations = torch.full((count, 1, gaussians.DIM), rho, requires_grad=True)
        pairs = gaussians.draw("gaussian", correlations, (count, batch_size), generator)
        total = torch.vmap(_i_alpha(alpha))(gaussians.log_ratio(pairs, rho)).sum()
        (gradient,) = torch.autograd.grad(total, correlations)
        gradients.append(gradient[:, 0])
    true_gradient = rho / (1 - rho**2)
    return torch.cat(gradients).double() - true_gradient


def dependent_negatives(frames: int, *, seed: int, symbols: int = 256) -> dict[str, float]:
    """Return the true information and the bounds, in nats, where negatives depend on each other.

    Each of 8 sequences repeats one random symbol for `frames` frames. The negatives of the first
    sequence are all frames of the other 7. Each bound is given with and without pooling.
    """
    others = 7
    generator = torch.Generator().manual_seed(seed)
    sequences = torch.randint(symbols, (200_000, 1 + others), generator=generator)
    matching_frames = frames * (sequences[:, 1:] == sequences[:, :1]).sum(dim=1).double()
    # The optimal critic scores a matching symbol log(symbols), and any other minus infinity.
    truth = torch.full_like(matching_frames, math.log(symbols))
    by_frame = bounds.Rows(
        positive=truth,
        log_negatives=truth + matching_frames.log(),
        num_negatives=torch.full_like(truth, others * frames),
    )
    values = {"Truth": truth}
    for suffix, rows in {"": by_frame, ", pooled": by_frame.pooled(others)}.items():
        values[f"InfoNCE{suffix}"] = bounds.infonce_rows(rows)
        values[f"I_alpha 0.5{suffix}"] = bounds.i_alpha_rows(rows, torch.zeros_like(truth), 0.5)
    return {name: nats.mean().item() for name, nats in values.items()}


def _chunk_sizes(batches: int, batch_size: int) -> list[int]:
    """Divide `batches` into chunks of about CHUNK_SCORES scores, and return their lengths."""
    chunk = max(1, CHUNK_SCORES // batch_size**2)
    return [min(chunk, batches - done) for done in range(0, batches, chunk)]
