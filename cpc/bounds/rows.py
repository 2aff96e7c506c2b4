"""Each bound as a formula on the statistics of a row: one context against its candidates."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.errors import InputError

NWJ_CAP = 20.0  # Keeps e^score, and Adam's square of it, well inside float32.


class Rows(NamedTuple):
    """What a bound needs of each row of scores. All fields are floating point and broadcast."""

    positive: Tensor
    log_negatives: Tensor  # logsumexp over the row's negatives
    num_negatives: Tensor

    @property
    def log_mean_negative(self) -> Tensor:
        return self.log_negatives - self.num_negatives.log()

    def pooled(self, independent: int) -> "Rows":
        """Count the negatives as `independent` draws, the number of sequences that they come from.

        Frames of one sequence depend on each other, so without this InfoNCE and I_alpha over
        whole sequences can exceed the mutual information.
        """
        log_negatives = self.log_mean_negative + math.log(independent)
        return Rows(self.positive, log_negatives, torch.full_like(self.num_negatives, independent))

    def merged(self) -> "Rows":
        """All rows [K] as one: the mean positive, and the mean negative."""
        log_means = self.log_mean_negative
        count = log_means.new_full((), len(log_means))
        return Rows(self.positive.mean(), log_means.logsumexp(dim=0), count)


def soft_cap(scores: Tensor, cap: float) -> Tensor:
    """Squash scores into (-cap, cap). The result is just another critic, so bounds still hold."""
    # cap * tanh(scores / cap), but a CPU's sigmoid is eight times faster than its tanh.
    # Mirrored, so that it is most precise for large scores, which the bounds exponentiate.
    return (scores * (-2 / cap)).sigmoid_().mul(-2 * cap).add_(cap)


def infonce_rows(rows: Rows) -> Tensor:
    """Nats per row from picking the positive (Eq. 10); at most log(negatives + 1)."""
    return rows.num_negatives.log1p() + F.logsigmoid(rows.positive - rows.log_negatives)


def uba_rows(rows: Rows) -> Tensor:
    """Nats per row with the negatives' mean for the partition function (Eq. 4). Biased up."""
    return rows.positive - rows.log_mean_negative


def tuba_rows(rows: Rows, log_baseline: Tensor | float) -> Tensor:
    """Nats per row with a baseline standing in for the partition function (Eq. 6)."""
    return 1 + rows.positive - log_baseline - (rows.log_mean_negative - log_baseline).exp()


def nwj_rows(rows: Rows) -> Tensor:
    """Nats per row with the constant baseline e (Eq. 7)."""
    return tuba_rows(rows, 1.0)


def i_alpha_rows(rows: Rows, log_baseline: Tensor, alpha: float) -> Tensor:
    """Nats per row with a mix of the batch's mean and a baseline as partition function (Eq. 11).

    The paper averages over each left-out negative outside the log. Here that mean is inside,
    which needs only row statistics and, as log is concave, can only lower the bound.
    """
    count, log_mean = rows.num_negatives, rows.log_mean_negative
    log_ratio = torch.logaddexp(-count.log(), log_mean - rows.positive + (-1 / count).log1p())
    return interpolated(rows, log_ratio, log_baseline, alpha)


def interpolated(rows: Rows, log_ratio: Tensor, log_baseline: Tensor, alpha: float) -> Tensor:
    """Eq. 11, given the `log_ratio` of a batch's mean, with the positive, to the positive alone."""
    if not 0 <= alpha <= 1:
        raise InputError(f"alpha={alpha} is outside 0 to 1; choose a value between them.")
    if alpha == 0:
        return tuba_rows(rows, log_baseline)
    if alpha == 1:
        return -log_ratio
    log_alpha, log_rest = math.log(alpha), math.log1p(-alpha)
    joint = -torch.logaddexp(log_alpha + log_ratio, log_rest + log_baseline - rows.positive)
    marginal = torch.sigmoid(rows.log_mean_negative - log_baseline + log_alpha - log_rest) / alpha
    return 1 + joint - marginal
