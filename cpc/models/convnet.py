"""A small encoder of patches, for small images on a laptop."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from cpc.errors import InputError
from cpc.models.convolution import Convolution2d
from cpc.models.patches import ImageEncoder

# Small initial weights do not shrink a normalised output. They make Adam's steps count for more.
INITIAL_GAIN = 0.4


class ConvNetEncoder(ImageEncoder):
    """A small convolutional network that encodes each patch of an image.

    It maps images [B, 3, H, W] to latents [B, rows, columns, Dz], where Dz is the last of
    `channels`. Each layer is an unpadded convolution, a layer norm over one position's channels,
    and a ReLU. Every layer but the last is max-pooled by two, and the last is mean-pooled.
    Other keyword arguments are those of `ImageEncoder`, such as `patch` and `stride`.

    Args:
        channels: The number of output channels of each layer.
        kernels: The kernel size of each layer.

    Example:
        ```python
        import torch
        from cpc.models import ConvNetEncoder

        encoder = ConvNetEncoder(channels=[16, 64], kernels=[3, 3], patch=8, stride=4)
        z = encoder(torch.rand(2, 3, 32, 32))
        assert z.shape == (2, 7, 7, 64)
        ```
    """

    def __init__(
        self,
        *,
        channels: Sequence[int] = (32, 128, 1024),
        kernels: Sequence[int] = (3, 2, 3),
        **options: Any,
    ) -> None:
        if not 1 <= len(channels) == len(kernels):
            raise InputError("give channels and kernels for the same 1 or more layers.")
        super().__init__(dim=channels[-1], **options)
        smallest = _smallest_patch(kernels)
        if self.patch < smallest:
            raise InputError(f"kernels={list(kernels)} need patch={smallest} or more; change one.")
        input_channels = [self.colours, *channels[:-1]]
        self.convolutions = nn.ModuleList(
            Convolution2d(inputs, outputs, kernel=kernel, gain=INITIAL_GAIN)
            for inputs, outputs, kernel in zip(input_channels, channels, kernels, strict=True)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in channels)

    def encode(self, patches: Tensor) -> Tensor:
        """Map `patches` [N, colours, patch, patch] to latents [N, Dz]."""
        x = patches
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = convolution(x)
            if norm is not self.norms[-1]:
                x = F.max_pool2d(x, 2)  # Pooling first leaves the norm a quarter of the work.
            x = norm(x.movedim(1, 3)).relu_().movedim(3, 1)
        return x.mean(dim=(2, 3))


def _smallest_patch(kernels: Sequence[int]) -> int:
    """Return the side, in pixels, of the patch that leaves the last layer one output position."""
    side = kernels[-1]
    for kernel in reversed(kernels[:-1]):
        side = 2 * side + kernel - 1  # This undoes a layer's pooling, and then its convolution.
    return side
