"""An unpadded 1-D convolution over [B, T, channels], in the form that suits the hardware."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.errors import InputError, require_positive


class Convolution(nn.Module):
    """One set of weights, [outputs, kernel, inputs], behind two equal ways to compute."""

    def __init__(self, inputs: int, outputs: int, *, kernel: int, stride: int) -> None:
        super().__init__()
        require_positive(channels=outputs, kernel=kernel, stride=stride)
        if kernel % stride:
            raise InputError(f"kernel={kernel} is not a multiple of stride={stride}; make it one.")
        self.kernel, self.stride = kernel, stride
        limit = 1 / math.sqrt(kernel * inputs)
        self.weight = nn.Parameter(torch.empty(outputs, kernel, inputs).uniform_(-limit, limit))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        """`x` is [B, T, inputs], with T a multiple of the stride."""
        # On a CPU, oneDNN's float32 weight gradient is several times slower than BLAS.
        if x.is_cpu and torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu"):
            return self.as_products(x)
        return self.as_image(x)

    def as_image(self, x: Tensor) -> Tensor:
        """Treat time as the width of a channels-last image, which needs no transposed copy."""
        image, weight = x.mT[:, :, None], self.weight.mT[:, :, None]
        return F.conv2d(image, weight, self.bias, stride=(1, self.stride))[:, :, 0].mT

    def as_products(self, x: Tensor) -> Tensor:
        """Fold the stride into the channels, so that each remaining tap is a matrix product."""
        folded = x.reshape(len(x), -1, self.stride * x.shape[2])
        taps = self.weight.view(len(self.weight), -1, folded.shape[2]).unbind(1)
        frames = folded.shape[1] - len(taps) + 1
        parts = (F.linear(folded, tap)[:, lag : lag + frames] for lag, tap in enumerate(taps))
        return sum(parts, self.bias)
