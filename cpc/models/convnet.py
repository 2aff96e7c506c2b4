"""A small encoder of patches, for small images on a laptop."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from cpc.errors import InputError
from cpc.models.convolution import Convolution2d
from cpc.models.patches import ImageEncoder


class ConvNetEncoder(ImageEncoder):
    """Unpadded convolutions, each with a layer norm over one position's channels and a ReLU.

    Every layer but the last is max-pooled by two, and the last is mean-pooled.

    Args:
        channels: The width of each layer.
        kernels: The kernel of each layer.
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
        least = kernels[-1]
        for kernel in kernels[-2::-1]:
            least = 2 * least + kernel - 1
        if self.patch < least:
            raise InputError(f"kernels={list(kernels)} need patch={least} or more; change one.")
        shapes = zip([self.colours, *channels], channels, kernels, strict=False)
        self.convolutions = nn.ModuleList(
            # Under a norm, small weights only make each of Adam's steps count for more.
            Convolution2d(inputs, outputs, kernel=kernel, gain=0.4)
            for inputs, outputs, kernel in shapes
        )
        self.norms = nn.ModuleList(nn.LayerNorm(each) for each in channels)

    def encode(self, patches: Tensor) -> Tensor:
        x = patches
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = convolution(x)
            if norm is not self.norms[-1]:
                x = F.max_pool2d(x, 2)  # Before the norm, which then has a quarter of the work.
            x = norm(x.movedim(1, 3)).relu_().movedim(3, 1)
        return x.mean(dim=(2, 3))
