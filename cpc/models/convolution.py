"""Channels-last convolutions, each in the form that suits the hardware."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.errors import InputError, require_positive
from cpc.hardware import has_amx


class Convolution(nn.Module):
    """Unpadded, over [B, T, inputs]: one set of weights behind two equal ways to compute."""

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
        # On a CPU, oneDNN's convolution wins only going forward, or with AMX behind it.
        is_training_on_cpu = x.is_cpu and torch.is_grad_enabled()
        if is_training_on_cpu and not (torch.is_autocast_enabled("cpu") and has_amx()):
            return self.as_products(x)
        return self.as_image(x)

    def as_image(self, x: Tensor) -> Tensor:
        """Treat time as the width of a channels-last image, which needs no transposed copy."""
        image, weight = x.mT[:, :, None], self.weight.mT[:, :, None]
        return F.conv2d(image, weight, self.bias, stride=(1, self.stride))[:, :, 0].mT

    def as_products(self, x: Tensor) -> Tensor:
        """Fold the stride into the channels, which leaves a short filter with matrices as taps."""
        folded = x.reshape(len(x), -1, self.stride * x.shape[2])
        taps = self.weight.view(len(self.weight), -1, folded.shape[2]).unbind(1)
        rows: Tensor
        if len(taps) == 2:
            rows = _two_taps(folded.flatten(0, 1), *taps).unflatten(0, folded.shape[:2])[:, :-1]
        else:
            windows = folded.unfold(1, len(taps), 1).mT.flatten(2)
            rows = F.linear(windows, self.weight.flatten(1))
        return rows + self.bias.to(rows.dtype)


def _two_taps(x: Tensor, now: Tensor, later: Tensor) -> Tensor:
    """Row n is now @ x[n] + later @ x[n + 1], by Karatsuba's three products for every four.

    The last row is meaningless.
    """
    pairs = F.pad(x, (0, 0, 0, 1)) if len(x) % 2 else x
    even, odd = pairs.unflatten(0, (-1, 2)).unbind(1)
    even_later, odd_now = F.linear(even, later), F.linear(odd, now)
    all_four = F.linear(even + odd, now + later)
    outputs = all_four - even_later - odd_now, odd_now + even_later.roll(-1, 0)
    return torch.stack(outputs, dim=1).flatten(0, 1)[: len(x)]


class Convolution2d(nn.Module):
    """Over channels-last [N, inputs, H, W]. The weights start at `gain` times He's."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        kernel: int,
        stride: int = 1,
        padded: bool = False,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        require_positive(channels=outputs, kernel=kernel, stride=stride)
        self.kernel, self.stride, self.padding = kernel, stride, kernel // 2 if padded else 0
        deviation = gain * math.sqrt(2 / (kernel**2 * inputs))
        self.weight = nn.Parameter(deviation * torch.randn(outputs, kernel, kernel, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] == (self.kernel, self.kernel) and not self.padding:
            # With a single output position, oneDNN's convolution is up to eight times slower.
            flat = F.linear(x.movedim(1, 3).flatten(1), self.weight.flatten(1), self.bias)
            return flat[:, :, None, None]
        return F.conv2d(x, self.weight.movedim(3, 1), self.bias, self.stride, self.padding)
