"""Aligns each context with its target, by shifting it to the target's position."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.errors import InputError
from cpc.positions import DIRECTIONS, PADDING, Direction


def has_past(segment: Tensor, steps: range, direction: Direction = DIRECTIONS[0]) -> Tensor:
    """Mark the positions that can be predicted from each of `steps` earlier, as [K, B, *S].

    A position can be if it is not padding, and the earlier position along `direction` has the same
    number in `segment` [B, *S]. The farthest of `steps` must come first.
    """
    segment = direction.turn(segment)
    length = segment.shape[1]
    farthest = steps[0]
    if farthest >= length:
        raise InputError(
            f"cannot predict {farthest} ahead in {length} positions; lower steps or skip, or get "
            "more positions from a larger crop or from smaller patches."
        )
    padded = torch.cat([torch.full_like(segment[:, :farthest], PADDING), segment], dim=1)
    earlier = torch.stack([padded[:, farthest - step :][:, :length] for step in steps], dim=-1)
    is_predictable = (earlier == segment[..., None]) & (segment != PADDING)[..., None]
    return direction.turn_back(is_predictable).movedim(-1, 0)


def shifted_views(values: Tensor, shifts: Sequence[int]) -> Tensor:
    """Shift `values` [N, D] later by each of K `shifts`, filling with zeros, to give [K, N, D].

    The shifts must decrease evenly, so that the results can be views of one padded tensor.
    """
    spacing = shifts[0] - shifts[1] if len(shifts) > 1 else 1
    padded = F.pad(values, (0, 0, shifts[0], -shifts[-1]))
    return padded.unfold(0, len(values), spacing).mT


def shift_each(values: Tensor, shifts: Sequence[int]) -> Tensor:
    """Roll column k of `values` [N, K, ...] later by `shifts[k]`, to give [K, N, ...]."""
    columns = values.unbind(1)
    rolled = [column.roll(shift, 0) for column, shift in zip(columns, shifts, strict=True)]
    return torch.stack(rolled)
