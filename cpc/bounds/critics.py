"""Critics, which score every context against every candidate, and a learned baseline."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def perceptron(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """Build a multilayer perceptron of these layer widths, with no activation after the last."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


class SeparableCritic(nn.Module):
    """The paper's separable critic, which scores a pair by the dot product of two embeddings.

    Each side has its own perceptron, so K pairs cost 2K forward passes.

    Args:
        context_dim: The number of features of a context.
        candidate_dim: The number of features of a candidate.
        hidden: The width of the two hidden layers of each perceptron.
        dim: The width of the embeddings.

    Example:
        ```python
        import torch
        from cpc import bounds

        critic = bounds.SeparableCritic(context_dim=20, candidate_dim=10)
        scores = critic(torch.randn(64, 20), torch.randn(64, 10))  # [64, 64]
        nats = bounds.infonce(scores)
        ```
    """

    def __init__(
        self, context_dim: int, candidate_dim: int, *, hidden: int = 256, dim: int = 32
    ) -> None:
        super().__init__()
        self.queries = perceptron(context_dim, hidden, hidden, dim)
        self.keys = perceptron(candidate_dim, hidden, hidden, dim)

    def forward(self, contexts: Tensor, candidates: Tensor) -> Tensor:
        """Score contexts [K, context_dim] against candidates [K, candidate_dim], giving [K, K]."""
        return F.linear(self.queries(contexts), self.keys(candidates))


class JointCritic(nn.Module):
    """The paper's joint critic, which scores a pair by one perceptron on its concatenation.

    It is more expressive than a separable critic, but K pairs cost K squared forward passes.

    Args:
        context_dim: The number of features of a context.
        candidate_dim: The number of features of a candidate.
        hidden: The width of the two hidden layers.

    Example:
        ```python
        import torch
        from cpc import bounds

        critic = bounds.JointCritic(context_dim=20, candidate_dim=10)
        scores = critic(torch.randn(64, 20), torch.randn(64, 10))  # [64, 64]
        nats = bounds.infonce(scores)
        ```
    """

    def __init__(self, context_dim: int, candidate_dim: int, *, hidden: int = 256) -> None:
        super().__init__()
        self.first = nn.Linear(context_dim + candidate_dim, hidden)
        self.second = nn.Linear(hidden, hidden)
        self.last = nn.Linear(hidden, 1)

    def forward(self, contexts: Tensor, candidates: Tensor) -> Tensor:
        """Score contexts [K, context_dim] against candidates [K, candidate_dim], giving [K, K]."""
        # The first layer is a sum over the two halves, and so needs K products and not K squared.
        widths = [contexts.shape[1], candidates.shape[1]]
        context_weight, candidate_weight = self.first.weight.split(widths, dim=1)
        from_contexts = F.linear(contexts, context_weight, self.first.bias)
        from_candidates = F.linear(candidates, candidate_weight)
        hidden = (from_contexts[:, None] + from_candidates).relu_()  # [K, K, hidden]
        hidden = self.second(hidden.flatten(0, 1)).relu_()
        scores: Tensor = self.last(hidden)
        return scores.view(len(contexts), len(candidates))


class QuadraticCritic(nn.Module):
    """A separable critic that can represent the log density ratio of Gaussian pairs exactly.

    Each side is a linear map plus a perceptron, which learns whatever is not Gaussian. The score
    also has a term that depends on the candidate alone. That term includes weighted squares of the
    candidate's embedding, which a perceptron is slow to learn. `cpc.estimate_mi` uses this critic.

    Args:
        context_dim: The number of features of a context.
        candidate_dim: The number of features of a candidate.
        hidden: The width of the two hidden layers of each perceptron.
        dim: The width of the embeddings.

    Example:
        ```python
        import torch
        from cpc import bounds

        critic = bounds.QuadraticCritic(context_dim=20, candidate_dim=10)
        scores = critic(torch.randn(64, 20), torch.randn(64, 10))  # [64, 64]
        nats = bounds.infonce(scores)
        ```
    """

    def __init__(
        self, context_dim: int, candidate_dim: int, *, hidden: int = 128, dim: int = 32
    ) -> None:
        super().__init__()
        self.context = _LinearPlusPerceptron(context_dim, hidden, dim)
        self.candidate = _LinearPlusPerceptron(candidate_dim, hidden, dim + 1)
        self.curvature = nn.Parameter(torch.zeros(dim))

    def queries(self, contexts: Tensor) -> Tensor:
        """Embed contexts [K, context_dim] as [K, dim + 1], where the last column is always 1."""
        return F.pad(self.context(contexts), (0, 1), value=1)

    def keys(self, candidates: Tensor) -> Tensor:
        """Embed candidates [K, candidate_dim] as [K, dim + 1].

        The last column is the term that depends on the candidate alone. A score is the dot product
        of a query and a key.
        """
        embedding, offset = self.candidate(candidates).split(len(self.curvature), dim=1)
        quadratic = embedding.square() @ self.curvature[:, None]
        return torch.cat([embedding, offset + quadratic], dim=1)

    def forward(self, contexts: Tensor, candidates: Tensor) -> Tensor:
        """Score contexts [K, context_dim] against candidates [K, candidate_dim], giving [K, K]."""
        return F.linear(self.queries(contexts), self.keys(candidates))


class _LinearPlusPerceptron(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.network = perceptron(inputs, hidden, hidden, outputs, activation=nn.SiLU)
        # The critic starts with small scores, and stays linear until the data call for more.
        with torch.no_grad():
            self.linear.weight.mul_(0.3)
            for weight in self.network[-1].parameters():
                weight.zero_()

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.linear(x) + self.network(x)
        return total


class Baseline(nn.Module):
    """A perceptron that learns the `log_baseline` of TUBA and I_alpha, log q(context).

    The baseline estimates each context's partition function, and is trained together with the
    critic. Its output starts at zero. For a constant baseline, pass the bound a number instead.

    Args:
        context_dim: The number of features of a context.
        hidden: The width of the two hidden layers.

    Example:
        ```python
        import torch
        from cpc import bounds

        critic = bounds.SeparableCritic(20, 20)
        baseline = bounds.Baseline(20)
        x, y = torch.randn(2, 64, 20)
        nats = bounds.tuba(critic(x, y), baseline(x))
        ```
    """

    def __init__(self, context_dim: int, *, hidden: int = 512) -> None:
        super().__init__()
        self.network = perceptron(context_dim, hidden, hidden, 1)
        for weight in self.network[-1].parameters():
            nn.init.zeros_(weight)

    def forward(self, contexts: Tensor) -> Tensor:
        """Map contexts [K, context_dim] to their log baselines [K]."""
        log_baseline: Tensor = self.network(contexts)[:, 0]
        return log_baseline
