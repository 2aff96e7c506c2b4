"""MINE (Belghazi et al. 2018), which remembers its partition function from batch to batch."""

import math

import torch
from torch import Tensor, nn

from cpc.bounds.square import rows_of, tuba
from cpc.errors import InputError


class MINE(nn.Module):
    """TUBA, with a moving average over earlier batches as its constant baseline.

    That has MINE's gradient, and is a lower bound with no ceiling from the second batch on, which
    the `dv` that MINE usually prints is not. The average moves in train mode only.
    """

    log_average: Tensor

    def __init__(self, decay: float = 0.9) -> None:
        super().__init__()
        if not 0 < decay < 1:
            raise InputError(f"decay={decay} must be between 0 and 1; change it.")
        self.decay = decay
        self.register_buffer("log_average", torch.tensor(torch.nan))  # Until the first batch.

    def forward(self, scores: Tensor, *, mask: Tensor | None = None) -> Tensor:
        now = rows_of(scores.detach(), mask=mask).merged().log_mean_negative
        before = self.log_average.to(now.device).where(self.log_average.isfinite(), now)
        if self.training:
            kept, added = before + math.log(self.decay), now + math.log1p(-self.decay)
            self.log_average = torch.logaddexp(kept, added)
        return tuba(scores, before, mask=mask)
