"""Bounds of a square matrix: scores[i, j] = f(context i, candidate j), positives on the diagonal.

`mask[i, j]`, where given, is true if candidate j may serve as a negative of row i.
"""

import torch
from torch import Tensor

from cpc.bounds.rows import Rows, i_alpha_rows, infonce_rows, nwj_rows, soft_cap
from cpc.errors import InputError, require_positive


def rows_of(scores: Tensor, *, mask: Tensor | None = None, cap: float | None = None) -> Rows:
    """Reduce `scores` [K, K] to row statistics, in float32 or wider."""
    if scores.ndim != 2 or not 2 <= scores.shape[0] == scores.shape[1]:
        raise InputError(f"scores has shape {list(scores.shape)}; pass [K, K] with K of 2 or more.")
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    if cap is not None:
        require_positive(cap=cap)
        scores = soft_cap(scores, cap)
    is_negative = ~torch.eye(len(scores), dtype=torch.bool, device=scores.device)
    if mask is not None:
        is_negative &= mask.bool()
        if not is_negative.any(dim=1).all():
            raise InputError("mask leaves a row with no negative; drop that row and its column.")
    log_negatives = scores.masked_fill(~is_negative, -torch.inf).logsumexp(dim=1)
    return Rows(scores.diagonal(), log_negatives, is_negative.sum(dim=1).to(scores.dtype))


def infonce(scores: Tensor, *, mask: Tensor | None = None) -> Tensor:
    """InfoNCE in nats; at most log K."""
    return infonce_rows(rows_of(scores, mask=mask)).mean()


def nwj(scores: Tensor, *, mask: Tensor | None = None, cap: float | None = None) -> Tensor:
    """NWJ in nats. Without a `cap` it has no ceiling, and overflows for scores above about 88."""
    return nwj_rows(rows_of(scores, mask=mask, cap=cap)).mean()


def i_alpha(
    scores: Tensor, log_baseline: Tensor, alpha: float, *, mask: Tensor | None = None
) -> Tensor:
    """I_alpha in nats; at most 1 + log((K - 1) / alpha). `log_baseline` [K] sees contexts only."""
    rows = rows_of(scores, mask=mask)
    if log_baseline.shape != rows.positive.shape:
        raise InputError(
            f"log_baseline has shape {list(log_baseline.shape)}; pass [{len(scores)}], one per row."
        )
    return i_alpha_rows(rows, log_baseline.to(rows.positive.dtype), alpha).mean()
