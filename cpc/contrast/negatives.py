"""Which latents of a batch are negatives of which target."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from cpc.errors import InputError

# The five rows of the paper's ablation. The sampler makes the batches of one speaker.
Negatives = Literal[
    "batch", "other_sequences", "same_speaker", "same_speaker_other_sequences", "own_sequence"
]
NEVER = -1
# The score of what is no negative. It vanishes under exp, but keeps a row with none finite.
MASKED = -1e30


class Candidates(NamedTuple):
    """A batch split into groups. Column r of a group is the positive of its row r.

    A column is a negative of a row unless its id is NEVER or equals the row's id.
    """

    row_ids: Tensor  # [G, R]
    column_ids: Tensor  # [G, C]
    num_negatives: Tensor  # [G, R]
    columns: Tensor | None = None  # [G, C] indices into the flat batch; None if simply the rows


def sequences_per_pool(negatives: Negatives, batch_size: int, pool_size: int | None) -> int:
    """The number of consecutive sequences that lend each other negatives."""
    if negatives == "own_sequence":
        return 1
    size = min(pool_size or batch_size, batch_size)
    if batch_size % size:
        raise InputError(f"pool_size={size} does not divide batch_size={batch_size}; change one.")
    if size == 1 and negatives.endswith("other_sequences"):
        raise InputError(f"negatives={negatives} needs batch_size and pool_size of 2 or more.")
    return size


def choose_candidates(
    real: Tensor,
    negatives: Negatives,
    *,
    pool_size: int | None,
    num_negatives: int | None,
    borrowed: int = 0,
) -> Candidates:
    """Lay out the candidates of a batch in which `real` [B, S] marks what is not padding.

    The last `borrowed` sequences of a single pool are another rank's: columns, but not rows.
    """
    batch_size, length = real.shape
    size = sequences_per_pool(negatives, batch_size, pool_size)
    position = torch.arange(real.numel(), device=real.device, dtype=torch.int32).view_as(real)
    if negatives.endswith("other_sequences"):
        ids, own = position // length, real.sum(dim=1, keepdim=True).expand_as(real)
    else:
        ids, own = position, real.int()
    ids, own, real = (each.reshape(-1, size * length) for each in (ids, own, real))
    pools = Candidates(ids, ids.where(real, NEVER), real.sum(dim=1, keepdim=True) - own)
    if num_negatives is None or num_negatives >= size * length - 1:
        rows = slice((size - borrowed) * length)
        return Candidates(pools.row_ids[:, rows], pools.column_ids, pools.num_negatives[:, rows])
    drawn = _draw(pools, position, num_negatives, negatives.endswith("other_sequences"))
    return Candidates(*(each[: batch_size - borrowed] for each in drawn))  # type: ignore[index]


def _draw(pools: Candidates, position: Tensor, count: int, exclude_own: bool) -> Candidates:
    """Give each row a uniform draw of `count` of its negatives, without replacement.

    The rows of a sequence share a draw of one more, so that scoring stays a matrix product.
    Each row then drops its own positive if that was drawn, and otherwise the spare.
    """
    size = len(position) // len(pools.column_ids)
    pool_ids = pools.column_ids.repeat_interleave(size, dim=0)
    eligible = pool_ids != NEVER
    if exclude_own:
        eligible &= pool_ids != pools.row_ids.view_as(position)[:, :1]
    lots = torch.rand(eligible.shape, device=eligible.device).where(eligible, -1)
    picks = lots.topk(count + 1, dim=1).indices
    drawn = position.view_as(pools.column_ids).repeat_interleave(size, dim=0).gather(1, picks)
    drawn_ids = drawn.where(eligible.gather(1, picks), NEVER)
    is_drawn = (position[:, :, None] == drawn_ids[:, None]).any(dim=2)
    return Candidates(
        row_ids=position.where(is_drawn, drawn_ids[:, -1:]),
        column_ids=torch.cat([torch.full_like(position, NEVER), drawn_ids], dim=1),
        num_negatives=pools.num_negatives.view_as(position).clamp(max=count),
        columns=torch.cat([position, drawn], dim=1),
    )
