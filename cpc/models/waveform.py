"""The paper's encoder: strided convolutions on the raw waveform."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.errors import InputError, require_positive
from cpc.models.convolution import Convolution
from cpc.models.interfaces import AudioEncoder


class WaveformEncoder(AudioEncoder):
    """Convolutions, each followed by a layer norm over one frame's channels and a ReLU.

    Args:
        channels: The width of each layer.
        kernels: The kernel of each layer, a multiple of its stride.
        strides: The stride of each layer.
        residual_blocks: Blocks of two 3-tap convolutions after each layer but the first.
        final_relu: Whether the last layer has its ReLU.
        gain: Scales the waveform. Speech is so quiet that the first biases would drown it.
    """

    def __init__(
        self,
        *,
        channels: Sequence[int] = (512, 512, 512, 512, 512),
        kernels: Sequence[int] = (10, 8, 4, 4, 4),
        strides: Sequence[int] = (5, 4, 2, 2, 2),
        residual_blocks: int = 0,
        final_relu: bool = True,
        gain: float = 100.0,
    ) -> None:
        if not 2 <= len(channels) == len(kernels) == len(strides) or residual_blocks < 0:
            raise InputError(
                "give channels, kernels and strides for the same 2 or more layers, "
                "and 0 or more residual_blocks."
            )
        require_positive(gain=gain)
        layers: list[nn.Module] = [_FirstLayer(channels[0], kernels[0], strides[0])]
        hop, receptive_field = strides[0], kernels[0]
        shapes = zip(channels[:-1], channels[1:], kernels[1:], strides[1:], strict=True)
        for number, (inputs, outputs, kernel, stride) in enumerate(shapes, start=2):
            relu = final_relu or number < len(channels)
            layers.append(_Layer(inputs, outputs, kernel, stride, relu=relu))
            layers.extend(_ResidualBlock(outputs) for _ in range(residual_blocks))
            receptive_field += (kernel - 1) * hop + 4 * residual_blocks * hop * stride
            hop *= stride
        super().__init__(dim=channels[-1], hop=hop, receptive_field=receptive_field)
        self.gain = gain
        self.layers = nn.Sequential(*layers)

    def encode(self, padded: Tensor) -> Tensor:
        z: Tensor = self.layers(padded * self.gain)
        return z


class _Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, *, relu: bool) -> None:
        super().__init__()
        self.convolution = Convolution(inputs, outputs, kernel=kernel, stride=stride)
        self.norm = nn.LayerNorm(outputs)
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        normalised: Tensor = self.norm(self.convolution(x))
        return normalised.relu_() if self.relu else normalised


class _FirstLayer(_Layer):
    """The same function as any other layer, as a single matrix product.

    Its output is 70% of the encoder's activations, but depends on only a few samples a frame.
    So the norm's variance comes from those samples, and its scale and shift fold into the weights.
    """

    def __init__(self, outputs: int, kernel: int, stride: int) -> None:
        super().__init__(1, outputs, kernel, stride, relu=True)
        # With no bias the norm would erase loudness, and blow up the noise in silence.
        nn.init.uniform_(self.convolution.bias, -1 / math.sqrt(kernel), 1 / math.sqrt(kernel))

    def forward(self, x: Tensor) -> Tensor:
        convolution, norm = self.convolution, self.norm
        with torch.autocast(x.device.type, enabled=False):
            taps = F.pad(x.unfold(1, convolution.kernel, convolution.stride), (0, 1), value=1)
            weight = torch.cat([convolution.weight[..., 0], convolution.bias[:, None]], dim=1)
            weight = weight - weight.mean(dim=0)
            covariance = weight.T @ weight / len(weight)
            variance = (taps @ covariance * taps).sum(dim=-1, keepdim=True).clamp(min=0)
            taps = taps * (variance + norm.eps).rsqrt()
            weight = torch.cat([weight * norm.weight[:, None], norm.bias[:, None]], dim=1)
        filler = -weight.shape[1] % 8  # Matrix units want a multiple of 8.
        taps, weight = F.pad(taps, (0, 1 + filler), value=1), F.pad(weight, (0, filler))
        return F.linear(taps.flatten(0, 1), weight).relu_().view(*taps.shape[:2], -1)


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = _Layer(channels, channels, 3, 1, relu=True)
        self.second = _Layer(channels, channels, 3, 1, relu=False)
        nn.init.zeros_(self.second.norm.weight)  # The block starts as the identity.

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(x))
        return x[:, 2:-2] + change
