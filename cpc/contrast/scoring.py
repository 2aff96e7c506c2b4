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
from cpc.contrast.negatives import NEVER, Candidates

# Scores in a tile: on a CPU few enough to stay in cache, on a GPU enough to fill it.
CPU_TILE, GPU_TILE = 2**20, 2**25
MASKED = -1e30  # Vanishes under exp as -inf does, but keeps a row with no negative finite.


class Scores(NamedTuple):
    """Statistics of each row, [K, G, R], in float32 or wider."""

    positive: Tensor
    log_negatives: Tensor
    best_negative: Tensor  # Carries no gradient.


def score(
    queries: Tensor, keys: Tensor, candidates: Candidates, *, cap: float | None, compiled: bool
) -> Scores:
    """Score `queries` [K, G, R, D] against `keys` [K or 1, G, C, D], softly capped at `cap`."""
    raw_positive, *negatives = _TiledScores.apply(queries, keys, candidates, cap, compiled)
    return Scores(raw_positive if cap is None else soft_cap(raw_positive, cap), *negatives)


class _Tile(NamedTuple):
    rows: tuple[slice, slice, slice]  # Indexes steps, groups and rows.
    keys: tuple[slice, slice]
    positives: Tensor  # [k, g, r, 1], the column of each row's positive
    excluded: Tensor  # [g, r, C]


def _tiles(queries: Tensor, keys: Tensor, candidates: Candidates) -> Iterator[_Tile]:
    steps, groups, rows, _ = queries.shape
    room = max(1, (CPU_TILE if queries.is_cpu else GPU_TILE) // keys.shape[2])
    row_slices = _split(rows, room)
    group_slices = _split(groups, max(1, room // rows))
    step_slices = _split(steps, max(1, room // (rows * groups)))
    positives = torch.arange(rows, device=queries.device).expand(steps, groups, rows)
    for group, row in product(group_slices, row_slices):
        column_ids = candidates.column_ids[group, None]
        excluded = (column_ids == candidates.row_ids[group, row, None]) | (column_ids == NEVER)
        for step in step_slices:
            key_steps = step if len(keys) > 1 else slice(None)
            yield _Tile(
                (step, group, row), (key_steps, group), positives[step, group, row, None], excluded
            )


def _split(length: int, limit: int) -> list[slice]:
    """Cut `length` into the fewest slices within `limit`, as even as they can be."""
    size = math.ceil(length / math.ceil(length / limit))
    return [slice(start, start + size) for start in range(0, length, size)]


def _negatives(raw: Tensor, excluded: Tensor, cap: float | None) -> Tensor:
    scores = raw.to(torch.promote_types(raw.dtype, torch.float32))
    return (scores if cap is None else soft_cap(scores, cap)).masked_fill_(excluded, MASKED)


def _statistics(raw: Tensor, excluded: Tensor, cap: float | None) -> tuple[Tensor, Tensor]:
    """The logsumexp and the maximum of each row's negatives. May overwrite `raw`."""
    scores = _negatives(raw, excluded, cap)
    best = scores.amax(dim=-1)
    return scores.sub_(best[..., None]).exp_().sum(dim=-1).log_() + best, best


def _gradient(
    raw: Tensor, excluded: Tensor, cap: float | None, log_negatives: Tensor, upstream: Tensor
) -> Tensor:
    """The gradient that reaches `raw` through the logsumexp. May overwrite `raw`."""
    scores = _negatives(raw, excluded, cap)
    slope = None if cap is None else (1 - (scores / cap).square_()).clamp_min_(0)
    gradient = scores.sub_(log_negatives[..., None]).exp_().mul_(upstream[..., None])
    return (gradient if slope is None else gradient.mul_(slope)).to(raw.dtype)


@cache
def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, fullgraph=True)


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
        statistics = _compile(_statistics) if compiled else _statistics
        wide = torch.promote_types(queries.dtype, torch.float32)
        positive, log_negatives, best = (
            queries.new_empty(queries.shape[:3], dtype=wide) for _ in range(3)
        )
        for tile in _tiles(queries, keys, candidates):
            raw = queries[tile.rows] @ keys[tile.keys].mT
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
        gradient = _compile(_gradient) if compiled else _gradient
        d_queries = queries.new_empty(queries.shape)
        d_keys = torch.zeros_like(keys, dtype=log_negatives.dtype)
        d_positive = d_positive.to(queries.dtype)[..., None]
        for tile in _tiles(queries, keys, candidates):
            rows, columns = queries[tile.rows], keys[tile.keys]
            upstream = d_log_negatives[tile.rows]
            d_raw = gradient(
                rows @ columns.mT, tile.excluded, cap, log_negatives[tile.rows], upstream
            )
            d_raw.scatter_(-1, tile.positives, d_positive[tile.rows])
            d_queries[tile.rows] = d_raw @ columns
            d_keys[tile.keys].add_((d_raw.mT @ rows).sum_to_size(columns.shape))
        return d_queries, d_keys, None, None, None
