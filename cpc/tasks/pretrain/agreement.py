"""Compares two ways of computing one training step, by their losses and gradients."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cpc.tasks.pretrain.step import TrainingStep

Step = Callable[..., tuple[Tensor, ...]]  # Its first output is the loss.
# In 16 bits, rounding flips some ReLUs, which moves a gradient by up to a tenth of its length.
TOLERANCE_32_BIT, TOLERANCE_16_BIT = 0.02, 0.25


class Measurement(NamedTuple):
    loss: float
    gradients: dict[str, Tensor]  # Flat and on the CPU, for each part of the network.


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
    by_weight, gradients = dict(zip(weights, found, strict=True)), {}
    for name, part in parts.items():
        if own := [by_weight[w].flatten() for w in part.parameters() if w.requires_grad]:
            gradients[name] = torch.cat(own).cpu()
    return Measurement(loss.item(), gradients)


def largest_error(got: Measurement, want: Measurement) -> tuple[float, str]:
    """The largest relative error in the loss or in a part's gradient, and what has it."""
    errors = {"the loss": abs(got.loss - want.loss) / max(0.1, abs(want.loss))}
    for name, gradient in want.gradients.items():
        error = (got.gradients[name] - gradient).norm() / gradient.norm().clamp(min=1e-12)
        errors[f"the {name}'s gradient"] = error.item()
    return max((math.inf if math.isnan(error) else error, name) for name, error in errors.items())


def tolerance(device_type: str) -> float:
    """The error to expect from rounding, under the precision that is now in force."""
    return TOLERANCE_16_BIT if torch.is_autocast_enabled(device_type) else TOLERANCE_32_BIT


@torch.no_grad()
def randomise(weights: Iterable[Tensor]) -> None:
    """Fill `weights` with seeded values of a usual size."""
    generator = torch.Generator().manual_seed(0)
    for weight in weights:
        inputs = max(1, weight.shape[1:].numel())
        weight.copy_(0.3 * inputs**-0.5 * torch.randn(weight.shape, generator=generator))


def randomise_zeros(module: nn.Module) -> list[Tensor]:
    """Fill and return the weights that start at zero, since they hide all that lies behind them."""
    zeros: list[Tensor] = [weight for weight in module.parameters() if not weight.any()]
    randomise(zeros)
    return zeros


@contextmanager
def on_trial(module: nn.Module) -> Iterator[None]:
    """Randomise the zero weights of `module` meanwhile, and then restore them and its buffers."""
    buffers = [buffer.clone() for buffer in module.buffers()]
    zeros = randomise_zeros(module)
    torch.clear_autocast_cache()
    try:
        yield
    finally:
        with torch.no_grad():
            for weight in zeros:
                weight.zero_()
            for buffer, saved in zip(module.buffers(), buffers, strict=True):
                buffer.copy_(saved)
        torch.clear_autocast_cache()
