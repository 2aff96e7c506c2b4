"""Moves each context to the position of its target."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.errors import InputError
from cpc.positions import DIRECTIONS, PADDING, Direction


def has_past(segment: Tensor, steps: range, direction: Direction = DIRECTIONS[0]) -> Tensor:
    """Mark, [K, B, *S], the positions that have their own sequence each of `steps` earlier."""
    segment = direction.turn(segment)
    length, farthest = segment.shape[1], steps[0]
    if farthest >= length:
        raise InputError(
            f"cannot predict {farthest} ahead in {length} positions; lower steps or skip, or get "
            "more positions from a larger crop or from smaller patches."
        )
    padded = torch.cat([torch.full_like(segment[:, :farthest], PADDING), segment], dim=1)
    past = torch.stack([padded[:, farthest - step :][:, :length] for step in steps], dim=-1)
    is_counted = (past == segment[..., None]) & (segment != PADDING)[..., None]
    return direction.turn_back(is_counted).movedim(-1, 0)


def shifted_views(values: Tensor, shifts: Sequence[int]) -> Tensor:
    """Turn `values` [N, D] into [K, N, D], moved later by evenly falling shifts, with no copies."""
    padded = F.pad(values, (0, 0, shifts[0], -shifts[-1]))
    return padded.unfold(0, len(values), shifts[0] - shifts[1] if shifts[1:] else 1).mT


def shift_each(values: Tensor, shifts: Sequence[int]) -> Tensor:
    """Turn `values` [N, K, ...] into [K, N, ...], each moved later by its own shift."""
    pairs = zip(values.unbind(1), shifts, strict=True)
    return torch.stack([each.roll(shift, 0) for each, shift in pairs])
