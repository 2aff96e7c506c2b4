"""The learned baseline of I_alpha."""

import torch
from torch import Tensor, nn

HIDDEN_WIDTH = 128


class BaselineNetwork(nn.ModuleList):
    """Estimates log q_k(c), the log partition function of each step, from the context alone.

    It starts at zero. Each direction has its own network, since the other directions' contexts
    have seen its targets.
    """

    def __init__(self, context_dim: int, steps: int, directions: int) -> None:
        super().__init__()
        for _ in range(directions):
            output = nn.Linear(HIDDEN_WIDTH, steps)
            nn.init.zeros_(output.weight)
            nn.init.zeros_(output.bias)
            hidden = nn.Linear(context_dim // directions, HIDDEN_WIDTH)
            self.append(nn.Sequential(hidden, nn.ReLU(), output))

    def forward(self, c: Tensor) -> Tensor:
        """Map `c` [N, Dc] to [N, K, directions]."""
        parts = zip(self, c.chunk(len(self), dim=-1), strict=True)
        return torch.stack([network(part) for network, part in parts], dim=-1)
