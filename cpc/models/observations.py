"""The encoder of an agent's observations, and the running statistics that standardise them."""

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
    """The running mean and scale of all the values that `update` has seen, on any rank."""

    sums: Tensor  # [3, width] the count, the sum and the sum of squares
    mean: Tensor  # [width]
    scale: Tensor  # [width] one over the standard deviation

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(3, width, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def update(self, values: Tensor) -> None:
        """Add `values` [..., width] to the statistics. Every rank must make each call."""
        rows = values.detach().flatten(0, -2).double()
        powers = torch.stack([torch.ones_like(rows), rows, rows * rows])
        self.sums += ranks.total(powers.sum(dim=1))
        mean, mean_square = self.sums[1:] / self.sums[0]
        variance = (mean_square - mean**2).clamp(min=1e-8)
        self.mean = mean.float()
        self.scale = (variance**-0.5).float()


class ObservationEncoder(Encoder):
    """A network that encodes each of an agent's observations, which may include an image.

    It maps observations [B, T, features] to latents [B, T, Dz]. The features are the image's pixels
    (0 to 255, channels last), then the real numbers, then the flags. The real numbers are
    standardised by the moments of earlier rollouts. Their own rollout's would leak its future.

    Args:
        image: The height, width and channels of the image. It is empty if there is none.
        reals: The number of real numbers that follow the pixels.
        flags: The number of values that follow those, and are within -1 to 1 already.
        dim: The width of z.
        hidden: The width of the hidden layer.
        channels: The output channels of each convolution on the image. The first has stride 4,
            and the others have stride 2.

    Example:
        ```python
        import torch
        from cpc.models import ObservationEncoder

        encoder = ObservationEncoder(image=[], reals=4, flags=2, dim=64)
        z = encoder(torch.rand(8, 20, 6))
        assert z.shape == (8, 20, 64)
        ```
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
        self.image = list(image)
        self.reals = reals
        self.widths = [math.prod(image) if image else 0, reals, flags]
        self.moments = Moments(reals)
        self.convolutions = nn.Sequential()
        image_features = 0
        if image:
            height, width, colours = image
            self.convolutions.extend(_image_layers(colours, channels, min(height, width)))
            image_features = self.convolutions(torch.zeros(1, colours, height, width)).numel()
        self.network = nn.Sequential(
            nn.Linear(image_features + reals + flags, hidden),
            nn.ReLU(),
            nn.Linear(hidden, dim),
            nn.LayerNorm(dim),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        """Map observations `inputs` [B, T, features] to latents [B, T, Dz]."""
        pixels, reals, flags = inputs.split(self.widths, dim=-1)
        parts = [flags]
        if self.reals:
            standardised = (reals - self.moments.mean) * self.moments.scale
            parts.append(standardised.clamp(-10, 10))
        if self.image:
            images = (pixels.reshape(-1, *self.image) / 127.5 - 1).movedim(3, 1)
            feature_maps = self.convolutions(images).movedim(1, 3)
            parts.append(feature_maps.reshape(*flags.shape[:-1], -1))
        z: Tensor = self.network(torch.cat(parts, dim=-1) if len(parts) > 1 else flags)
        return z

    def check(self, inputs: Tensor) -> None:
        """Refuse `inputs` that are not shaped [B, T, features]."""
        if inputs.ndim != 3 or inputs.shape[2] != sum(self.widths):
            raise InputError(
                f"the input is {list(inputs.shape)}; pass [batch, time, {sum(self.widths)}], from "
                "an environment with the options of training."
            )

    def observe(self, inputs: Tensor) -> None:
        """Add the real numbers of `inputs` [B, T, features] to the moments that standardise."""
        if self.reals:
            _, reals, _ = inputs.split(self.widths, dim=-1)
            self.moments.update(reals)


def _image_layers(colours: int, channels: Sequence[int], shorter_side: int) -> list[nn.Module]:
    """Build the strided convolutions, each with its ReLU. Only small images are padded."""
    layers: list[nn.Module] = []
    for index, (inputs, outputs) in enumerate(pairwise([colours, *channels])):
        stride = 4 if index == 0 else 2
        convolution = Convolution2d(
            inputs, outputs, kernel=2 * stride, stride=stride, padded=shorter_side < 64
        )
        layers += [convolution, nn.ReLU()]
    return layers
