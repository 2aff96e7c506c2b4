"""Row statistics of queries against keys, a tile at a time.

The score matrix is never whole in memory: the backward pass computes each tile again.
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

# Scores in a tile: on a CPU few enough to stay in cache, on a GPU enough to fill it.
CPU_TILE, GPU_TILE = 2**20, 2**25
FUSED_DIMS = 16, 32, 64, 128, 256  # Wider vectors would not fit in a GPU's registers.


class Scores(NamedTuple):
    """Statistics of each row, [K, G, R], in float32 or wider."""

    positive: Tensor
    log_negatives: Tensor
    best_negative: Tensor  # Carries no gradient.


def score(
    queries: Tensor, keys: Tensor, candidates: Candidates, *, cap: float | None, compiled: bool
) -> Scores:
    """Score `queries` [K, G, R, D] against `keys` [K or 1, G, C, D], softly capped at `cap`."""
    if compiled and queries.is_cuda and _can_fuse(queries):
        from cpc.contrast.kernels import FusedScores  # Triton comes only with a GPU's torch.

        keys = keys.expand(len(queries), -1, -1, -1)
        raw_positive, *negatives = FusedScores.apply(queries, keys, candidates, cap)
    else:
        raw_positive, *negatives = _TiledScores.apply(queries, keys, candidates, cap, compiled)
    return Scores(raw_positive if cap is None else soft_cap(raw_positive, cap), *negatives)


def _can_fuse(queries: Tensor) -> bool:
    return queries.dtype == torch.bfloat16 and queries.shape[3] in FUSED_DIMS


class _Tile(NamedTuple):
    rows: tuple[slice, slice, slice]  # Indexes steps, groups and rows.
    keys: tuple[slice, slice]
    positives: Tensor  # [k, g, r, 1], the column of each row's positive
    excluded: Tensor  # [g, r, C]


def _tiles(
    queries: Tensor, keys: Tensor, candidates: Candidates, compiled: bool
) -> Iterator[_Tile]:
    steps, groups, rows, _ = queries.shape
    room = max(1, (CPU_TILE if queries.is_cpu else GPU_TILE) // keys.shape[2])
    row_slices = _split(rows, room)
    group_slices = _split(groups, max(1, room // rows))
    step_slices = _split(steps, max(1, room // (rows * groups)))
    positives = torch.arange(rows, device=queries.device).expand(steps, groups, rows)
    exclusions = _prepared(_exclusions, compiled)
    for group, row in product(group_slices, row_slices):
        excluded = exclusions(candidates.row_ids[group, row], candidates.column_ids[group])
        for step in step_slices:
            key_steps = step if len(keys) > 1 else slice(None)
            yield _Tile(
                (step, group, row), (key_steps, group), positives[step, group, row, None], excluded
            )


def _split(length: int, limit: int) -> list[slice]:
    """Cut `length` into the fewest slices within `limit`, as even as they can be."""
    size = math.ceil(length / math.ceil(length / limit))
    return [slice(start, start + size) for start in range(0, length, size)]


def _product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right. oneDNN would copy the transposed operands of a batch of one."""
    if left.shape[:2] == (1, 1):
        return (left[0, 0] @ right[0, 0])[None, None]
    return left @ right


def _exclusions(row_ids: Tensor, column_ids: Tensor) -> Tensor:
    return (column_ids[:, None] == row_ids[..., None]) | (column_ids == NEVER)[:, None]


def _capped(raw: Tensor, cap: float | None) -> Tensor:
    scores = raw.to(torch.promote_types(raw.dtype, torch.float32))
    return scores if cap is None else soft_cap(scores, cap)


def _statistics(raw: Tensor, excluded: Tensor, cap: float | None) -> tuple[Tensor, Tensor]:
    """The logsumexp and the maximum of each row's negatives. May overwrite `raw`."""
    scores = _capped(raw, cap).masked_fill_(excluded, MASKED)
    best = scores.amax(dim=-1)
    return scores.sub_(best[..., None]).exp_().sum(dim=-1).log_() + best, best


def _gradient(
    raw: Tensor, excluded: Tensor, cap: float | None, log_negatives: Tensor, upstream: Tensor
) -> Tensor:
    """The gradient that reaches `raw` through the logsumexp. May overwrite `raw`."""
    scores = _capped(raw, cap)
    squares = scores if cap is None else scores * scores
    gradient = scores.sub_(log_negatives[..., None]).masked_fill_(excluded, MASKED).exp_()
    if cap is not None:
        gradient.addcmul_(gradient, squares, value=-1 / cap**2)  # The slope of the cap.
    return gradient.mul_(upstream[..., None]).to(raw.dtype)


@cache
def _prepared(function: Callable[..., Any], compiled: bool) -> Callable[..., Any]:
    """Only the work within a tile is compiled, so compiling takes no longer for a large batch."""
    return torch.compile(function, fullgraph=True) if compiled else function


class _TiledScores(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys: Tensor,
        candidates: Candidates,
        cap: float | None,
        compiled: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        statistics = _prepared(_statistics, compiled)
        wide = torch.promote_types(queries.dtype, torch.float32)
        positive, log_negatives, best = (
            queries.new_empty(queries.shape[:3], dtype=wide) for _ in range(3)
        )
        for tile in _tiles(queries, keys, candidates, compiled):
            raw = _product(queries[tile.rows], keys[tile.keys].mT)
            positive[tile.rows] = raw.gather(-1, tile.positives)[..., 0]
            log_negatives[tile.rows], best[tile.rows] = statistics(raw, tile.excluded, cap)
        ctx.save_for_backward(queries, keys, log_negatives)
        ctx.settings = candidates, cap, compiled
        ctx.mark_non_differentiable(best)
        return positive, log_negatives, best

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(
        ctx: Any, d_positive: Tensor, d_log_negatives: Tensor, _: Tensor
    ) -> tuple[Tensor, Tensor, None, None, None]:
        queries, keys, log_negatives = ctx.saved_tensors
        candidates, cap, compiled = ctx.settings
        gradient = _prepared(_gradient, compiled)
        d_queries = queries.new_empty(queries.shape)
        d_keys = torch.zeros_like(keys, dtype=log_negatives.dtype)
        rounded_positive = d_positive.to(queries.dtype)[..., None]
        # Scores that are not capped can all be large, if the keys share a large part. That part
        # cancels in the true gradient, but not if a row's weights lose their sum to rounding.
        restores_sums = cap is None and queries.dtype != log_negatives.dtype
        lost = d_positive + d_log_negatives
        for tile in _tiles(queries, keys, candidates, compiled):
            rows, columns = queries[tile.rows], keys[tile.keys]
            upstream = d_log_negatives[tile.rows]
            d_raw = gradient(
                _product(rows, columns.mT), tile.excluded, cap, log_negatives[tile.rows], upstream
            )
            d_raw.scatter_(-1, tile.positives, rounded_positive[tile.rows])
            if restores_sums:
                lost[tile.rows] -= d_raw.sum(dim=-1)  # It adds in float32, and then rounds.
            d_queries[tile.rows] = _product(d_raw, columns)
            d_keys[tile.keys].add_(_product(d_raw.mT, rows).sum_to_size(columns.shape))
        if restores_sums:
            count, lost = queries.shape[2], lost.to(queries.dtype)[..., None]
            d_queries.addcmul_(lost, keys[:, :, :count])
            d_keys[:, :, :count] += (lost * queries).sum_to_size(len(keys), *queries.shape[1:])
        return d_queries, d_keys, None, None, None
