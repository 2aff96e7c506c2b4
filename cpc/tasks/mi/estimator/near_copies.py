"""Finds test rows that nearly repeat a training row, as augmented or re-encoded copies do."""

import math

import torch
from torch import Tensor

from cpc.tasks.mi.estimator.arrays import Ids
from cpc.tasks.mi.estimator.repeats import COMMON_SHARE

MAX_EXAMINED_ROWS = 256
NEIGHBOURS = 384
CHUNK_ROWS = 2**14  # Distances to this many training rows are computed at once.
# At most this share of the neighbours can be copies. The others show how rows are spread nearby.
MAX_COPY_SHARE = 2 / 3
MAX_CHANCE = 1e-5  # A gap counts only if independent rows would show it more rarely than this.
# Copies are this many times closer than other rows. Many must be closer still, as they may be a
# class.
MIN_RATIO = 2.0
MIN_RATIO_IF_COMMON = 30.0


def find_near_copies(
    searched: Tensor, paired: Tensor, test: Ids, train: Ids, *, count_equal: bool
) -> Ids:
    """Return for each test row the index of a training row that it nearly repeats, or -1.

    A row has near-copies if, in one table, a gap separates its nearest neighbours from the rest,
    and its nearest neighbour is close in the other table too.

    Args:
        searched: The table in which to look for the gap, [N, D].
        paired: The other table of the pair, with the same N rows.
        test: The indices of the test rows. Only the first MAX_EXAMINED_ROWS get a result.
        train: The indices of the training rows.
        count_equal: Whether a row at a distance of exactly 0 counts as a copy.
    """
    test = test[:MAX_EXAMINED_ROWS]
    distances, nearest = _nearest_neighbours(searched[test], searched, train)

    # Each column below tests one hypothesis: that the row has exactly this number of copies.
    num_copies = torch.arange(1, int(MAX_COPY_SHARE * distances.shape[1]) + 1)
    min_ratio = torch.where(num_copies <= COMMON_SHARE * len(train), MIN_RATIO, MIN_RATIO_IF_COMMON)
    has_gap = _has_gap(distances, num_copies, min_ratio)

    typical_distance = (paired[test] - paired[test].roll(1, 0)).norm(dim=1).mean()
    paired_distance = (paired[test] - paired[nearest]).norm(dim=1, keepdim=True)
    is_close_in_pair = paired_distance * min_ratio < typical_distance

    is_copy = (has_gap & is_close_in_pair).any(dim=1)
    if not count_equal:
        is_copy &= distances[:, 0] > 0
    return nearest.where(is_copy, -1).numpy()


def _has_gap(distances: Tensor, num_copies: Tensor, min_ratio: Tensor) -> Tensor:
    """Return whether sorted `distances` [rows, neighbours] jump after each of `num_copies` [H].

    The jump must be by a factor above `min_ratio` [H], and unlikely by chance. The result is
    [rows, H].
    """
    log_distances = distances.clamp(min=1e-30).log()
    gaps = log_distances[:, num_copies] - log_distances[:, num_copies - 1]
    # The local dimension is how fast the number of neighbours grows with distance, beyond the gap.
    spreads = (log_distances[:, -1:] - log_distances[:, num_copies]).clamp(min=1e-6)
    dimensions = (distances.shape[1] / (num_copies + 1)).log() / spreads
    # Among independent rows of dimension d, a gap of g after k neighbours has a chance of e^(-gkd).
    is_unlikely = gaps * num_copies * dimensions > -math.log(MAX_CHANCE)
    return (gaps > min_ratio.log()) & is_unlikely


def _nearest_neighbours(queries: Tensor, table: Tensor, rows: Ids) -> tuple[Tensor, Tensor]:
    """Search the `rows` of `table` for the nearest neighbours of `queries` [Q, D].

    Returns:
        The distances in rising order, [Q, NEIGHBOURS] at most, and the nearest row's index, [Q].
    """
    count = min(NEIGHBOURS, len(rows))
    distances = queries.new_empty(len(queries), 0)
    indices = torch.empty(len(queries), 0, dtype=torch.long)
    for chunk in torch.from_numpy(rows).split(CHUNK_ROWS):
        distances = torch.cat([distances, torch.cdist(queries, table[chunk])], dim=1)
        indices = torch.cat([indices, chunk.expand(len(queries), -1)], dim=1)
        distances, kept = distances.topk(count, largest=False)
        indices = indices.gather(1, kept)
    # The matrix products of cdist lose small distances to rounding, so these are computed again.
    exact = [
        (table[neighbours] - query).norm(dim=1)
        for query, neighbours in zip(queries, indices, strict=True)
    ]
    distances, order = torch.stack(exact).sort(dim=1)
    return distances, indices.gather(1, order)[:, 0]
