"""Reduces the scores of queries against keys to a few statistics of each row, a tile at a time.

A query is a prediction, a key is a candidate, and a score is their dot product. The score matrix is
never whole in memory: the backward pass computes each tile again. A `raw` score is one that has not
been capped, and `d_x` is the gradient of the loss with respect to `x`.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cpc.bounds import soft_cap
from cpc.contrast.negatives import MASKED, NEVER, Candidates

CPU_TILE = 2**20  # A tile of this many scores stays in a CPU's cache.
GPU_TILE = 2**25  # A tile of this many scores fills a GPU.
FUSED_DIMS = 16, 32, 64, 128, 256  # Wider vectors would not fit in a GPU's registers.


class Scores(NamedTuple):
    """The statistics of each row of scores, [K steps, G groups, R rows], in float32 or wider."""

    positive: Tensor
    log_negatives: Tensor  # The logsumexp of the negatives' scores.
    best_negative: Tensor  # The highest of the negatives' scores. It carries no gradient.


def score(
    queries: Tensor, keys: Tensor, candidates: Candidates, *, cap: float | None, compiled: bool
) -> Scores:
    """Score each query against its positive and its negatives.

    Args:
        queries: The predictions [K, G, R, D].
        keys: The candidates [K, G, C, D], or [1, G, C, D] if all steps share them.
        candidates: Says which keys are the negatives of each query.
        cap: If it is given, `soft_cap` keeps the scores within plus and minus this.
        compiled: Use the Triton kernels where they apply, and otherwise `torch.compile`.
    """
    if compiled and queries.is_cuda and _can_fuse(queries):
        from cpc.contrast.kernels import FusedScores  # Triton comes only with a GPU's torch.

        keys = keys.expand(len(queries), -1, -1, -1)
        statistics = FusedScores.apply(queries, keys, candidates, cap)
    else:
        statistics = _TiledScores.apply(queries, keys, candidates, cap, compiled)
    raw_positive, log_negatives, best_negative = statistics
    positive = raw_positive if cap is None else soft_cap(raw_positive, cap)
    return Scores(positive, log_negatives, best_negative)


def _can_fuse(queries: Tensor) -> bool:
    return queries.dtype == torch.bfloat16 and queries.shape[3] in FUSED_DIMS


class _Tile(NamedTuple):
    """A block of the score matrices: k steps, g groups and r rows, with all C columns."""

    query_index: tuple[slice, slice, slice]  # It selects the steps, the groups and the rows.
    key_index: tuple[slice, slice]  # It selects the steps and the groups.
    positive_columns: Tensor  # [k, g, r, 1]
    excluded: Tensor  # [g, r, C] true where a column is not a negative of the row


def _tiles(
    queries: Tensor, keys: Tensor, candidates: Candidates, compiled: bool
) -> Iterator[_Tile]:
    """Cover the score matrices with tiles. A tile takes whole groups, then steps, as they fit."""
    step_count, group_count, row_count, _ = queries.shape
    rows_per_tile = max(1, (CPU_TILE if queries.is_cpu else GPU_TILE) // keys.shape[2])
    row_slices = _split(row_count, rows_per_tile)
    group_slices = _split(group_count, max(1, rows_per_tile // row_count))
    step_slices = _split(step_count, max(1, rows_per_tile // (row_count * group_count)))
    positive_columns = torch.arange(row_count, device=queries.device).expand(queries.shape[:3])
    exclusions = _maybe_compiled(_exclusions, compiled)
    for groups, rows in product(group_slices, row_slices):
        excluded = exclusions(candidates.row_ids[groups, rows], candidates.column_ids[groups])
        for steps in step_slices:
            yield _Tile(
                query_index=(steps, groups, rows),
                key_index=(steps if len(keys) > 1 else slice(None), groups),
                positive_columns=positive_columns[steps, groups, rows, None],
                excluded=excluded,
            )


def _split(length: int, limit: int) -> list[slice]:
    """Cut `length` into the fewest slices within `limit`, as even as they can be."""
    size = math.ceil(length / math.ceil(length / limit))
    return [slice(start, start + size) for start in range(0, length, size)]


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Return left @ right. A batch of one is unbatched, or oneDNN would copy a transposed side."""
    if left.shape[:2] == (1, 1):
        return (left[0, 0] @ right[0, 0])[None, None]
    return left @ right


def _exclusions(row_ids: Tensor, column_ids: Tensor) -> Tensor:
    """Mark the columns that are not negatives of each row, as [g, r, C]."""
    return (column_ids[:, None] == row_ids[..., None]) | (column_ids == NEVER)[:, None]


def _capped(raw: Tensor, cap: float | None) -> Tensor:
    """Return the scores in float32 or wider, and capped if there is a `cap`."""
    scores = raw.to(torch.promote_types(raw.dtype, torch.float32))
    return scores if cap is None else soft_cap(scores, cap)


def _statistics(raw: Tensor, excluded: Tensor, cap: float | None) -> tuple[Tensor, Tensor]:
    """Return the logsumexp and the maximum of each row's negatives. This may overwrite `raw`."""
    scores = _capped(raw, cap).masked_fill_(excluded, MASKED)
    best = scores.amax(dim=-1)
    return scores.sub_(best[..., None]).exp_().sum(dim=-1).log_() + best, best


def _gradient(
    raw: Tensor, excluded: Tensor, cap: float | None, log_negatives: Tensor, d_log_negatives: Tensor
) -> Tensor:
    """Return the gradient that reaches `raw` through the logsumexp. This may overwrite `raw`."""
    scores = _capped(raw, cap)
    # Only a cap needs the squares, but they must be taken before the scores are overwritten.
    squares = scores if cap is None else scores * scores
    # The gradient of a logsumexp is the softmax.
    gradient = scores.sub_(log_negatives[..., None]).masked_fill_(excluded, MASKED).exp_()
    if cap is not None:
        gradient.addcmul_(gradient, squares, value=-1 / cap**2)  # The slope is 1 - (score / cap)².
    return gradient.mul_(d_log_negatives[..., None]).to(raw.dtype)


@cache
def _maybe_compiled(function: Callable[..., Any], compiled: bool) -> Callable[..., Any]:
    """Return `function`, compiled if that is asked for.

    Only the work within a tile is compiled, so compiling takes no longer for a large batch.
    """
    return torch.compile(function, fullgraph=True) if compiled else function


class _TiledScores(torch.autograd.Function):
    """Computes the fields of `Scores`, with the positive not yet capped, on any device."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys: Tensor,
        candidates: Candidates,
        cap: float | None,
        compiled: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        statistics = _maybe_compiled(_statistics, compiled)
        dtype = torch.promote_types(queries.dtype, torch.float32)
        positive = queries.new_empty(queries.shape[:3], dtype=dtype)
        log_negatives = torch.empty_like(positive)
        best_negative = torch.empty_like(positive)
        for tile in _tiles(queries, keys, candidates, compiled):
            rows = tile.query_index
            raw = _product(queries[rows], keys[tile.key_index].mT)
            positive[rows] = raw.gather(-1, tile.positive_columns)[..., 0]
            log_negatives[rows], best_negative[rows] = statistics(raw, tile.excluded, cap)
        ctx.save_for_backward(queries, keys, log_negatives)
        ctx.settings = candidates, cap, compiled
        ctx.mark_non_differentiable(best_negative)
        return positive, log_negatives, best_negative

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(
        ctx: Any, d_positive: Tensor, d_log_negatives: Tensor, _: Tensor
    ) -> tuple[Tensor, Tensor, None, None, None]:
        queries, keys, log_negatives = ctx.saved_tensors
        candidates, cap, compiled = ctx.settings
        gradient = _maybe_compiled(_gradient, compiled)
        d_queries = queries.new_empty(queries.shape)
        d_keys = torch.zeros_like(keys, dtype=log_negatives.dtype)
        rounded_d_positive = d_positive.to(queries.dtype)[..., None]
        # Scores that are not capped can all be large, if the keys share a large part. That part
        # cancels in the true gradient, but not if rounding to 16 bits changes the sum of a row of
        # `d_raw`. So the error in each sum is tracked, and then added to the row's positive.
        corrects_rounding = cap is None and queries.dtype != log_negatives.dtype
        sum_error = d_positive + d_log_negatives  # This is the exact sum, until a tile subtracts.
        for tile in _tiles(queries, keys, candidates, compiled):
            rows = tile.query_index
            tile_queries = queries[rows]
            tile_keys = keys[tile.key_index]
            d_raw = gradient(
                _product(tile_queries, tile_keys.mT),
                tile.excluded,
                cap,
                log_negatives[rows],
                d_log_negatives[rows],
            )
            d_raw.scatter_(-1, tile.positive_columns, rounded_d_positive[rows])
            if corrects_rounding:
                sum_error[rows] -= d_raw.sum(dim=-1)  # It adds in float32, and then rounds.
            d_queries[rows] = _product(d_raw, tile_keys)
            d_keys[tile.key_index].add_(
                _product(d_raw.mT, tile_queries).sum_to_size(tile_keys.shape)
            )
        if corrects_rounding:
            correction = sum_error.to(queries.dtype)[..., None]
            positives = slice(queries.shape[2])  # Column r is the positive of row r.
            d_queries.addcmul_(correction, keys[:, :, positives])
            d_positive_keys = (correction * queries).sum_to_size(len(keys), *queries.shape[1:])
            d_keys[:, :, positives] += d_positive_keys
        return d_queries, d_keys, None, None, None
