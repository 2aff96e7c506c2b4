"""The row statistics of `cpc.contrast.scoring` as two Triton kernels, in which no score is stored.

They work as flash attention does, with the keys also serving as values. So the forward pass yields
each row's expected key, which is the gradient of its logsumexp in its query. That leaves the
backward pass with the keys' gradient alone, and makes four matrix products in all.

Each program of a kernel holds a block of HELD vectors of one side, and streams the other side past
it in blocks of STREAMED. Its ids are that block, the group and the step. As in `scoring`, `d_x` is
the gradient of the loss with respect to `x`.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from cpc.contrast import negatives

NEVER = tl.constexpr(negatives.NEVER)
MASKED = tl.constexpr(negatives.MASKED)
# Triton times these configurations and keeps the fastest. The last one fits any GPU.
CONFIGS = [
    triton.Config({"HELD": 128, "STREAMED": 64}, num_warps=8, num_stages=3),
    triton.Config({"HELD": 64, "STREAMED": 64}, num_warps=4, num_stages=2),
    triton.Config({"HELD": 64, "STREAMED": 32}, num_warps=4, num_stages=2),
]


@triton.jit
def _addresses(
    tensor: tl.tensor, strides: tl.tuple, indices: tl.tensor, DIM: tl.constexpr
) -> tl.tensor:
    """Locate the vectors at `indices` of this program's step and group in `tensor` [K, G, N, D]."""
    step = tl.program_id(2).to(tl.int64)
    group = tl.program_id(1).to(tl.int64)
    starts = tensor + step * strides[0] + group * strides[1] + indices.to(tl.int64) * strides[2]
    return starts[:, None] + tl.arange(0, DIM)[None, :]


@triton.jit
def _load_vectors(
    tensor: tl.tensor, strides: tl.tuple, indices: tl.tensor, count: tl.tensor, DIM: tl.constexpr
) -> tl.tensor:
    """Load the vectors at `indices`, with zeros for the indices from `count` on."""
    return tl.load(_addresses(tensor, strides, indices, DIM), (indices < count)[:, None], other=0)


@triton.jit
def _capped(raw: tl.tensor, CAP: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return the scores as `cpc.bounds.soft_cap` gives them, and their derivative in `raw`."""
    if CAP is None:
        scores = raw
        slope = 1.0
    else:
        scores = CAP - 2 * CAP * tl.sigmoid(raw * (-2 / CAP))
        slope = 1 - scores * scores * (1 / (CAP * CAP))
    return scores, slope


@triton.autotune(CONFIGS, key=["row_count", "column_count", "DIM", "CAP"])
@triton.jit
def _forward(
    queries: tl.tensor,
    query_strides: tl.tuple,
    keys: tl.tensor,
    key_strides: tl.tuple,
    row_ids: tl.tensor,
    column_ids: tl.tensor,
    positive: tl.tensor,
    log_negatives: tl.tensor,
    best_negative: tl.tensor,
    expected_keys: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    DIM: tl.constexpr,
    CAP: tl.constexpr,
    HELD: tl.constexpr,
    STREAMED: tl.constexpr,
) -> None:
    """Hold a block of queries and stream the keys, to write the statistics of those rows.

    `expected_keys` [K, G, R, D] receives the gradient of each row's logsumexp in its query.
    """
    group = tl.program_id(1)
    rows = tl.program_id(0) * HELD + tl.arange(0, HELD)
    is_row = rows < row_count
    flat_rows = (tl.program_id(2) * tl.num_programs(1) + group).to(tl.int64) * row_count + rows
    query = _load_vectors(queries, query_strides, rows, row_count, DIM)
    positive_key = _load_vectors(keys, key_strides, rows, row_count, DIM)
    tl.store(
        positive + flat_rows, tl.sum(query.to(tl.float32) * positive_key.to(tl.float32), 1), is_row
    )

    # This is an online softmax: the sums are relative to the best score so far, and are rescaled
    # whenever that rises.
    row_id = tl.load(row_ids + group * row_count + rows, is_row)
    best = tl.full([HELD], MASKED, tl.float32)
    total = tl.zeros([HELD], tl.float32)
    expected = tl.zeros([HELD, DIM], tl.float32)
    for first in range(0, column_count, STREAMED):
        columns = first + tl.arange(0, STREAMED)
        key = _load_vectors(keys, key_strides, columns, column_count, DIM)
        id_addresses = column_ids + group * column_count + columns
        column_id = tl.load(id_addresses, columns < column_count, other=NEVER)[None, :]
        scores, slope = _capped(tl.dot(query, key.T), CAP)
        scores = tl.where((column_id == row_id[:, None]) | (column_id == NEVER), MASKED, scores)
        new_best = tl.maximum(best, tl.max(scores, 1))
        weights = tl.exp(scores - new_best[:, None])
        rescale = tl.exp(best - new_best)
        total = total * rescale + tl.sum(weights, 1)
        expected = tl.dot((weights * slope).to(key.dtype), key, expected * rescale[:, None])
        best = new_best

    tl.store(log_negatives + flat_rows, best + tl.log(total), is_row)
    tl.store(best_negative + flat_rows, best, is_row)
    cells = flat_rows[:, None] * DIM + tl.arange(0, DIM)[None, :]
    tl.store(expected_keys + cells, expected / total[:, None], is_row[:, None])


@triton.autotune(CONFIGS, key=["row_count", "column_count", "DIM", "CAP"])
@triton.jit
def _backward(
    queries: tl.tensor,
    query_strides: tl.tuple,
    keys: tl.tensor,
    key_strides: tl.tuple,
    row_ids: tl.tensor,
    column_ids: tl.tensor,
    log_negatives: tl.tensor,
    expected_keys: tl.tensor,
    d_positive: tl.tensor,
    d_log_negatives: tl.tensor,
    d_queries: tl.tensor,
    d_keys: tl.tensor,
    d_key_strides: tl.tuple,
    row_count: tl.tensor,
    column_count: tl.tensor,
    DIM: tl.constexpr,
    CAP: tl.constexpr,
    HELD: tl.constexpr,
    STREAMED: tl.constexpr,
) -> None:
    """Hold a block of keys and stream the queries, to write the gradient of those keys.

    It also writes the gradient of the queries whose positives those keys are.
    """
    group = tl.program_id(1)
    columns = tl.program_id(0) * HELD + tl.arange(0, HELD)
    is_column = columns < column_count
    first_row = (tl.program_id(2) * tl.num_programs(1) + group).to(tl.int64) * row_count
    key = _load_vectors(keys, key_strides, columns, column_count, DIM)

    # Column r is the positive of row r. In float32, what all keys share cancels as it should.
    flat_rows = first_row + columns
    has_row = columns < row_count
    cells = flat_rows[:, None] * DIM + tl.arange(0, DIM)[None, :]
    through_positive = tl.load(d_positive + flat_rows, has_row, other=0)[:, None]
    through_negatives = tl.load(d_log_negatives + flat_rows, has_row, other=0)[:, None]
    expected = tl.load(expected_keys + cells, has_row[:, None])
    d_query = through_positive * key + through_negatives * expected
    tl.store(d_queries + cells, d_query, has_row[:, None])
    d_key = through_positive * _load_vectors(queries, query_strides, columns, row_count, DIM)

    # A key also gets a gradient from every row of which it is a negative.
    id_addresses = column_ids + group * column_count + columns
    column_id = tl.load(id_addresses, is_column, other=NEVER)[:, None]
    for first in range(0, row_count, STREAMED):
        rows = first + tl.arange(0, STREAMED)
        is_row = rows < row_count
        query = _load_vectors(queries, query_strides, rows, row_count, DIM)
        row_id = tl.load(row_ids + group * row_count + rows, is_row)[None, :]
        log_total = tl.load(log_negatives + first_row + rows, is_row, other=0)[None, :]
        d_log_total = tl.load(d_log_negatives + first_row + rows, is_row, other=0)[None, :]
        scores, slope = _capped(tl.dot(key, query.T), CAP)
        is_excluded = (column_id == row_id) | (column_id == NEVER)
        d_raw = tl.exp(tl.where(is_excluded, MASKED, scores - log_total)) * slope * d_log_total
        d_key = tl.dot(d_raw.to(query.dtype), query, d_key)
    tl.store(_addresses(d_keys, d_key_strides, columns, DIM), d_key, is_column[:, None])


class FusedScores(torch.autograd.Function):
    """The two kernels as one differentiable function, to be called with `FusedScores.apply`."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys: Tensor,
        candidates: negatives.Candidates,
        cap: float | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the fields of `Scores`, each [K, G, R], with the positive not yet capped.

        `queries` is [K, G, R, D] and `keys` is [K, G, C, D], where D is a power of two from 16.
        """
        ids = candidates.row_ids.contiguous(), candidates.column_ids.contiguous()
        positive = queries.new_empty(queries.shape[:3], dtype=torch.float32)
        log_negatives = torch.empty_like(positive)
        best = torch.empty_like(positive)
        expected_keys = queries.new_empty(queries.shape, dtype=torch.float32)
        outputs = positive, log_negatives, best, expected_keys
        _launch(_forward, queries, keys, *ids, *outputs, held_count=queries.shape[2], cap=cap)
        ctx.save_for_backward(queries, keys, *ids, log_negatives, expected_keys)
        ctx.cap = cap
        ctx.mark_non_differentiable(best)
        return positive, log_negatives, best

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(
        ctx: Any, d_positive: Tensor, d_log_negatives: Tensor, _: Tensor
    ) -> tuple[Tensor, Tensor, None, None]:
        """Return the gradients of the queries and of the keys, in their own shapes."""
        queries, keys, *saved = ctx.saved_tensors
        upstream = d_positive.contiguous(), d_log_negatives.contiguous()
        d_queries = queries.new_empty(queries.shape)
        d_keys = torch.empty_like(keys)
        outputs = d_queries, d_keys, d_keys.stride()[:3]
        _launch(
            _backward,
            queries,
            keys,
            *saved,
            *upstream,
            *outputs,
            held_count=keys.shape[2],
            cap=ctx.cap,
        )
        return d_queries, d_keys, None, None


def _launch(
    kernel: Any, queries: Tensor, keys: Tensor, *others: Any, held_count: int, cap: float | None
) -> None:
    """Run a program for each step, each group and each block of the `held_count` vectors."""
    steps, groups, row_count, dim = queries.shape
    assert queries.stride(3) == keys.stride(3) == 1

    def grid(config: dict[str, int]) -> tuple[int, int, int]:
        return triton.cdiv(held_count, config["HELD"]), groups, steps

    operands = queries, queries.stride()[:3], keys, keys.stride()[:3]
    kernel[grid](*operands, *others, row_count, keys.shape[2], DIM=dim, CAP=cap)
