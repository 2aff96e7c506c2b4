"""Brings the batches of a user's own DataLoader into the form that the step takes."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from cpc import ranks
from cpc.contrast import Objective
from cpc.errors import InputError
from cpc.models import PADDING, Encoder

NO_PADDING = 2**62  # A length that no input reaches.


def inputs_of(batch: Any) -> Tensor:
    """Return the inputs of a tensor, a tuple that starts with one, or a mapping with `inputs`."""
    inputs = batch
    if isinstance(batch, Mapping):
        inputs = batch.get("inputs")
    elif isinstance(batch, tuple | list) and batch:
        inputs = batch[0]
    if not isinstance(inputs, Tensor):
        keys = f" with the keys {list(batch)}" if isinstance(batch, Mapping) else ""
        raise InputError(
            f"the batch is a {type(batch).__name__}{keys}; yield a tensor, a tuple that starts "
            "with one, or a mapping with a tensor under `inputs`."
        )
    return inputs


def lengths_of(batch: Any, inputs: Tensor, encoder: Encoder) -> Tensor:
    """Return how many time steps of each of `inputs` are not padding, [B]."""
    given = batch.get("lengths") if isinstance(batch, Mapping) else None
    if given is None:
        return torch.full([len(inputs)], NO_PADDING, device=inputs.device)
    lengths = torch.as_tensor(given, device=inputs.device)
    if lengths.shape != (len(inputs),) or lengths.is_floating_point():
        raise InputError(
            f"`lengths` is {lengths.dtype} {list(lengths.shape)}; give one whole number for each "
            f"of the {len(inputs)} inputs: its time steps, such as samples, before the padding."
        )
    if encoder.hop is None and type(encoder).segment is Encoder.segment:
        raise InputError(
            f"{type(encoder).__name__} cannot use `lengths`; set its `hop` to the number of time "
            "steps that make one latent."
        )
    return lengths


def warning_about_ignored_lengths(batch: Any) -> str | None:
    """Say if `batch` seems to have lengths in a form that is not read."""
    suspect = None
    if isinstance(batch, Mapping) and "lengths" not in batch:
        keys = [key for key in batch if re.search("len|mask", str(key))]
        suspect = f"`{keys[0]}`" if keys else None
    elif isinstance(batch, tuple | list):
        inputs = inputs_of(batch)
        for other in batch[1:]:
            is_one_each = isinstance(other, Tensor) and other.shape == (len(inputs),)
            if is_one_each and other.max() == max(inputs.shape[1:]):
                suspect = "a tensor that looks like lengths"
    if suspect is None:
        return None
    return (
        f"the batch has {suspect}, which is ignored, so any padding is trained on; yield "
        '{"inputs": ..., "lengths": ...}.'
    )


def check_unit_of_lengths(
    lengths: Tensor, encoder: Encoder, positions: torch.Size, steps_ahead: range
) -> str | None:
    """Refuse `lengths` that leave nothing to predict, and warn if they leave mostly padding."""
    z = torch.zeros(len(lengths), *positions, 1, device=lengths.device)
    longest = int((encoder.segment(z, lengths) != PADDING).sum(dim=1).max())
    if 2 * longest >= positions[0]:
        return None
    problem = (
        f"by its `lengths`, the first batch fills only {longest} of its {positions[0]} positions; "
        "count time steps of the input, such as samples, and not frames."
    )
    if longest <= steps_ahead[0]:
        raise InputError(problem)
    return problem


def usable_size(objective: Objective, batch_size: int) -> int:
    """Return how many inputs of a batch fill whole pools. An epoch's last batch may fall short."""
    for size in range(batch_size, 0, -1):
        try:
            objective.pool(size)
        except InputError:
            continue
        return size
    return 0


def require_same_shape_on_all_ranks(inputs: Tensor) -> None:
    """Refuse to gather negatives from batches that differ in shape."""
    shapes = ranks.from_all(list(inputs.shape))
    if any(shape != shapes[0] for shape in shapes):
        raise InputError(
            f"the ranks' batches are {shapes}; pad them to one shape, or drop gather_negatives."
        )
