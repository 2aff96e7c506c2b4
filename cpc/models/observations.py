"""The encoder of an agent's observations."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from cpc import ranks
from cpc.errors import InputError, require_positive
from cpc.models.convolution import Convolution2d
from cpc.models.interfaces import Encoder


class Moments(nn.Module):
    """The mean and variance of all that `update` has been shown, on any rank."""

    sums: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(3, width, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def update(self, values: Tensor) -> None:
        """`values` is [..., width]. Every rank must make each call."""
        rows = values.detach().flatten(0, -2).double()
        self.sums += ranks.total(torch.stack([torch.ones_like(rows), rows, rows * rows]).sum(dim=1))
        mean, square = self.sums[1:] / self.sums[0]
        self.mean, self.scale = mean.float(), ((square - mean**2).clamp(min=1e-8) ** -0.5).float()


class ObservationEncoder(Encoder):
    """Maps rows [B, T, features] of pixels, real numbers and flags, in that order, to z.

    The real numbers are standardised by the moments of earlier rollouts, never of their own.

    Args:
        image: The height, width and channels of the pixels, if there are any.
        reals: How many real numbers follow.
        flags: How many values follow that are within -1 to 1 already.
        dim: The width of z.
        hidden: The width of the layer before it.
        channels: Of the convolutions on an image: the first of stride 4, the others of stride 2.
    """

    def __init__(
        self,
        image: Sequence[int],
        reals: int,
        flags: int,
        *,
        dim: int = 64,
        hidden: int = 128,
        channels: Sequence[int] = (16, 32),
    ) -> None:
        super().__init__(dim=dim)
        require_positive(hidden=hidden, channels=min(channels, default=0))
        self.image, self.widths = list(image), [math.prod(image) if image else 0, reals, flags]
        self.moments, self.convolutions, seen = Moments(reals), nn.Sequential(), 0
        if image:
            for number, (inputs, outputs) in enumerate(pairwise([image[2], *channels])):
                stride = 2 if number else 4
                shape = {"kernel": 2 * stride, "stride": stride}
                convolution = Convolution2d(inputs, outputs, **shape, padded=min(image[:2]) < 64)
                self.convolutions.extend([convolution, nn.ReLU()])
            seen = self.convolutions(torch.zeros(1, image[2], *image[:2])).numel()
        self.network = nn.Sequential(
            nn.Linear(seen + reals + flags, hidden),
            nn.ReLU(),
            nn.Linear(hidden, dim),
            nn.LayerNorm(dim),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        pixels, reals, flags = inputs.split(self.widths, dim=-1)
        parts = [flags]
        if self.widths[1]:
            parts.append(((reals - self.moments.mean) * self.moments.scale).clamp(-10, 10))
        if self.image:
            images = (pixels.reshape(-1, *self.image) / 127.5 - 1).movedim(3, 1)
            parts.append(self.convolutions(images).movedim(1, 3).reshape(*flags.shape[:-1], -1))
        z: Tensor = self.network(torch.cat(parts, dim=-1) if parts[1:] else flags)
        return z

    def check(self, inputs: Tensor) -> None:
        if inputs.ndim != 3 or inputs.shape[2] != sum(self.widths):
            raise InputError(
                f"the input is {list(inputs.shape)}; pass [batch, time, {sum(self.widths)}], from "
                "an environment with the options of training."
            )

    def observe(self, inputs: Tensor) -> None:
        """Take `inputs` into the moments."""
        if self.widths[1]:
            self.moments.update(inputs.split(self.widths, dim=-1)[1])
