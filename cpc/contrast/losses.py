"""The table of losses. To add one, derive a class from `Loss` and put it in `LOSSES`."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn

from cpc.bounds import NWJ_CAP, Rows, i_alpha_rows, infonce_rows, nwj_rows
from cpc.errors import InputError


class Loss(nn.Module, ABC):
    """A bound on mutual information, whose negative is minimised.

    A critic that gives every candidate the same score must get a bound of 0, since that is what
    `cpc fit` treats as chance. Any parameters that it has are trained and saved.

    Attributes:
        title: Its name in tables and plots.
        default_alpha: The default of its one setting, from 0 to 1. None means that it has none.
        score_cap: If set, scores are squashed into plus or minus this before the bound sees them.
        needs_baseline: Whether it takes a baseline, which a small network learns from the context.
    """

    title: ClassVar[str]
    default_alpha: ClassVar[float | None] = None
    score_cap: float | None = None
    needs_baseline = False

    def __init__(self, alpha: float | None = None) -> None:
        super().__init__()
        self.alpha = alpha

    @abstractmethod
    def bound(self, rows: Rows, log_baseline: Tensor | None) -> Tensor:
        """Return the nats of each prediction, given the statistics of its row of scores.

        The result and `log_baseline` have the shape of `rows.positive`.
        """


class InfoNCE(Loss):
    """The cross-entropy of picking the positive among the candidates (Poole et al., Eq. 10)."""

    title = "InfoNCE"

    def bound(self, rows: Rows, log_baseline: Tensor | None) -> Tensor:
        """Return InfoNCE, which is at most log(negatives + 1)."""
        return infonce_rows(rows)


class IAlpha(Loss):
    """The interpolation between NWJ, at alpha 0, and InfoNCE, at alpha 1 (Eq. 11)."""

    title = "I_alpha"
    default_alpha = 0.5
    alpha: float

    def __init__(self, alpha: float) -> None:
        super().__init__(alpha)
        self.needs_baseline = alpha < 1
        self.score_cap = NWJ_CAP if alpha == 0 else None

    def bound(self, rows: Rows, log_baseline: Tensor | None) -> Tensor:
        """Return I_alpha, which mixes the mean of a row's scores with the baseline."""
        if log_baseline is None:
            log_baseline = torch.zeros_like(rows.positive)  # It drops out at alpha = 1.
        return i_alpha_rows(rows, log_baseline.to(rows.positive.dtype), self.alpha)


class NWJ(Loss):
    """The bound of Nguyen, Wainwright and Jordan (Eq. 7): high in variance, but low in bias."""

    title = "NWJ"
    score_cap = NWJ_CAP

    def bound(self, rows: Rows, log_baseline: Tensor | None) -> Tensor:
        """Return NWJ for the critic 1 + score."""
        # NWJ's best critic is 1 + the log density ratio. Left to learn that 1, a network finds it
        # quickest by making all its outputs alike, and may never recover.
        return nwj_rows(Rows(rows.positive + 1, rows.log_negatives + 1, rows.num_negatives))


LOSSES: dict[str, type[Loss]] = {"infonce": InfoNCE, "i_alpha": IAlpha, "nwj": NWJ}
"""The losses, by the names that `--model.loss` takes. Reports list them in this order."""


def make_loss(name: str, alpha: float | None = None) -> Loss:
    """Build the loss called `name`, and refuse an `alpha` that it cannot use."""
    if name not in LOSSES:
        raise InputError(f"the loss {name!r} is unknown; choose from {', '.join(LOSSES)}.")
    loss_type = LOSSES[name]
    if alpha is None:
        alpha = loss_type.default_alpha
    elif loss_type.default_alpha is None:
        others = " or ".join(losses_with_alpha())
        raise InputError(f"alpha={alpha} does nothing for {name}; drop it, or use {others}.")
    elif not 0 <= alpha <= 1:
        raise InputError(f"alpha={alpha} is outside 0 to 1; choose a value between them.")
    loss = loss_type(alpha)
    _require_zero_at_chance(name, loss)
    return loss


@torch.no_grad()
def _require_zero_at_chance(name: str, loss: Loss) -> None:
    counts = torch.tensor([7.0, 255.0], device="cpu")
    zeros = torch.zeros_like(counts)
    nats = loss.bound(Rows(zeros, counts.log(), counts), zeros if loss.needs_baseline else None)
    if not nats.abs().max() < 1e-4:
        raise InputError(
            f"with {counts[0]:.0f} negatives and every score 0, the bound of {name} is "
            f"{nats[0]:.3f}; subtract that value in `bound`, so that chance is 0."
        )


def losses_with_alpha() -> list[str]:
    """Return the names of the losses that have the setting alpha."""
    return [name for name, loss_type in LOSSES.items() if loss_type.default_alpha is not None]
