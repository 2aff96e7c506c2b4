"""An actor-critic agent: a policy and a value function on top of a backbone's contexts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cpc.models.backbone import Backbone
from cpc.models.interfaces import State


class ActionEvaluation(NamedTuple):
    """What an actor-critic loss needs to know about the actions that were taken."""

    log_probability: Tensor  # [B, T] of each action, in nats
    entropy: Tensor  # [B, T] of the policy at each context, in nats
    value: Tensor  # [B, T] the estimated return from each context


class Policy(nn.Module):
    """Linear heads that give a distribution over actions, and a value, for each context.

    An action is a row of A numbers: the index of each discrete choice, then the continuous
    numbers. The choices are categorical and the continuous numbers are Gaussian.

    Args:
        context_dim: The width of c.
        choices: The number of options of each discrete part of an action.
        reals: The number of continuous parts of an action.

    Example:
        ```python
        import torch
        from cpc.models import Policy

        policy = Policy(16, choices=[3, 5], reals=1)
        c = torch.randn(4, 10, 16)
        actions, values = policy.sample(c)
        assert actions.shape == (4, 10, 3)
        assert policy(c, actions).log_probability.shape == (4, 10)
        ```
    """

    logit_mask: Tensor

    def __init__(self, context_dim: int, choices: Sequence[int], reals: int) -> None:
        super().__init__()
        self.arguments = {"context_dim": context_dim, "choices": list(choices), "reals": reals}
        self.reals = reals
        # Every choice has as many logits as the largest. The mask rules out those that it lacks.
        is_unused = torch.arange(max(choices, default=1)) >= torch.tensor(choices).view(-1, 1)
        self.register_buffer("logit_mask", -1e9 * is_unused, persistent=False)
        # One linear layer gives the logits, the Gaussian means and the value, in that order.
        self.head_widths = [self.logit_mask.numel(), reals, 1]
        self.heads = nn.Linear(context_dim, sum(self.head_widths))
        self.log_deviation = nn.Parameter(torch.full([reals], -0.5), requires_grad=reals > 0)
        with torch.no_grad():  # Every action starts as likely as any other.
            self.heads.weight[:-1] *= 0.01
            self.heads.bias.zero_()

    def forward(self, c: Tensor, actions: Tensor) -> ActionEvaluation:
        """Evaluate the `actions` [B, T, A] that were taken in the contexts `c` [B, T, Dc]."""
        logits, means, value = self._logits_means_and_value(c)
        discrete, continuous = actions.tensor_split([len(self.logit_mask)], dim=-1)
        log_softmax = logits.log_softmax(dim=-1)
        log_probability = log_softmax.gather(-1, discrete.long()[..., None]).sum(dim=(-2, -1))
        entropy = -(log_softmax.exp() * log_softmax).sum(dim=(-2, -1))
        if self.reals:
            deviations = self.log_deviation.exp()
            normal = torch.distributions.Normal(means, deviations, validate_args=False)
            log_probability = log_probability + normal.log_prob(continuous).sum(dim=-1)
            entropy = entropy + normal.entropy().sum(dim=-1)
        return ActionEvaluation(log_probability, entropy, value)

    def sample(self, c: Tensor) -> tuple[Tensor, Tensor]:
        """Draw actions [..., A] for contexts `c` [..., Dc], and return them with values [...]."""
        logits, means, value = self._logits_means_and_value(c)
        # This is the Gumbel-max trick: minus the log of an exponential draw is Gumbel noise.
        noisy_logits = logits - torch.empty_like(logits).exponential_().log_()
        actions = noisy_logits.argmax(dim=-1).float()
        if self.reals:
            continuous = means + self.log_deviation.exp() * torch.randn_like(means)
            actions = torch.cat([actions, continuous], dim=-1)
        return actions, value

    def _logits_means_and_value(self, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return logits [..., choices, options], means [..., reals] and the value [...]."""
        logits, means, value = self.heads(c).float().split(self.head_widths, dim=-1)
        logits = logits.unflatten(-1, self.logit_mask.shape) + self.logit_mask
        return logits, means, value[..., 0]


class Decision(NamedTuple):
    """What an agent returns for one time step of B environments."""

    actions: Tensor  # [B, A], laid out as `Policy` describes
    values: Tensor  # [B]
    state: State  # The context network's memory, to pass to the next call.


class Agent(nn.Module):
    """A backbone and a policy that act in a batch of environments, one time step a call.

    `cpc.load_agent` returns a trained one.

    Args:
        backbone: Turns observations into contexts.
        policy: Turns contexts into actions and values.

    Example:
        ```python
        import torch
        from cpc.models import Agent, Backbone, GRUContext, ObservationEncoder, Policy

        encoder = ObservationEncoder(image=[], reals=4, flags=0)
        backbone = Backbone(encoder, GRUContext(encoder.dim, dim=32))
        agent = Agent(backbone, Policy(32, choices=[2], reals=0))

        episodes = torch.zeros(8, dtype=torch.int32)
        first = agent(torch.randn(8, 4), episodes, None)
        second = agent(torch.randn(8, 4), episodes, first.state)
        assert second.actions.shape == (8, 1)
        ```
    """

    def __init__(self, backbone: Backbone, policy: Policy) -> None:
        super().__init__()
        self.backbone = backbone
        self.policy = policy

    def forward(self, observations: Tensor, episodes: Tensor, state: State | None) -> Decision:
        """Act on `observations` [B, features], given the last call's `state` or None.

        `episodes` [B] numbers each environment's episode. Memory is cleared where it has changed.
        """
        sequences = observations[:, None]  # The backbone reads sequences, here of one time step.
        self.backbone.encoder.check(sequences)
        z = self.backbone.encoder(sequences)
        c, state = self.backbone.context(z, episodes[:, None], state)
        actions, values = self.policy.sample(c[:, 0])
        return Decision(actions, values, state)
