"""A causal transformer as context network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.errors import InputError, require_positive
from cpc.models.interfaces import Context, State, continuations

CHUNK = 256  # Positions attended at once, so that cost grows linearly with a recording's length.


class TransformerContext(Context):
    """Attends over a sliding window, with a penalty linear in distance (ALiBi) for positions.

    So a model trained on crops runs unchanged on whole recordings.

    Args:
        latent_dim: The width of z.
        dim: The width of c.
        layers: Transformer blocks.
        heads: Attention heads.
        history: How far back one block looks.
    """

    reads_sequences = True

    def __init__(
        self, latent_dim: int, *, dim: int = 256, layers: int = 1, heads: int = 4, history: int = 64
    ) -> None:
        super().__init__(dim=dim)
        require_positive(layers=layers, heads=heads, history=history)
        if dim % heads:
            raise InputError(f"heads={heads} does not divide dim={dim}; change one.")
        self.heads, self.history = heads, history
        self.input = nn.Linear(latent_dim, dim)
        self.blocks = nn.ModuleList(_Block(dim, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(dim)

    def forward(
        self, z: Tensor, segment: Tensor | None = None, state: State | None = None
    ) -> tuple[Tensor, State]:
        """The state is the last segment number, its length so far, and each block's memory."""
        if state is None:
            zeros = z.new_zeros(len(z), dtype=torch.int64)
            state = zeros, zeros, *(z.new_zeros(len(z), 0, 2 * self.dim) for _ in self.blocks)
        previous, seen, *memories = state
        if segment is None:
            segment = previous[:, None].expand(z.shape[:2])
        time = torch.arange(z.shape[1], device=z.device)
        starts = torch.where(continuations(segment, previous), -seen[:, None], time)
        ages = time - starts.cummax(dim=1).values

        pieces = []
        for x, age in zip(self.input(z).split(CHUNK, 1), ages.split(CHUNK, 1), strict=True):
            bias = self._attention_bias(age, remembered=memories[0].shape[1])
            for number, block in enumerate(self.blocks):
                x, memory = block(x, memories[number], bias)
                memories[number] = memory[:, -self.history :]
            pieces.append(self.norm(x))
        return torch.cat(pieces, dim=1), (segment[:, -1], ages[:, -1] + 1, *memories)

    def _attention_bias(self, ages: Tensor, *, remembered: int) -> Tensor:
        """[B, heads, T, remembered + T], for positions that are `ages` [B, T] into a sequence."""
        time = torch.arange(remembered + ages.shape[1], device=ages.device)
        distance = time[remembered:, None] - time
        visible = (distance >= 0) & (distance <= ages.clamp(max=self.history)[:, None, :, None])
        slopes = 0.5 ** torch.arange(self.heads, device=ages.device).mul(8 / self.heads)
        return torch.where(visible, -slopes[:, None, None] * distance, -torch.inf)


class _Block(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 3 * dim))
        self.merge = nn.Linear(dim, dim)
        self.perceptron = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.GELU(), nn.Linear(2 * dim, dim)
        )

    def forward(self, x: Tensor, memory: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """`memory` [B, remembered, 2 * dim] holds keys and values, and comes back longer."""
        queries, new = self.project(x).tensor_split([x.shape[2]], dim=2)
        memory = torch.cat([memory.to(new.dtype), new], dim=1)
        queries, keys, values = (
            each.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for each in (queries, *memory.chunk(2, dim=2))
        )
        attended = F.scaled_dot_product_attention(queries, keys, values, bias.to(queries.dtype))
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.perceptron(x), memory
