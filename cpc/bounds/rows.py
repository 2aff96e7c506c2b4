"""Each bound as a formula on the statistics of a row: one context against its candidates.

These functions return nats for each row, in the shape of the fields of `Rows`. The mean over rows
is the bound. They never need the whole matrix of scores, so it can be computed in pieces.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.errors import InputError

NWJ_CAP = 20.0
"""The cap of CPC's NWJ loss. It keeps e^score, and Adam's square of it, well inside float32."""


class Rows(NamedTuple):
    """The three statistics that a bound needs of each row of scores.

    All fields are floating point, and broadcast against each other.

    Attributes:
        positive: The score of the row's positive pair.
        log_negatives: The logsumexp of the scores of the row's negatives.
        num_negatives: The number of negatives in the row.

    Example:
        ```python
        import torch
        from cpc import bounds

        scores = torch.randn(64, 101)  # Column 0 holds the positives.
        rows = bounds.Rows(scores[:, 0], scores[:, 1:].logsumexp(dim=1), torch.tensor(100.0))
        nats = bounds.infonce_rows(rows).mean()
        ```
    """

    positive: Tensor
    log_negatives: Tensor
    num_negatives: Tensor

    @property
    def log_mean_negative(self) -> Tensor:
        """The log of the mean of e^score over the negatives: the row's log partition function."""
        return self.log_negatives - self.num_negatives.log()

    def pooled(self, independent: int) -> "Rows":
        """Count the negatives as `independent` draws, the number of sequences that they come from.

        Frames of one sequence depend on each other, so without this InfoNCE and I_alpha over
        whole sequences can exceed the mutual information.
        """
        log_negatives = self.log_mean_negative + math.log(independent)
        return Rows(self.positive, log_negatives, torch.full_like(self.num_negatives, independent))

    def merged(self) -> "Rows":
        """Merge rows [K] into one, which has the mean positive and the mean negative."""
        log_means = self.log_mean_negative
        count = log_means.new_full((), len(log_means))
        return Rows(self.positive.mean(), log_means.logsumexp(dim=0), count)


def soft_cap(scores: Tensor, cap: float) -> Tensor:
    """Squash scores of any shape into (-cap, cap), as cap * tanh(scores / cap).

    The result is just another critic, so bounds still hold.
    """
    # A CPU's sigmoid is eight times faster than its tanh. The sigmoid is mirrored, so that it is
    # most precise for large scores, which the bounds exponentiate.
    return (scores * (-2 / cap)).sigmoid_().mul(-2 * cap).add_(cap)


def infonce_rows(rows: Rows) -> Tensor:
    """Return InfoNCE (Eq. 10) in nats for each row, from how well it picks out its positive.

    The mean over rows is a lower bound, of at most log(negatives + 1).
    """
    return rows.num_negatives.log1p() + F.logsigmoid(rows.positive - rows.log_negatives)


def uba_rows(rows: Rows) -> Tensor:
    """Return unnormalised Barber-Agakov (Eq. 4) in nats for each row.

    The negatives' mean stands in for the partition function, so it is biased up, and no bound.
    """
    return rows.positive - rows.log_mean_negative


def tuba_rows(rows: Rows, log_baseline: Tensor | float) -> Tensor:
    """Return TUBA (Eq. 6) in nats for each row. The mean over rows is a lower bound.

    `log_baseline` stands in for the log partition function. It broadcasts against the rows, and may
    depend on the contexts alone.
    """
    return 1 + rows.positive - log_baseline - (rows.log_mean_negative - log_baseline).exp()


def nwj_rows(rows: Rows) -> Tensor:
    """Return NWJ (Eq. 7) in nats for each row. The mean over rows is a lower bound.

    NWJ is TUBA with the constant baseline e.
    """
    return tuba_rows(rows, 1.0)


def i_alpha_rows(rows: Rows, log_baseline: Tensor, alpha: float) -> Tensor:
    """Return I_alpha (Eq. 11) in nats for each row. The mean over rows is a lower bound.

    The partition function is a mix of the batch's mean, with weight `alpha` from 0 to 1, and the
    baseline. `log_baseline` broadcasts against the rows, and may depend on the contexts alone.

    The paper averages over each left-out negative outside the log. Here that mean is inside,
    which needs only row statistics and, as log is concave, can only lower the bound.
    """
    count = rows.num_negatives
    log_mean = rows.log_mean_negative
    log_ratio = torch.logaddexp(-count.log(), log_mean - rows.positive + (-1 / count).log1p())
    return interpolated(rows, log_ratio, log_baseline, alpha)


def interpolated(rows: Rows, log_ratio: Tensor, log_baseline: Tensor, alpha: float) -> Tensor:
    """Evaluate Eq. 11 in nats, for both forms of I_alpha.

    `log_ratio` is the log of the batch's mean of e^score, the positive included, less the
    positive's score.
    """
    if not 0 <= alpha <= 1:
        raise InputError(f"alpha={alpha} is outside 0 to 1; choose a value between them.")
    if alpha == 0:
        return tuba_rows(rows, log_baseline)
    if alpha == 1:
        return -log_ratio
    log_alpha = math.log(alpha)
    log_rest = math.log1p(-alpha)
    joint = -torch.logaddexp(log_alpha + log_ratio, log_rest + log_baseline - rows.positive)
    marginal = torch.sigmoid(rows.log_mean_negative - log_baseline + log_alpha - log_rest) / alpha
    return 1 + joint - marginal
