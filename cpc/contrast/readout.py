"""What a trained critic says of held-out data, measured alike whichever loss trained it.

A context's negatives are the targets at the same position in the batch's other sequences: one from
each, and so independent, as a bound on mutual information needs.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from cpc.bounds import Rows, i_alpha_rows, infonce_rows, nwj_rows, soft_cap
from cpc.contrast.objective import Objective
from cpc.contrast.shifts import has_past
from cpc.positions import PADDING

ALPHA = 0.1
# A few thousand reference latents cannot fix a row's offset for scores much above their log.
# Unclipped, one such negative costs NWJ many nats. Clipped, it is just another critic.
NWJ_CLIP = 10.0
BOUNDS = ("infonce", "i_alpha", "nwj")
POSITIONS = 16  # Targets scored in each sequence, evenly spread.


class Readout(NamedTuple):
    """Figures [N, B, P] for N batches of B sequences, at P positions, for one step ahead."""

    counted: Tensor
    nats: dict[str, Tensor]
    hits: Tensor  # The positive beats its negatives, and all other positions of its own sequence.
    scores: Tensor  # Before any cap, flat.


def ceilings(batch_size: int) -> dict[str, float]:
    others = batch_size - 1
    return {
        "infonce": math.log(batch_size),
        "i_alpha": 1 + math.log(others / ALPHA),
        "nwj": NWJ_CLIP,
    }


@torch.no_grad()
def read_out(
    objective: Objective, step: int, c: Tensor, z: Tensor, segment: Tensor, reference: Tensor
) -> Readout:
    """Score `c` [N, B, *S, Dc] against `z` [N, B, *S, Dz], `step` ahead in the first direction.

    Here z and `reference` are what `objective.targets` makes of latents.

    A loss such as InfoNCE leaves each row's offset free, and NWJ and I_alpha would pay for it. So
    the offset is taken out, as measured against `reference` [M, Dz], latents of separate data.
    """
    width = segment[0, 0, 0].numel()
    counted = has_past(segment.flatten(0, 1), range(step, step + 1))[0].view(*c.shape[:2], -1)
    real, c, z = (segment != PADDING).flatten(2), c.flatten(2, -2), z.flatten(2, -2)
    first, length = step * width, z.shape[2]
    # The middles of even stretches: frames at a window's ends see padding, and resemble each other.
    stretches = min(POSITIONS, length - first)
    middles = 2 * torch.arange(stretches, device=z.device) + 1
    at = first + middles * (length - first) // (2 * stretches)
    queries = objective.predict(c[:, :, at - first], step)
    counted = counted[:, :, at]

    def critic(raw: Tensor) -> Tensor:
        return raw if objective.cap is None else soft_cap(raw, objective.cap)

    pieces = queries.flatten(0, 2).split(256)
    offsets = torch.cat([critic(each @ reference.T).logsumexp(dim=1) for each in pieces])
    offsets = offsets.view_as(counted) - math.log(len(reference))

    raw = torch.einsum("nipd,njpd->nipj", queries, z[:, :, at])
    is_own = torch.eye(z.shape[1], dtype=torch.bool, device=z.device)[:, None]
    is_negative = counted.mT[:, None] & ~is_own
    count = is_negative.sum(dim=3)
    counted = counted & (count > 0)

    def rows(scores: Tensor) -> Rows:
        negatives = scores.where(is_negative, -math.inf).logsumexp(dim=3)
        return Rows(scores.where(is_own, 0).sum(dim=3), negatives, count.double())

    scores = critic(raw.double()) - offsets[..., None]
    unclipped = rows(scores)
    nats = {
        "infonce": infonce_rows(unclipped),
        "i_alpha": i_alpha_rows(unclipped, scores.new_zeros(()), ALPHA),
        "nwj": nwj_rows(rows((scores + 1).clamp(max=NWJ_CLIP))),
    }
    is_rival = real[:, :, None] & (at[:, None] != torch.arange(length, device=z.device))
    best = torch.maximum(
        (queries @ z.mT).where(is_rival, -math.inf).amax(dim=3),
        raw.where(is_negative, -math.inf).amax(dim=3),
    )
    hits = raw.where(is_own, 0).sum(dim=3) > best
    return Readout(counted, nats, hits, raw[counted[..., None] & (is_negative | is_own)])
