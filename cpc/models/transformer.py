"""A causal transformer as context network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.errors import InputError, require_positive
from cpc.models.interfaces import Context, State, continuations

CHUNK = 256  # Attending this many positions at once keeps the cost linear in a recording's length.


class TransformerContext(Context):
    """A causal transformer that attends over a sliding window.

    It maps latents [B, T, Dz] to contexts [B, T, Dc]. Positions enter only as a penalty on
    attention that is linear in distance (ALiBi). So a model that was trained on crops runs
    unchanged on whole recordings.

    Args:
        latent_dim: The width of z.
        dim: The width of c.
        layers: The number of transformer blocks.
        heads: The number of attention heads.
        history: The number of earlier positions that one block attends to.

    Example:
        ```python
        import torch
        from cpc.models import TransformerContext

        context = TransformerContext(32, dim=128, layers=2, history=50)
        c, state = context(torch.randn(2, 100, 32))
        assert c.shape == (2, 100, 128)
        ```
    """

    reads_sequences = True

    def __init__(
        self, latent_dim: int, *, dim: int = 256, layers: int = 1, heads: int = 4, history: int = 64
    ) -> None:
        super().__init__(dim=dim)
        require_positive(layers=layers, heads=heads, history=history)
        if dim % heads:
            raise InputError(f"heads={heads} does not divide dim={dim}; change one.")
        self.heads = heads
        self.history = history
        self.input = nn.Linear(latent_dim, dim)
        self.blocks = nn.ModuleList(_Block(dim, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(dim)

    def forward(
        self, z: Tensor, segment: Tensor | None = None, state: State | None = None
    ) -> tuple[Tensor, State]:
        """Map `z` [B, T, Dz] to c [B, T, Dc], and the state from which a later call continues.

        Attention never crosses a change in `segment` [B, T]. The state is the last segment number
        [B], that segment's length so far [B], and each block's cache of keys and values.
        """
        if state is None:
            state = self._initial_state(z)
        previous, previous_length, *caches = state
        if segment is None:
            segment = previous[:, None].expand(z.shape[:2])
        offsets = _offsets_in_segment(segment, previous, previous_length)

        pieces = []
        chunks = zip(self.input(z).split(CHUNK, dim=1), offsets.split(CHUNK, dim=1), strict=True)
        for x, chunk_offsets in chunks:
            bias = self._attention_bias(chunk_offsets, cached=caches[0].shape[1])
            for index, block in enumerate(self.blocks):
                x, cache = block(x, caches[index], bias)
                caches[index] = cache[:, -self.history :]
            pieces.append(self.norm(x))
        return torch.cat(pieces, dim=1), (segment[:, -1], offsets[:, -1] + 1, *caches)

    def _initial_state(self, z: Tensor) -> State:
        zeros = z.new_zeros(len(z), dtype=torch.int64)
        empty_caches = [z.new_zeros(len(z), 0, 2 * self.dim) for _ in self.blocks]
        return zeros, zeros, *empty_caches

    def _attention_bias(self, offsets: Tensor, *, cached: int) -> Tensor:
        """Return the bias [B, heads, T, cached + T] of positions at `offsets` [B, T] in a segment.

        It is minus infinity for the future, for earlier segments, and beyond the history.
        """
        time = torch.arange(cached + offsets.shape[1], device=offsets.device)
        distance = time[cached:, None] - time
        reach = offsets.clamp(max=self.history)[:, None, :, None]
        is_visible = (distance >= 0) & (distance <= reach)
        slopes = 0.5 ** torch.arange(self.heads, device=offsets.device).mul(8 / self.heads)
        return torch.where(is_visible, -slopes[:, None, None] * distance, -torch.inf)


def _offsets_in_segment(segment: Tensor, previous: Tensor, previous_length: Tensor) -> Tensor:
    """Count, for each position of `segment` [B, T], the earlier positions in the same segment.

    Just before these came `previous_length` [B] positions of the segment `previous` [B].
    """
    time = torch.arange(segment.shape[1], device=segment.device)
    # A new segment starts at its own time. One that goes on from the last call started before 0.
    starts = torch.where(continuations(segment, previous), -previous_length[:, None], time)
    return time - starts.cummax(dim=1).values


class _Block(nn.Module):
    """A pre-norm transformer block that also attends to cached keys and values."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 3 * dim))
        self.merge = nn.Linear(dim, dim)
        self.perceptron = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.GELU(), nn.Linear(2 * dim, dim)
        )

    def forward(self, x: Tensor, cache: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output for `x` [B, T, dim], and `cache` [B, cached, 2 * dim] with T more."""
        queries, keys_and_values = self.project(x).tensor_split([x.shape[2]], dim=2)
        cache = torch.cat([cache.to(keys_and_values.dtype), keys_and_values], dim=1)
        keys, values = cache.chunk(2, dim=2)
        attended = F.scaled_dot_product_attention(
            self._split_heads(queries),
            self._split_heads(keys),
            self._split_heads(values),
            attn_mask=bias.to(queries.dtype),
        )
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.perceptron(x), cache

    def _split_heads(self, x: Tensor) -> Tensor:
        """Rearrange [B, T, dim] as [B, heads, T, dim / heads]."""
        by_head: Tensor = x.unflatten(2, (self.heads, -1))
        return by_head.transpose(1, 2)
