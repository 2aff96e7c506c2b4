"""Bounds of a square matrix: scores[i, j] = f(context i, candidate j), positives on the diagonal.

`mask[i, j]`, where given, is true if candidate j may serve as a negative of row i. `log_baseline`
is a number, or [K] values that depend on the contexts alone.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.bounds.rows import (
    Rows,
    i_alpha_rows,
    infonce_rows,
    interpolated,
    soft_cap,
    tuba_rows,
    uba_rows,
)
from cpc.errors import InputError, require_positive


def rows_of(scores: Tensor, *, mask: Tensor | None = None) -> Rows:
    """Reduce `scores` [K, K] to row statistics, in float32 or wider."""
    return _reduced(*_checked(scores, mask))


def infonce(scores: Tensor, *, mask: Tensor | None = None) -> Tensor:
    """InfoNCE (Eq. 10): a lower bound, of at most log K."""
    return infonce_rows(rows_of(scores, mask=mask)).mean()


def tuba(
    scores: Tensor,
    log_baseline: Tensor | float,
    *,
    mask: Tensor | None = None,
    cap: float | None = None,
) -> Tensor:
    """TUBA (Eq. 6): a lower bound, with no ceiling. `cap` squashes the scores less the baseline."""
    scores, excluded = _checked(scores, mask)
    return _centred_tuba(_capped(scores - _per_row(log_baseline, scores)[:, None], cap), excluded)


def nwj(scores: Tensor, *, mask: Tensor | None = None, cap: float | None = None) -> Tensor:
    """NWJ (Eq. 7): a lower bound. Without a `cap` it has no ceiling, and overflows above 88."""
    scores, excluded = _checked(scores, mask)
    return _centred_tuba(_capped(scores, cap) - 1, excluded)


def i_alpha(
    scores: Tensor, log_baseline: Tensor | float, alpha: float, *, mask: Tensor | None = None
) -> Tensor:
    """I_alpha from row statistics: a lower bound, of at most 1 + log((K - 1) / alpha)."""
    if alpha == 0:
        return tuba(scores, log_baseline, mask=mask)
    rows = rows_of(scores, mask=mask)
    return i_alpha_rows(rows, _per_row(log_baseline, rows.positive), alpha).mean()


def i_alpha_loo(
    scores: Tensor, log_baseline: Tensor | float, alpha: float, *, mask: Tensor | None = None
) -> Tensor:
    """The paper's leave-one-out I_alpha (Eq. 11): a lower bound, and never below `i_alpha`."""
    if alpha == 0:
        return tuba(scores, log_baseline, mask=mask)
    scores, excluded = _checked(scores, mask)
    rows = Rows(*(each[:, None] for each in _reduced(scores, excluded)))
    # Taking one term off a row's sum is accurate, unless it is the largest. That one is apart.
    relative = (scores - rows.positive).masked_fill(excluded, -torch.inf)
    is_top = relative.argmax(dim=1, keepdim=True) == torch.arange(len(scores), device=scores.device)
    rest = torch.cat([relative.masked_fill(is_top, -torch.inf), 0 * rows.positive], dim=1)
    whole = F.softplus(rows.log_negatives - rows.positive, threshold=40)
    shares = (rest[:, :-1] - whole).exp()
    without = torch.where(is_top, rest.logsumexp(dim=1, keepdim=True), whole + (-shares).log1p())
    log_ratio = without - rows.num_negatives.log()
    nats = interpolated(rows, log_ratio, _per_row(log_baseline, scores)[:, None], alpha)
    return _mean_of_negatives(nats, excluded)


def js_objective(scores: Tensor, *, mask: Tensor | None = None) -> Tensor:
    """Trains a critic towards the log density ratio. It is at most 0, and no measure of nats."""
    scores, excluded = _checked(scores, mask)
    return F.logsigmoid(scores.diagonal()).mean() + _mean_of_negatives(
        F.logsigmoid(-scores), excluded
    )


def js_readout(scores: Tensor, *, mask: Tensor | None = None) -> Tensor:
    """Eq. 18, for a critic trained by `js_objective`: a lower bound, with no ceiling."""
    return tuba(scores, 0.0, mask=mask)


def uba(scores: Tensor, *, mask: Tensor | None = None) -> Tensor:
    """Unnormalised Barber-Agakov (Eq. 4). On a batch it is biased up, and no bound."""
    return uba_rows(rows_of(scores, mask=mask)).mean()


def dv(scores: Tensor, *, mask: Tensor | None = None) -> Tensor:
    """Donsker-Varadhan (Eq. 5). On a batch it is biased up, and no bound."""
    return uba_rows(rows_of(scores, mask=mask).merged())


def smile(scores: Tensor, tau: float = 5.0, *, mask: Tensor | None = None) -> Tensor:
    """SMILE (Song and Ermon 2020), for a critic trained by `js_objective`. It is no bound."""
    require_positive(tau=tau)
    scores, excluded = _checked(scores, mask)
    rows = _reduced(scores.clamp(-tau, tau), excluded)._replace(positive=scores.diagonal())
    return uba_rows(rows.merged())


def _checked(scores: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """The scores in float32 or wider, and which of them are no negatives."""
    scores = torch.as_tensor(scores)
    if scores.ndim != 2 or not 2 <= scores.shape[0] == scores.shape[1]:
        raise InputError(f"scores has shape {list(scores.shape)}; pass [K, K] with K of 2 or more.")
    excluded = torch.eye(len(scores), dtype=torch.bool, device=scores.device)
    if mask is not None:
        excluded |= ~torch.as_tensor(mask).bool()
        if excluded.all(dim=1).any():
            raise InputError("mask leaves a row with no negative; drop that row and its column.")
    return scores.to(torch.promote_types(scores.dtype, torch.float32)), excluded


def _reduced(scores: Tensor, excluded: Tensor) -> Rows:
    log_negatives = scores.masked_fill(excluded, -torch.inf).logsumexp(dim=1)
    return Rows(scores.diagonal(), log_negatives, (~excluded).sum(dim=1, dtype=scores.dtype))


def _centred_tuba(centred: Tensor, excluded: Tensor) -> Tensor:
    # Merged first, since one row may overflow where the mean of all does not.
    return tuba_rows(_reduced(centred, excluded).merged(), 0.0)


def _mean_of_negatives(values: Tensor, excluded: Tensor) -> Tensor:
    return (values.masked_fill(excluded, 0).sum(dim=1) / (~excluded).sum(dim=1)).mean()


def _capped(scores: Tensor, cap: float | None) -> Tensor:
    require_positive(cap=cap)
    return scores if cap is None else soft_cap(scores, cap)


def _per_row(log_baseline: Tensor | float, like: Tensor) -> Tensor:
    values = torch.as_tensor(log_baseline, dtype=like.dtype, device=like.device)
    if values.ndim and values.shape != like.shape[:1]:
        raise InputError(
            f"log_baseline has shape {list(values.shape)}; pass [{len(like)}], one per row."
        )
    return values.expand(len(like))
