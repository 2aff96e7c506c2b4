"""A policy and a value on top of a backbone's contexts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cpc.models.backbone import Backbone
from cpc.models.interfaces import State


class Judgement(NamedTuple):
    """Each is [B, T]."""

    log_probability: Tensor
    entropy: Tensor
    value: Tensor


class Policy(nn.Module):
    """Linear heads. An action is a row: the number of each of `choices`, then `reals` numbers."""

    barred: Tensor

    def __init__(self, context_dim: int, choices: Sequence[int], reals: int) -> None:
        super().__init__()
        self.arguments = {"context_dim": context_dim, "choices": list(choices), "reals": reals}
        is_beyond = torch.arange(max(choices, default=1)) >= torch.tensor(choices).view(-1, 1)
        self.register_buffer("barred", -1e9 * is_beyond, persistent=False)
        self.widths = [self.barred.numel(), reals, 1]
        self.heads = nn.Linear(context_dim, sum(self.widths))
        self.log_deviation = nn.Parameter(torch.full([reals], -0.5), requires_grad=reals > 0)
        with torch.no_grad():  # Every action starts as likely as any other.
            self.heads.weight[:-1] *= 0.01
            self.heads.bias.zero_()

    def forward(self, c: Tensor, actions: Tensor) -> Judgement:
        logits, means, value = self._outputs(c)
        chosen, reals = actions.tensor_split([len(self.barred)], dim=-1)
        logs = logits.log_softmax(dim=-1)
        log_probability = logs.gather(-1, chosen.long()[..., None]).sum(dim=(-2, -1))
        entropy = -(logs.exp() * logs).sum(dim=(-2, -1))
        if self.widths[1]:
            normal = torch.distributions.Normal(means, self.log_deviation.exp(), False)
            log_probability = log_probability + normal.log_prob(reals).sum(dim=-1)
            entropy = entropy + normal.entropy().sum(dim=-1)
        return Judgement(log_probability, entropy, value)

    def sample(self, c: Tensor) -> tuple[Tensor, Tensor]:
        """Actions, and the value of each context."""
        logits, means, value = self._outputs(c)
        actions = (logits - torch.empty_like(logits).exponential_().log_()).argmax(dim=-1).float()
        if self.widths[1]:
            reals = means + self.log_deviation.exp() * torch.randn_like(means)
            actions = torch.cat([actions, reals], dim=-1)
        return actions, value

    def _outputs(self, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, means, value = self.heads(c).float().split(self.widths, dim=-1)
        return logits.unflatten(-1, self.barred.shape) + self.barred, means, value[..., 0]


class Decision(NamedTuple):
    actions: Tensor  # [B, parts]
    values: Tensor  # [B]
    state: State


class Agent(nn.Module):
    def __init__(self, backbone: Backbone, policy: Policy) -> None:
        super().__init__()
        self.backbone, self.policy = backbone, policy

    def forward(self, observations: Tensor, episodes: Tensor, state: State | None) -> Decision:
        """Act on `observations` [B, features]. Memory clears where `episodes` [B] has changed."""
        self.backbone.encoder.check(observations := observations[:, None])
        z = self.backbone.encoder(observations)
        c, state = self.backbone.context(z, episodes[:, None], state)
        return Decision(*self.policy.sample(c[:, 0]), state)
