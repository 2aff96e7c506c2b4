"""MINE (Belghazi et al. 2018), which remembers its partition function from batch to batch."""

import math

import torch
from torch import Tensor, nn

from cpc.bounds.square import rows_of, tuba
from cpc.errors import InputError


class MINE(nn.Module):
    """MINE, written as TUBA (Eq. 6) with a moving average over earlier batches as its baseline.

    This form has MINE's gradient. From the second batch on it is a lower bound with no ceiling,
    unlike the value of `dv` that MINE usually reports. The average is updated in train mode only.

    Args:
        decay: The share of the moving average that each batch keeps, between 0 and 1.

    Example:
        ```python
        import torch
        from cpc import bounds

        mine = bounds.MINE(decay=0.9)
        critic = bounds.SeparableCritic(20, 20)
        x, y = torch.randn(2, 64, 20)
        loss = -mine(critic(x, y))
        ```
    """

    log_average: Tensor

    def __init__(self, decay: float = 0.9) -> None:
        super().__init__()
        if not 0 < decay < 1:
            raise InputError(f"decay={decay} must be between 0 and 1; change it.")
        self.decay = decay
        self.register_buffer("log_average", torch.tensor(torch.nan))  # NaN until the first batch.

    def forward(self, scores: Tensor, *, mask: Tensor | None = None) -> Tensor:
        """Return the bound in nats for `scores` [K, K]. `mask` is as in `infonce`."""
        current = rows_of(scores.detach(), mask=mask).merged().log_mean_negative
        # The first batch has no earlier ones, and so is its own baseline.
        earlier = self.log_average.to(current.device).where(self.log_average.isfinite(), current)
        if self.training:
            self.log_average = torch.logaddexp(
                earlier + math.log(self.decay), current + math.log1p(-self.decay)
            )
        return tuba(scores, earlier, mask=mask)
