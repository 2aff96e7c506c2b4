"""Compares two ways of computing one training step, by their losses and gradients."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from cpc.tasks.pretrain.step import TrainingStep

Step = Callable[..., tuple[Tensor, ...]]  # Its first output is the loss.
# In 16 bits, rounding flips some ReLUs, which moves a gradient by up to a tenth of its length.
TOLERANCE_16_BIT = 0.25
TOLERANCE_32_BIT = 0.02


class Measurement(NamedTuple):
    """A step's loss, and a flat gradient on the CPU for each part of the network."""

    loss: float
    gradients: dict[str, Tensor]


def measure(step: Step, module: TrainingStep, *inputs: Tensor) -> Measurement:
    """Take the loss of `step` and its gradient in the weights of `module`, changing neither."""
    parts = {
        "encoder": module.backbone.encoder,
        "context": module.backbone.context,
        "objective": module.objective,
    }
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    loss = step(*inputs)[0]
    with torch.autocast(loss.device.type, enabled=False):
        found = torch.autograd.grad(loss, weights, materialize_grads=True)
    torch.clear_autocast_cache()  # Its casts belong to the graph that has just been used up.
    by_weight = dict(zip(weights, found, strict=True))
    gradients = {}
    for name, part in parts.items():
        flat = [by_weight[weight].flatten() for weight in part.parameters() if weight.requires_grad]
        if flat:
            gradients[name] = torch.cat(flat).cpu()
    return Measurement(loss.item(), gradients)


def largest_error(got: Measurement, want: Measurement) -> tuple[float, str]:
    """Return the largest relative error in the loss or in a part's gradient, and what has it."""
    errors = {"the loss": abs(got.loss - want.loss) / max(0.1, abs(want.loss))}
    for name, gradient in want.gradients.items():
        error = (got.gradients[name] - gradient).norm() / gradient.norm().clamp(min=1e-12)
        errors[f"the {name}'s gradient"] = error.item()
    return max((math.inf if math.isnan(error) else error, name) for name, error in errors.items())


def tolerance(device_type: str) -> float:
    """Return the error to expect from rounding, under the precision that is now in force."""
    return TOLERANCE_16_BIT if torch.is_autocast_enabled(device_type) else TOLERANCE_32_BIT
