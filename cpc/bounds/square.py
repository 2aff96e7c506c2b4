"""Bounds on a square matrix of scores, where scores[i, j] = f(context i, candidate j).

The positive pairs lie on the diagonal. Each bound returns a differentiable scalar in nats, which is
computed in float32 or wider. Its negative is the loss that trains the critic.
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
    """Reduce a matrix of scores to `Rows`, whose fields are [K] and in float32 or wider.

    Args:
        scores: The critic's scores, shape [K, K], with the positive pairs on the diagonal.
        mask: True where candidate j may be a negative of row i, shape [K, K]. By default all may.
    """
    return _reduced(*_checked(scores, mask))


def infonce(scores: Tensor, *, mask: Tensor | None = None) -> Tensor:
    """Return InfoNCE (Eq. 10) in nats: a lower bound, of at most log K.

    It has low variance, but is biased down once the mutual information nears log K.

    Args:
        scores: The critic's scores, shape [K, K], with the positive pairs on the diagonal.
        mask: True where candidate j may be a negative of row i, shape [K, K]. By default all may.
    """
    return infonce_rows(rows_of(scores, mask=mask)).mean()


def tuba(
    scores: Tensor,
    log_baseline: Tensor | float,
    *,
    mask: Tensor | None = None,
    cap: float | None = None,
) -> Tensor:
    """Return TUBA, the tractable unnormalised Barber-Agakov bound (Eq. 6), in nats.

    It is a lower bound, and is tightest when the baseline is the context's partition function.
    Without a cap it has no ceiling, and overflows where a score exceeds the baseline by about 88.

    Args:
        scores: The critic's scores, shape [K, K], with the positive pairs on the diagonal.
        log_baseline: A number, or one value for each row, [K], that depends on its context alone.
        mask: True where candidate j may be a negative of row i, shape [K, K]. By default all may.
        cap: If given, the scores less the baseline pass through `soft_cap`, and the ceiling is
            1 + cap.
    """
    scores, excluded = _checked(scores, mask)
    centred = scores - _per_row(log_baseline, scores)[:, None]
    return _centred_tuba(_capped(centred, cap), excluded)


def nwj(scores: Tensor, *, mask: Tensor | None = None, cap: float | None = None) -> Tensor:
    """Return the bound of Nguyen, Wainwright and Jordan (Eq. 7), in nats.

    It is a lower bound, and is tight when the critic is 1 plus the log density ratio. Its variance
    is high where the mutual information is large. Without a cap it has no ceiling, and overflows
    for scores above about 88.

    Args:
        scores: The critic's scores, shape [K, K], with the positive pairs on the diagonal.
        mask: True where candidate j may be a negative of row i, shape [K, K]. By default all may.
        cap: If given, the scores pass through `soft_cap`, and the ceiling is cap.
    """
    scores, excluded = _checked(scores, mask)
    return _centred_tuba(_capped(scores, cap) - 1, excluded)


def i_alpha(
    scores: Tensor, log_baseline: Tensor | float, alpha: float, *, mask: Tensor | None = None
) -> Tensor:
    """Return the interpolated bound I_alpha (Eq. 11) in nats, computed from row statistics.

    It is a lower bound, of at most 1 + log((K - 1) / alpha). Alpha trades bias for variance: at 0
    the bound is TUBA, and at 1 it is close to InfoNCE. The paper's mean over left-out negatives is
    taken inside the log, so the result is never above `i_alpha_loo`.

    Args:
        scores: The critic's scores, shape [K, K], with the positive pairs on the diagonal.
        log_baseline: A number, or one value for each row, [K], that depends on its context alone.
        alpha: The weight of the batch's mean, from 0 to 1. The baseline has the rest.
        mask: True where candidate j may be a negative of row i, shape [K, K]. By default all may.
    """
    if alpha == 0:
        return tuba(scores, log_baseline, mask=mask)
    rows = rows_of(scores, mask=mask)
    return i_alpha_rows(rows, _per_row(log_baseline, rows.positive), alpha).mean()


def i_alpha_loo(
    scores: Tensor, log_baseline: Tensor | float, alpha: float, *, mask: Tensor | None = None
) -> Tensor:
    """Return I_alpha in the paper's leave-one-out form (Eq. 11), in nats.

    It is a lower bound with the same ceiling as `i_alpha`, and is never below that.

    Args:
        scores: The critic's scores, shape [K, K], with the positive pairs on the diagonal.
        log_baseline: A number, or one value for each row, [K], that depends on its context alone.
        alpha: The weight of the batch's mean, from 0 to 1. The baseline has the rest.
        mask: True where candidate j may be a negative of row i, shape [K, K]. By default all may.
    """
    if alpha == 0:
        return tuba(scores, log_baseline, mask=mask)
    scores, excluded = _checked(scores, mask)
    rows = Rows(*(statistic[:, None] for statistic in _reduced(scores, excluded)))
    log_ratio = _log_sums_without_each(scores, excluded, rows) - rows.num_negatives.log()
    nats = interpolated(rows, log_ratio, _per_row(log_baseline, scores)[:, None], alpha)
    return _mean_of_negatives(nats, excluded)


def js_objective(scores: Tensor, *, mask: Tensor | None = None) -> Tensor:
    """Return the Jensen-Shannon objective, which trains a critic towards the log density ratio.

    It is at most 0, and is neither a bound nor an estimate of the mutual information. Evaluate the
    trained critic with `js_readout` or `smile`.

    Args:
        scores: The critic's scores, shape [K, K], with the positive pairs on the diagonal.
        mask: True where candidate j may be a negative of row i, shape [K, K]. By default all may.
    """
    scores, excluded = _checked(scores, mask)
    from_positives = F.logsigmoid(scores.diagonal()).mean()
    from_negatives = _mean_of_negatives(F.logsigmoid(-scores), excluded)
    return from_positives + from_negatives


def js_readout(scores: Tensor, *, mask: Tensor | None = None) -> Tensor:
    """Return the bound for a critic that was trained by `js_objective` (Eq. 18), in nats.

    It is a lower bound with no ceiling, and equals `nwj` of the scores plus 1.

    Args:
        scores: The critic's scores, shape [K, K], with the positive pairs on the diagonal.
        mask: True where candidate j may be a negative of row i, shape [K, K]. By default all may.
    """
    return tuba(scores, 0.0, mask=mask)


def uba(scores: Tensor, *, mask: Tensor | None = None) -> Tensor:
    """Return the unnormalised Barber-Agakov estimate (Eq. 4), in nats.

    Each row's negatives estimate its partition function. On a batch that biases the result up, so
    it is no bound.

    Args:
        scores: The critic's scores, shape [K, K], with the positive pairs on the diagonal.
        mask: True where candidate j may be a negative of row i, shape [K, K]. By default all may.
    """
    return uba_rows(rows_of(scores, mask=mask)).mean()


def dv(scores: Tensor, *, mask: Tensor | None = None) -> Tensor:
    """Return the Donsker-Varadhan estimate (Eq. 5), in nats.

    The negatives of all rows estimate one partition function. On a batch that biases the result up,
    so it is no bound. `MINE` has a form that is one.

    Args:
        scores: The critic's scores, shape [K, K], with the positive pairs on the diagonal.
        mask: True where candidate j may be a negative of row i, shape [K, K]. By default all may.
    """
    return uba_rows(rows_of(scores, mask=mask).merged())


def smile(scores: Tensor, tau: float = 5.0, *, mask: Tensor | None = None) -> Tensor:
    """Return the SMILE estimate (Song and Ermon 2020) in nats, which is no bound.

    It is `dv` with the negatives' scores clipped, which lowers the variance. It is meant for a
    critic that was trained by `js_objective`.

    Args:
        scores: The critic's scores, shape [K, K], with the positive pairs on the diagonal.
        tau: The scores of the negatives are clipped to between -tau and tau.
        mask: True where candidate j may be a negative of row i, shape [K, K]. By default all may.
    """
    require_positive(tau=tau)
    scores, excluded = _checked(scores, mask)
    rows = _reduced(scores.clamp(-tau, tau), excluded)._replace(positive=scores.diagonal())
    return uba_rows(rows.merged())


def _checked(scores: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the scores in float32 or wider, and a mask [K, K] of those that are no negatives."""
    scores = torch.as_tensor(scores)
    if scores.ndim != 2 or scores.shape[0] != scores.shape[1] or len(scores) < 2:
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


def _log_sums_without_each(scores: Tensor, excluded: Tensor, rows: Rows) -> Tensor:
    """Return at [i, j] the logsumexp of row i without negative j, less the positive's score.

    Subtracting one term from a row's sum is accurate unless that term is the largest. So the sum
    without the largest negative is added up separately. The fields of `rows` are [K, 1].
    """
    relative = (scores - rows.positive).masked_fill(excluded, -torch.inf)
    columns = torch.arange(len(scores), device=scores.device)
    is_largest = relative.argmax(dim=1, keepdim=True) == columns
    # The added column is the positive, whose relative score is 0.
    rest = torch.cat([relative.masked_fill(is_largest, -torch.inf), 0 * rows.positive], dim=1)
    log_total = F.softplus(rows.log_negatives - rows.positive, threshold=40)
    shares = (rest[:, :-1] - log_total).exp()
    without_largest = rest.logsumexp(dim=1, keepdim=True)
    without_other = log_total + (-shares).log1p()
    return torch.where(is_largest, without_largest, without_other)


def _centred_tuba(centred: Tensor, excluded: Tensor) -> Tensor:
    # The rows are merged first, since one row may overflow where the mean of all does not.
    return tuba_rows(_reduced(centred, excluded).merged(), 0.0)


def _mean_of_negatives(values: Tensor, excluded: Tensor) -> Tensor:
    return (values.masked_fill(excluded, 0).sum(dim=1) / (~excluded).sum(dim=1)).mean()


def _capped(scores: Tensor, cap: float | None) -> Tensor:
    require_positive(cap=cap)
    return scores if cap is None else soft_cap(scores, cap)


def _per_row(log_baseline: Tensor | float, like: Tensor) -> Tensor:
    """Return the baseline as one value for each row of `like`, in its dtype and on its device."""
    values = torch.as_tensor(log_baseline, dtype=like.dtype, device=like.device)
    if values.ndim and values.shape != like.shape[:1]:
        raise InputError(
            f"log_baseline has shape {list(values.shape)}; pass [{len(like)}], one per row."
        )
    return values.expand(len(like))
