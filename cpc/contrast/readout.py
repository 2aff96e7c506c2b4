"""Estimates mutual information on validation data, in the same way whichever loss was trained.

A context's negatives are the targets at the same position in the batch's other sequences. There is
one from each sequence, so they are independent, as a bound on mutual information needs.

Axes: N batches, B sequences in a batch, P scored positions in a sequence.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from cpc.bounds import Rows, ceiling, i_alpha_rows, infonce_rows, nwj_rows, soft_cap
from cpc.contrast.objective import Objective
from cpc.contrast.shifts import has_past
from cpc.positions import PADDING

ALPHA = 0.1  # I_alpha is always reported with this alpha, whichever one was trained with.
# A few thousand reference latents cannot fix a row's offset for scores much above their log.
# Unclipped, one such negative costs NWJ many nats. Clipped, it is just another critic.
NWJ_CLIP = 10.0
BOUNDS = ("infonce", "i_alpha", "nwj")
POSITIONS = 16  # This many targets are scored in each sequence, evenly spread.
REFERENCE_CHUNK = 256  # This many queries are scored against the reference at once.


class Readout(NamedTuple):
    """The validation metrics of each prediction, for one step ahead."""

    counted: Tensor  # [N, B, P] whether the position has a context and at least one negative
    nats: dict[str, Tensor]  # [N, B, P] for each of BOUNDS
    hits: Tensor  # [N, B, P] whether the positive beats its negatives and the rest of its sequence
    scores: Tensor  # The scores of all counted positives and their negatives, uncapped and flat.


def ceilings(batch_size: int) -> dict[str, float]:
    """Return the most that each bound can report, in nats, on batches of `batch_size`."""
    return {name: ceiling(name, batch_size, alpha=ALPHA, cap=NWJ_CLIP) for name in BOUNDS}


@torch.no_grad()
def read_out(
    objective: Objective, step: int, c: Tensor, z: Tensor, segment: Tensor, reference: Tensor
) -> Readout:
    """Score the predictions `step` ahead in the first direction, under every bound.

    A loss such as InfoNCE leaves the offset of each row of scores free, and NWJ and I_alpha would
    pay for it. So the offset is measured against `reference`, and subtracted.

    Args:
        objective: Holds the trained prediction heads.
        step: How many positions ahead to predict.
        c: The contexts [N, B, *S, Dc].
        z: The targets [N, B, *S, Dz], which are what `objective.targets` makes of latents.
        segment: Numbers the sequences [N, B, *S], and marks padding.
        reference: Targets [M, Dz] of separate data.
    """
    has_context = has_past(segment.flatten(0, 1), range(step, step + 1))[0].view(*c.shape[:2], -1)
    # In a flattened grid, a target lies `step` whole rows after its context.
    shift = step * segment[0, 0, 0].numel()
    real = (segment != PADDING).flatten(2)
    c = c.flatten(2, -2)
    z = z.flatten(2, -2)
    positions = _spread_positions(shift, z.shape[2], z.device)
    queries = objective.predict(c[:, :, positions - shift], step)
    has_context = has_context[:, :, positions]

    # These are [N, B, P, B]. The last axis runs over the sequences that supply the candidates.
    raw = torch.einsum("nipd,njpd->nipj", queries, z[:, :, positions])
    is_positive = torch.eye(z.shape[1], dtype=torch.bool, device=z.device)[:, None]
    is_negative = has_context.mT[:, None] & ~is_positive
    counted = has_context & is_negative.any(dim=3)

    offsets = _row_offsets(queries, reference, objective.cap)
    scores = _capped(raw.double(), objective.cap) - offsets[..., None]

    is_elsewhere = positions[:, None] != torch.arange(z.shape[2], device=z.device)
    best_in_sequence = (queries @ z.mT).where(real[:, :, None] & is_elsewhere, -math.inf).amax(3)
    best_negative = raw.where(is_negative, -math.inf).amax(3)
    positive = raw.where(is_positive, 0).sum(dim=3)
    return Readout(
        counted=counted,
        nats=_bounds(scores, is_positive, is_negative),
        hits=positive > torch.maximum(best_in_sequence, best_negative),
        scores=raw[counted[..., None] & (is_negative | is_positive)],
    )


def _spread_positions(start: int, stop: int, device: torch.device) -> Tensor:
    """Cut `start` to `stop` into at most POSITIONS equal stretches, and return their middles.

    The ends are avoided because frames there see padding, and so resemble each other.
    """
    stretches = min(POSITIONS, stop - start)
    odd_numbers = 2 * torch.arange(stretches, device=device) + 1
    return start + odd_numbers * (stop - start) // (2 * stretches)


def _capped(raw: Tensor, cap: float | None) -> Tensor:
    return raw if cap is None else soft_cap(raw, cap)


def _row_offsets(queries: Tensor, reference: Tensor, cap: float | None) -> Tensor:
    """Return the log of the mean exp(score) of `queries` [N, B, P, Dz] against `reference`."""
    chunks = queries.flatten(0, 2).split(REFERENCE_CHUNK)
    log_sums = torch.cat([_capped(chunk @ reference.T, cap).logsumexp(dim=1) for chunk in chunks])
    return log_sums.view(queries.shape[:3]) - math.log(len(reference))


def _bounds(scores: Tensor, is_positive: Tensor, is_negative: Tensor) -> dict[str, Tensor]:
    """Return each bound in nats [N, B, P], from `scores` [N, B, P, B] that have no offset."""
    num_negatives = is_negative.sum(dim=3).double()

    def rows_of(scores: Tensor) -> Rows:
        positive = scores.where(is_positive, 0).sum(dim=3)
        log_negatives = scores.where(is_negative, -math.inf).logsumexp(dim=3)
        return Rows(positive, log_negatives, num_negatives)

    rows = rows_of(scores)
    return {
        "infonce": infonce_rows(rows),
        "i_alpha": i_alpha_rows(rows, scores.new_zeros(()), ALPHA),
        # NWJ's best critic is 1 + the log density ratio.
        "nwj": nwj_rows(rows_of((scores + 1).clamp(max=NWJ_CLIP))),
    }
