"""Networks that score independent pairs. Each maps contexts [K, Dc] and candidates to [K, K]."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def perceptron(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    layers = [each for pair in pairwise(widths) for each in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


class SeparableCritic(nn.Module):
    """The paper's dot product of two networks."""

    def __init__(
        self, context_dim: int, candidate_dim: int, *, hidden: int = 256, dim: int = 32
    ) -> None:
        super().__init__()
        self.queries = perceptron(context_dim, hidden, hidden, dim)
        self.keys = perceptron(candidate_dim, hidden, hidden, dim)

    def forward(self, contexts: Tensor, candidates: Tensor) -> Tensor:
        return F.linear(self.queries(contexts), self.keys(candidates))


class JointCritic(nn.Module):
    """The paper's one network on each concatenated pair."""

    def __init__(self, context_dim: int, candidate_dim: int, *, hidden: int = 256) -> None:
        super().__init__()
        self.first = nn.Linear(context_dim + candidate_dim, hidden)
        self.second, self.last = nn.Linear(hidden, hidden), nn.Linear(hidden, 1)

    def forward(self, contexts: Tensor, candidates: Tensor) -> Tensor:
        # The first layer is a sum over the two halves, and so needs K products and not K squared.
        own, other = self.first.weight.split([contexts.shape[1], candidates.shape[1]], dim=1)
        hidden = F.linear(contexts, own, self.first.bias)[:, None] + F.linear(candidates, other)
        scores: Tensor = self.last(self.second(hidden.relu_().flatten(0, 1)).relu_())
        return scores.view(len(contexts), len(candidates))


class QuadraticCritic(nn.Module):
    """A separable critic that is exact for Gaussian pairs, and leaves the rest to two networks.

    Each side is a linear map plus a network. The candidate adds a term of its own, with weighted
    squares of its embedding, which a network is slow to learn.
    """

    def __init__(
        self, context_dim: int, candidate_dim: int, *, hidden: int = 128, dim: int = 32
    ) -> None:
        super().__init__()
        self.context, self.candidate = (
            _Skip(context_dim, hidden, dim),
            _Skip(candidate_dim, hidden, dim + 1),
        )
        self.curvature = nn.Parameter(torch.zeros(dim))

    def queries(self, contexts: Tensor) -> Tensor:
        return F.pad(self.context(contexts), (0, 1), value=1)

    def keys(self, candidates: Tensor) -> Tensor:
        embedding, own = self.candidate(candidates).split(len(self.curvature), dim=1)
        return torch.cat([embedding, own + embedding.square() @ self.curvature[:, None]], dim=1)

    def forward(self, contexts: Tensor, candidates: Tensor) -> Tensor:
        return F.linear(self.queries(contexts), self.keys(candidates))


class _Skip(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.network = perceptron(inputs, hidden, hidden, outputs, activation=nn.SiLU)
        with torch.no_grad():  # Small scores, and a critic that is linear until it has to be more.
            self.linear.weight.mul_(0.3)
            for weight in self.network[-1].parameters():
                weight.zero_()

    def forward(self, x: Tensor) -> Tensor:
        both: Tensor = self.linear(x) + self.network(x)
        return both


class Baseline(nn.Module):
    """A learned log q(context), [K], which starts at zero. A constant baseline is just a number."""

    def __init__(self, context_dim: int, *, hidden: int = 512) -> None:
        super().__init__()
        self.network = perceptron(context_dim, hidden, hidden, 1)
        for weight in self.network[-1].parameters():
            nn.init.zeros_(weight)

    def forward(self, contexts: Tensor) -> Tensor:
        log_baseline: Tensor = self.network(contexts)[:, 0]
        return log_baseline
