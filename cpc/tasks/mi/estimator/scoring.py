"""Scores each row of a split against all its other rows, without holding the whole matrix."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from cpc import bounds

JACKKNIFE_GROUPS = 32  # Draw d belongs to group d % JACKKNIFE_GROUPS.
NO_GROUP = -1
TILE_ROWS = 128  # This many queries are scored at once.


class EmbeddedPairs(NamedTuple):
    """A split of N pairs as a separable critic embeds it. Its first Q pairs are to be scored.

    Attributes:
        queries: The embedded contexts of the first Q pairs, [Q, D].
        keys: The embedded candidates of all pairs, [N, D]. Key i is the positive of query i.
        draws: The draw of each pair, [N], numbered from 0. The negatives of a query are the keys of
            all other draws.
    """

    queries: Tensor
    keys: Tensor
    draws: Tensor


class ScoredPairs(NamedTuple):
    """What the bounds need of the scores of Q queries. The scores are in float64.

    Attributes:
        queries: The embedded contexts, [Q, D].
        positive: The score of each query's positive, [Q].
        log_negatives_by_group: The logsumexp over each group of negatives, [Q, JACKKNIFE_GROUPS].
        log_reference: The log of the mean of e^score over the reference keys, [Q]. Those come from
            other data, so a baseline may use them.
        draws: The draw of each key, [N].
    """

    queries: Tensor
    positive: Tensor
    log_negatives_by_group: Tensor
    log_reference: Tensor
    draws: Tensor

    def rows(self, *, without_group: int = NO_GROUP) -> bounds.Rows:
        """Return the statistics [Q] of the rows, leaving out the negatives of one group if given.

        The negatives are pooled, so that they count as the independent draws that they are worth.
        """
        kept_draws = self.draws[self.draws % JACKKNIFE_GROUPS != without_group]
        keys_per_draw = kept_draws.bincount(minlength=len(self.draws))
        query_draws = self.draws[: len(self.queries)]
        num_negatives = keys_per_draw.sum() - keys_per_draw[query_draws]

        is_kept = torch.arange(JACKKNIFE_GROUPS) != without_group
        log_negatives = self.log_negatives_by_group[:, is_kept].logsumexp(dim=1)
        rows = bounds.Rows(self.positive, log_negatives, num_negatives.double())
        return rows.pooled(max(1, effective_size(keys_per_draw) - 1))


def effective_size(sizes: Tensor) -> int:
    """Return how many equal draws those of unequal `sizes` are worth (Kish's effective size)."""
    return int(sizes.sum() ** 2 // sizes.square().sum())


def score_pairs(pairs: EmbeddedPairs, reference_keys: Tensor, scale: float) -> ScoredPairs:
    """Score each query against its positive, its negatives and `reference_keys` [R, D].

    All scores are multiplied by `scale`.
    """
    queries = scale * pairs.queries
    positive_keys = pairs.keys[: len(queries)]
    log_reference_sum = _log_sums_by_group(queries, reference_keys).logsumexp(dim=1)
    return ScoredPairs(
        queries=pairs.queries,
        positive=(queries * positive_keys).sum(dim=1).double(),
        log_negatives_by_group=_log_sums_by_group(queries, pairs.keys, pairs.draws),
        log_reference=log_reference_sum - math.log(len(reference_keys)),
        draws=pairs.draws,
    )


def _log_sums_by_group(queries: Tensor, keys: Tensor, draws: Tensor | None = None) -> Tensor:
    """Return the logsumexp of each query's scores over each group of keys, [Q, JACKKNIFE_GROUPS].

    Given the keys' `draws` [N], each query leaves out the keys of its own draw.
    """
    sums = torch.full([len(queries), JACKKNIFE_GROUPS], -torch.inf, dtype=torch.float64)
    key_draws = torch.arange(len(keys)) if draws is None else draws
    groups = key_draws % JACKKNIFE_GROUPS
    for group in groups.unique().tolist():
        in_group = groups == group
        group_keys = keys[in_group].T.contiguous()
        group_draws = key_draws[in_group]
        for start in range(0, len(queries), TILE_ROWS):
            tile = slice(start, min(start + TILE_ROWS, len(queries)))
            scores = queries[tile] @ group_keys
            if draws is not None:
                # Only the queries of this group can share a draw with its keys.
                members = in_group[tile].nonzero()[:, 0]
                is_same_draw = draws[start + members, None] == group_draws
                scores[members] = scores[members].masked_fill(is_same_draw, -torch.inf)
            sums[tile, group] = _logsumexp_in_place(scores)
    return sums


def _logsumexp_in_place(scores: Tensor) -> Tensor:
    """Reduce `scores` [rows, keys] to [rows], and overwrite them on the way."""
    largest = scores.amax(dim=1, keepdim=True).clamp_(min=-1e30)  # A row may be all -inf.
    # The floor spares exp its slow path for subnormal results, and can only lower a bound.
    total = scores.sub_(largest).clamp_(min=-80).exp_().sum(dim=1)
    return total.log() + largest[:, 0]
