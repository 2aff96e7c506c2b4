"""What the bounds give when nothing has to be learned (Figs. 3 and 4)."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from cpc import bounds
from cpc.tasks.mi.paper import gaussians

SCORES_AT_ONCE = 2**18
Formula = Callable[[Tensor], Tensor]


def interpolated(alpha: float) -> Formula:
    """Of the log ratio, for which a baseline of 1 is right. At alpha 0 this is NWJ at its best."""
    return partial(bounds.i_alpha_loo, log_baseline=0.0, alpha=alpha)


ESTIMATORS: dict[str, Formula] = {
    "NWJ": lambda log_ratio: bounds.nwj(log_ratio + 1),
    "InfoNCE": bounds.infonce,
    **{f"I_alpha {alpha}": interpolated(alpha) for alpha in (0.01, 0.5, 0.99)},
    "DV": bounds.dv,
    "Eq. 13": bounds.encoder_upper,  # The marginal of a row's code drops out.
}


def estimates(nats: float, size: int, batches: int, seed: int) -> dict[str, Tensor]:
    """Each of ESTIMATORS on the same `batches` of `size` Gaussian pairs."""
    rho, generator = gaussians.correlation(nats), torch.Generator().manual_seed(seed)
    values: dict[str, list[Tensor]] = {name: [] for name in ESTIMATORS}
    for count in _pieces(batches, size):
        scores = gaussians.log_ratio(gaussians.draw("gaussian", rho, (count, size), generator), rho)
        for name, formula in ESTIMATORS.items():
            values[name].append(torch.vmap(formula)(scores))
    return {name: torch.cat(each).double() for name, each in values.items()}


def encoder_gradients(nats: float, size: int, alpha: float, batches: int, seed: int) -> Tensor:
    """The errors [batches, DIM] of I_alpha's gradient for each correlation, with a fixed critic."""
    rho, generator = gaussians.correlation(nats), torch.Generator().manual_seed(seed)
    gradients = []
    for count in _pieces(batches, size):
        encoder = torch.full((count, 1, gaussians.DIM), rho, requires_grad=True)
        pairs = gaussians.draw("gaussian", encoder, (count, size), generator)
        total = torch.vmap(interpolated(alpha))(gaussians.log_ratio(pairs, rho)).sum()
        gradients.append(torch.autograd.grad(total, encoder)[0][:, 0])
    return torch.cat(gradients).double() - rho / (1 - rho**2)


def dependent_negatives(frames: int, *, seed: int, symbols: int = 256) -> dict[str, float]:
    """Each of 8 sequences repeats one symbol for `frames`, and all other frames are negatives."""
    drawn = torch.randint(symbols, (200_000, 8), generator=torch.Generator().manual_seed(seed))
    matches = frames * (drawn[:, 1:] == drawn[:, :1]).sum(dim=1).double()
    truth = torch.full_like(matches, math.log(symbols))
    rows = bounds.Rows(truth, truth + matches.log(), torch.full_like(matches, 7 * frames))
    values = {"Truth": truth}
    for suffix, each in ("", rows), (", pooled", rows.pooled(7)):
        values[f"InfoNCE{suffix}"] = bounds.infonce_rows(each)
        values[f"I_alpha 0.5{suffix}"] = bounds.i_alpha_rows(each, 0 * truth, 0.5)
    return {name: each.mean().item() for name, each in values.items()}


def _pieces(batches: int, size: int) -> Iterator[int]:
    most = max(1, SCORES_AT_ONCE // size**2)
    return (min(most, batches - done) for done in range(0, batches, most))
