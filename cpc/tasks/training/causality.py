"""Measures whether a network shows a context its own targets, which would fake every figure.

Two copies of one input go through the network, and then again with the second one's end changed.
The first copy's outputs must stay the same, and so must those of the second before the change.
"""

import random
from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from pytorch_lightning.utilities import rank_zero_info
from pytorch_lightning.utilities.seed import isolate_rng
from torch import Tensor, nn

from cpc import ranks
from cpc.errors import InputError
from cpc.models import Backbone, Context, Encoder
from cpc.positions import DIRECTIONS, Direction
from cpc.tasks.training.trial_weights import randomise

TOLERANCE = 1e-4  # Of the outputs' size. Rounding in float32 stays far below it.
TINY = 0.01  # A weight below this may be a gate that starts closed.


def require_causal(backbone: Backbone, inputs: Tensor, *, is_resumed: bool) -> None:
    """Refuse a network that leaks on `inputs` [B, ...]. A run that is under way is only warned."""

    def require() -> None:
        try:
            leak = find_leak(backbone, inputs)
        except InputError:
            raise
        except Exception as error:  # A user's module may not copy, or may run only on a GPU.
            rank_zero_info(f"Warning: causality could not be measured on the CPU ({error}).")
            return
        if leak and is_resumed:
            rank_zero_info(f"Warning: {leak}, so this run's contexts see their targets.")
        elif leak:
            raise InputError(
                f"{leak}, so a context would see its targets; normalise each position on its own, "
                "as LayerNorm over channels does, and mask or pad away what comes later."
            )

    ranks.from_first(require)


@torch.no_grad()
def find_leak(backbone: Backbone, inputs: Tensor) -> str | None:
    """Say which part of `backbone` sees what it must not, if any does."""
    # On the CPU, since a GPU's fast convolutions spread rounding errors between positions.
    copy = deepcopy(backbone).cpu().train()
    pair = inputs[:1].cpu().repeat_interleave(2, dim=0)
    with isolate_rng(include_cuda=False), torch.autocast("cpu", enabled=False):
        leak = _backbone_leak(copy, pair)
        if leak:
            return leak
        # A branch that starts closed would leak only once training had opened it.
        randomise(weight for weight in copy.parameters() if _may_close_a_branch(weight))
        return _backbone_leak(copy, pair)


def _may_close_a_branch(weight: nn.Parameter) -> bool:
    """Say whether `weight` trains, and starts tiny or, as a gate does, at one value throughout."""
    if not weight.requires_grad or not weight.numel():
        return False
    return bool(weight.abs().max() < TINY or weight.min() == weight.max())


def _backbone_leak(backbone: Backbone, pair: Tensor) -> str | None:
    z, leak = _encoder_leak(backbone.encoder, pair)
    for direction in DIRECTIONS[: backbone.context.directions]:
        leak = leak or _context_leak(backbone.context, z, direction)
    return leak


def _encoder_leak(encoder: Encoder, pair: Tensor) -> tuple[Tensor, str | None]:
    """Return the latents of `pair`, and what the encoder sees that it must not."""
    noise = torch.zeros(2, encoder.noise_dim(pair))
    encode = _seeded(lambda inputs: encoder.training_views(inputs, noise)[1])
    z = encode(pair)
    if z.ndim < 3 or z.shape[-1] != encoder.dim:
        raise InputError(
            f"{type(encoder).__name__} gave {list(z.shape)} for 2 inputs; return "
            f"[batch, time, {encoder.dim}], with its dim last."
        )
    leak = None
    for axis in [encoder.time_axis] if encoder.time_axis else range(1, pair.ndim):
        unchanged = max(1, z.shape[1] // 2)
        start = encoder.inputs_seen(unchanged)
        if start is None:  # Then at least the first position must not see the last quarter.
            unchanged = 1 if z.shape[1] > encoder.overlap + 1 else 0
            start = pair.shape[axis] - max(1, pair.shape[axis] // 4)
        leak = _leak(encoder, encode, z, pair, _with_other_end(pair, axis, start), unchanged)
        if leak is None:
            break
    return z, leak


def _context_leak(context: Context, z: Tensor, direction: Direction) -> str | None:
    def summarise(turned: Tensor) -> Tensor:
        c, _ = context(direction.turn_back(turned))
        part: Tensor = c.chunk(context.directions, dim=-1)[DIRECTIONS.index(direction)]
        return direction.turn(part)

    if direction.axis >= z.ndim - 1:  # The objective refuses this with a better message.
        return None
    turned = direction.turn(z)
    run = _seeded(summarise)
    start = max(1, turned.shape[1] // 2)
    return _leak(context, run, run(turned), turned, _with_other_end(turned, 1, start), start)


def _leak(
    part: Encoder | Context,
    run: Callable[[Tensor], Tensor],
    before: Tensor,
    pair: Tensor,
    changed: Tensor,
    unchanged: int,
) -> str | None:
    """Compare `run(changed)` with `before`, in row 0 and in the first `unchanged` positions."""
    limit = TOLERANCE * before.square().mean().sqrt()
    has_moved = (run(changed) - before).abs() > limit
    if has_moved[0].any():
        seen = "the other inputs of its batch"
    elif has_moved[1, :unchanged].any():
        seen = "later positions of its input"
    else:
        return None
    if ((run(pair) - before).abs() > limit).any():
        raise RuntimeError(f"{type(part).__name__} gives other outputs for the same input")
    return f"{type(part).__name__} sees {seen}"


def _with_other_end(pair: Tensor, axis: int, start: int) -> Tensor:
    """Copy `pair`, with random values in its second row from `start` on, along `axis`."""
    changed = pair.clone()
    generator = torch.Generator().manual_seed(1)
    end = changed[1:].transpose(1, axis)[:, start:]
    if pair.is_floating_point():
        size = 3 * pair.square().mean().sqrt().item() or 1.0
        end.normal_(size, size, generator=generator)
    else:
        end.random_(0, int(pair.max()) + 1, generator=generator)
    return changed


def _seeded(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Have `function` draw the same dropout, or other randomness, at every call."""

    def run(inputs: Tensor) -> Tensor:
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)
        return function(inputs.clone())

    return run
