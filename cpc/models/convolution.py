"""Channels-last convolutions, each computed in the form that is fastest on the hardware."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.errors import InputError, require_positive
from cpc.hardware import has_amx


class Convolution(nn.Module):
    """An unpadded convolution over time, with one set of weights and two equivalent forms.

    Args:
        inputs: The number of input channels.
        outputs: The number of output channels.
        kernel: The kernel size, which must be a multiple of the stride.
        stride: The number of input frames for each output frame.
    """

    def __init__(self, inputs: int, outputs: int, *, kernel: int, stride: int) -> None:
        super().__init__()
        require_positive(channels=outputs, kernel=kernel, stride=stride)
        if kernel % stride:
            raise InputError(f"kernel={kernel} is not a multiple of stride={stride}; make it one.")
        self.kernel = kernel
        self.stride = stride
        limit = 1 / math.sqrt(kernel * inputs)
        self.weight = nn.Parameter(torch.empty(outputs, kernel, inputs).uniform_(-limit, limit))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` [B, T, inputs] to [B, (T - kernel) / stride + 1, outputs].

        T must be a multiple of the stride.
        """
        # On a CPU, oneDNN's convolution is faster only with no backward pass, or with AMX.
        is_training_on_cpu = x.is_cpu and torch.is_grad_enabled()
        if is_training_on_cpu and not (torch.is_autocast_enabled("cpu") and has_amx()):
            return self.as_products(x)
        return self.as_image(x)

    def as_image(self, x: Tensor) -> Tensor:
        """Convolve with time as the width of a channels-last image, which needs no copy of `x`."""
        image = x.mT[:, :, None]  # [B, inputs, 1, T]
        weight = self.weight.mT[:, :, None]  # [outputs, inputs, 1, kernel]
        return F.conv2d(image, weight, self.bias, stride=(1, self.stride))[:, :, 0].mT

    def as_products(self, x: Tensor) -> Tensor:
        """Convolve by matrix products.

        Folding the stride into the channels leaves a filter of stride 1 with kernel / stride taps,
        each of which is a matrix.
        """
        folded = x.reshape(len(x), -1, self.stride * x.shape[2])  # [B, T / stride, stride * inputs]
        taps = self.weight.view(len(self.weight), -1, folded.shape[2]).unbind(1)
        frames: Tensor
        if len(taps) == 2:
            # The sequences are filtered end to end, so the last frame of each is dropped.
            frames = _filter_with_two_taps(folded.flatten(0, 1), *taps)
            frames = frames.unflatten(0, folded.shape[:2])[:, :-1]
        else:
            windows = folded.unfold(1, len(taps), 1).mT.flatten(2)
            frames = F.linear(windows, self.weight.flatten(1))
        return frames + self.bias.to(frames.dtype)


def _filter_with_two_taps(x: Tensor, first_tap: Tensor, second_tap: Tensor) -> Tensor:
    """Return [N, outputs], whose row n is first_tap @ x[n] + second_tap @ x[n + 1].

    Karatsuba's method takes three matrix products for each pair of rows, in place of four.
    The last row is meaningless.
    """
    padded = F.pad(x, (0, 0, 0, 1)) if len(x) % 2 else x
    even, odd = padded.unflatten(0, (-1, 2)).unbind(1)
    even_by_second = F.linear(even, second_tap)
    odd_by_first = F.linear(odd, first_tap)
    sum_of_all_four = F.linear(even + odd, first_tap + second_tap)
    even_rows = sum_of_all_four - even_by_second - odd_by_first
    odd_rows = odd_by_first + even_by_second.roll(-1, 0)
    return torch.stack((even_rows, odd_rows), dim=1).flatten(0, 1)[: len(x)]


class Convolution2d(nn.Module):
    """A square convolution over images whose memory is channels-last.

    Args:
        inputs: The number of input channels.
        outputs: The number of output channels.
        kernel: The side of the kernel.
        stride: The distance between output positions, in input pixels.
        padded: Pad each side with kernel // 2 zeros.
        gain: The initial weights are this multiple of He's initialisation.
    """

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
        self.kernel = kernel
        self.stride = stride
        self.padding = kernel // 2 if padded else 0
        deviation = gain * math.sqrt(2 / (kernel**2 * inputs))
        self.weight = nn.Parameter(deviation * torch.randn(outputs, kernel, kernel, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` [N, inputs, H, W] to [N, outputs, H', W'], as `torch.nn.Conv2d` does."""
        if x.shape[2:] == (self.kernel, self.kernel) and not self.padding:
            # With a single output position, oneDNN's convolution is up to eight times slower.
            flat = F.linear(x.movedim(1, 3).flatten(1), self.weight.flatten(1), self.bias)
            return flat[:, :, None, None]
        return F.conv2d(x, self.weight.movedim(3, 1), self.bias, self.stride, self.padding)
