"""Turns the rewards of a rollout into advantages."""

import torch
from torch import Tensor, nn

from cpc.models.observations import Moments
from cpc.tasks.a2c.rollout import Rollout

# Scaled rewards are clipped to this many standard deviations, because the first reward of a sparse
# task arrives while the measured deviation is still near zero.
REWARD_LIMIT = 10


def advantages(rollout: Rollout, *, discount: float, trace: float) -> Tensor:
    """Return the generalised advantage estimates (GAE; Schulman et al. 2016), shape [B, T].

    `discount` is that paper's gamma, and `trace` its lambda. A `trace` of 1 gives A2C's n-step
    returns, less the values.
    """
    td_errors = rollout.rewards + discount * rollout.next_values - rollout.values
    decays = discount * trace * ~rollout.ended
    # An advantage sums the errors that follow it, so the sum runs backwards in time.
    return _discounted_sums(td_errors.flip(1), decays.flip(1), start=0).flip(1)


class RewardScaler(nn.Module):
    """Divides rewards by the running standard deviation of their discounted sums.

    The same learning rate and loss weights then suit tasks with rewards of any size.
    """

    def __init__(self, discount: float) -> None:
        super().__init__()
        self.discount = discount
        self.moments = Moments(1)
        self._carried: Tensor | float = 0.0  # Each environment's sum continues in the next rollout.

    def forward(self, rewards: Tensor, ended: Tensor) -> Tensor:
        """Update the statistics with `rewards` [B, T], and return them scaled and clipped.

        `ended` [B, T] is true at the last step of an episode. Every rank must make each call.
        """
        decays_after = self.discount * ~ended
        # The carried sum is already decayed, so the first step takes it as it is.
        decays_before = torch.cat([torch.ones_like(decays_after[:, :1]), decays_after[:, :-1]], 1)
        sums = _discounted_sums(rewards, decays_before, start=self._carried)
        self._carried = sums[:, -1] * decays_after[:, -1]
        self.moments.update(sums[..., None])
        return (rewards * self.moments.scale).clamp(-REWARD_LIMIT, REWARD_LIMIT)


def _discounted_sums(values: Tensor, decays: Tensor, *, start: Tensor | float) -> Tensor:
    """Return totals [B, T], where total[t] = values[t] + decays[t] * total[t - 1]."""
    totals = []
    previous = start
    for value, decay in zip(values.unbind(1), decays.unbind(1), strict=True):
        total = value + decay * previous
        totals.append(total)
        previous = total
    return torch.stack(totals, dim=1)
