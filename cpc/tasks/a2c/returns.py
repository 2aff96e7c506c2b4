"""From rewards to advantages."""

import torch
from torch import Tensor, nn

from cpc.models.observations import Moments
from cpc.tasks.a2c.rollout import Rollout

REWARD_LIMIT = 10  # In standard deviations: the first reward of a sparse task has none to go by.


def advantages(rollout: Rollout, *, discount: float, trace: float) -> Tensor:
    """GAE (Schulman et al. 2016), [B, T]. A `trace` of 1 gives A2C's n-step returns."""
    errors = rollout.rewards + discount * rollout.next_values - rollout.values
    return _accumulated(errors.flip(1), (discount * trace * ~rollout.ended).flip(1), 0).flip(1)


class RewardScale(nn.Module):
    """Divides rewards by the spread of their discounted sums, to suit any task."""

    def __init__(self, discount: float) -> None:
        super().__init__()
        self.discount, self.moments = discount, Moments(1)
        self._carried: Tensor | float = 0.0

    def forward(self, rewards: Tensor, ended: Tensor) -> Tensor:
        decays = self.discount * ~ended
        sums = _accumulated(
            rewards, torch.cat([torch.ones_like(decays[:, :1]), decays[:, :-1]], 1), self._carried
        )
        self._carried = sums[:, -1] * decays[:, -1]
        self.moments.update(sums[..., None])
        return (rewards * self.moments.scale).clamp(-REWARD_LIMIT, REWARD_LIMIT)


def _accumulated(values: Tensor, decays: Tensor, total: Tensor | float) -> Tensor:
    """Along axis 1: each total is its value, plus its decay times the total before."""
    totals = []
    for value, decay in zip(values.unbind(1), decays.unbind(1), strict=True):
        totals.append(total := value + decay * total)
    return torch.stack(totals, dim=1)
