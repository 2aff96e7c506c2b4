"""Decides which latents of a batch are the negatives of each target.

A pool is a run of consecutive sequences that supply each other's negatives. Rather than copy the
negatives of every target, this module describes them by ids, so scoring stays a matrix product.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from cpc.errors import InputError

# These are the five rows of the CPC paper's ablation. For the two `same_speaker` choices, it is the
# data's sampler that fills each pool from one speaker.
Negatives = Literal[
    "batch", "other_sequences", "same_speaker", "same_speaker_other_sequences", "own_sequence"
]
NEVER = -1  # The id of a column that is a negative of no row, such as padding.
# This replaces the score of a column that is not a negative. It vanishes under exp, but unlike
# minus infinity it keeps the statistics finite for a row that has no negatives.
MASKED = -1e30


class Candidates(NamedTuple):
    """A batch laid out as G score matrices, each of R rows (targets) by C columns (candidates).

    Column r of a group is the positive of its row r. A column is a negative of a row unless its id
    is NEVER or equals the row's id.
    """

    row_ids: Tensor  # [G, R]
    column_ids: Tensor  # [G, C]
    num_negatives: Tensor  # [G, R]
    columns: Tensor | None = None  # [G, C] indices into the flat batch; None if they are in order


def sequences_per_pool(negatives: Negatives, batch_size: int, pool_size: int | None) -> int:
    """Return the number of sequences in a pool, and refuse settings that make pools impossible."""
    if negatives == "own_sequence":
        return 1
    size = min(pool_size or batch_size, batch_size)
    if batch_size % size:
        raise InputError(f"pool_size={size} does not divide batch_size={batch_size}; change one.")
    if size == 1 and _excludes_own_sequence(negatives):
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
    """Lay out the positive and the negatives of every position of a batch.

    Args:
        real: Marks the positions [B, S] that are not padding.
        negatives: Where negatives come from.
        pool_size: The number of sequences in a pool. None makes the batch one pool.
        num_negatives: Draw this many negatives for each row. None takes all of its pool's.
        borrowed: The number of sequences, at the end of a single pool, that were gathered from
            other ranks. They supply columns, but no rows.
    """
    batch_size, length = real.shape
    sequences = sequences_per_pool(negatives, batch_size, pool_size)
    excludes_own_sequence = _excludes_own_sequence(negatives)
    positions = torch.arange(real.numel(), device=real.device, dtype=torch.int32).view_as(real)
    pools = _whole_pools(real, positions, sequences, excludes_own_sequence)
    if num_negatives is not None and num_negatives < sequences * length - 1:
        drawn = _draw(pools, positions, num_negatives, excludes_own_sequence)
        local_groups = slice(batch_size - borrowed)
        return Candidates(*(field[local_groups] for field in drawn))  # type: ignore[index]
    local_rows = slice((sequences - borrowed) * length)
    return pools._replace(
        row_ids=pools.row_ids[:, local_rows], num_negatives=pools.num_negatives[:, local_rows]
    )


def _excludes_own_sequence(negatives: Negatives) -> bool:
    return negatives.endswith("other_sequences")


def _whole_pools(
    real: Tensor, positions: Tensor, sequences: int, excludes_own_sequence: bool
) -> Candidates:
    """Make a group of each pool of `sequences`, in which every position is a row and a column."""
    length = real.shape[1]
    # A row excludes the columns that share its id: those of its sequence, or just its positive.
    if excludes_own_sequence:
        ids = positions // length
        num_excluded = real.sum(dim=1, keepdim=True).expand_as(real)
    else:
        ids = positions
        num_excluded = real.int()
    by_pool = (-1, sequences * length)
    ids = ids.reshape(by_pool)
    real = real.reshape(by_pool)
    return Candidates(
        row_ids=ids,
        column_ids=ids.where(real, NEVER),
        num_negatives=real.sum(dim=1, keepdim=True) - num_excluded.reshape(by_pool),
    )


def _draw(
    pools: Candidates, positions: Tensor, count: int, excludes_own_sequence: bool
) -> Candidates:
    """Give each row a uniform draw of `count` of its negatives, without replacement.

    Each sequence becomes a group. Its rows share one draw of `count + 1` columns, so that scoring
    stays a matrix product. A row drops its own positive if that was drawn, and otherwise the last.
    """
    sequences = len(positions) // len(pools.column_ids)
    # These are the ids and the positions of each sequence's whole pool, [B, sequences * S].
    pool_ids = pools.column_ids.repeat_interleave(sequences, dim=0)
    pool_positions = positions.view_as(pools.column_ids).repeat_interleave(sequences, dim=0)
    is_eligible = pool_ids != NEVER
    if excludes_own_sequence:
        is_eligible &= pool_ids != pools.row_ids.view_as(positions)[:, :1]

    priorities = torch.rand(is_eligible.shape, device=is_eligible.device).where(is_eligible, -1)
    picks = priorities.topk(count + 1, dim=1).indices
    drawn = pool_positions.gather(1, picks)
    drawn_ids = drawn.where(is_eligible.gather(1, picks), NEVER)  # Too few may be eligible.
    is_positive_drawn = (positions[:, :, None] == drawn_ids[:, None]).any(dim=2)
    return Candidates(
        # A row takes the id of the drawn column that it drops.
        row_ids=positions.where(is_positive_drawn, drawn_ids[:, -1:]),
        # The first S columns serve only as positives.
        column_ids=torch.cat([torch.full_like(positions, NEVER), drawn_ids], dim=1),
        num_negatives=pools.num_negatives.view_as(positions).clamp(max=count),
        columns=torch.cat([positions, drawn], dim=1),
    )
