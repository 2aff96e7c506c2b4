"""The CPC paper's audio encoder: strided convolutions on the raw waveform."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.errors import InputError, require_positive
from cpc.models.audio import AudioEncoder
from cpc.models.convolution import Convolution

BLOCK_REACH = 2  # A residual block sees this many frames to each side: one for each convolution.


class WaveformEncoder(AudioEncoder):
    """The CPC paper's audio encoder: strided convolutions on the raw waveform.

    It maps 16 kHz audio [B, samples] to latents [B, samples // hop, Dz]. The hop is the product of
    the strides, by default 160 samples or 10 ms, and Dz is the last of `channels`. Each convolution
    is followed by a layer norm over one frame's channels, and a ReLU.

    Args:
        channels: The number of output channels of each layer.
        kernels: The kernel size of each layer, which must be a multiple of its stride.
        strides: The stride of each layer.
        residual_blocks: The number of residual blocks after each layer but the first. A block is
            two convolutions of kernel size 3.
        final_relu: Whether the last layer has its ReLU.
        gain: Multiplies the waveform. Speech is so quiet that the first biases would drown it.

    Example:
        ```python
        import torch
        from cpc.models import WaveformEncoder

        encoder = WaveformEncoder(channels=[64, 64, 64, 64, 128])
        z = encoder(0.1 * torch.randn(2, 16_000))  # Each row is one second of audio.
        assert z.shape == (2, 100, 128)
        ```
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
        # Both count samples of the waveform, for the layers so far.
        hop = strides[0]
        receptive_field = kernels[0]
        for index in range(1, len(channels)):
            inputs, outputs = channels[index - 1 : index + 1]
            has_relu = final_relu or index < len(channels) - 1
            layers.append(_Layer(inputs, outputs, kernels[index], strides[index], relu=has_relu))
            receptive_field += (kernels[index] - 1) * hop
            hop *= strides[index]
            layers.extend(_ResidualBlock(outputs) for _ in range(residual_blocks))
            receptive_field += residual_blocks * 2 * BLOCK_REACH * hop
        super().__init__(dim=channels[-1], hop=hop, receptive_field=receptive_field)
        self.gain = gain
        self.layers = nn.Sequential(*layers)

    def encode(self, padded: Tensor) -> Tensor:
        """Map `padded` audio [B, (T - 1) * hop + receptive_field] to latents [B, T, Dz]."""
        z: Tensor = self.layers(padded * self.gain)
        return z


class _Layer(nn.Module):
    """An unpadded convolution over [B, T, inputs], a layer norm, and an optional ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, *, relu: bool) -> None:
        super().__init__()
        self.convolution = Convolution(inputs, outputs, kernel=kernel, stride=stride)
        self.norm = nn.LayerNorm(outputs)
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        normalised: Tensor = self.norm(self.convolution(x))
        return normalised.relu_() if self.relu else normalised


class _FirstLayer(_Layer):
    """The same function as any other layer, computed on audio [B, samples] as one matrix product.

    Its output is 70% of the encoder's activations, but depends on only a few samples a frame.
    So the norm's variance comes from those samples, and its scale and shift fold into the weights.
    """

    def __init__(self, outputs: int, kernel: int, stride: int) -> None:
        super().__init__(1, outputs, kernel, stride, relu=True)
        # With no bias the norm would erase loudness, and amplify the noise in silence.
        nn.init.uniform_(self.convolution.bias, -1 / math.sqrt(kernel), 1 / math.sqrt(kernel))

    def forward(self, x: Tensor) -> Tensor:
        convolution = self.convolution
        norm = self.norm
        with torch.autocast(x.device.type, enabled=False):
            # A 1 after each window of samples turns the bias into one more column of weights.
            windows = F.pad(x.unfold(1, convolution.kernel, convolution.stride), (0, 1), value=1)
            weight = torch.cat([convolution.weight[..., 0], convolution.bias[:, None]], dim=1)
            # Centring the weights over the channels centres the output.
            weight = weight - weight.mean(dim=0)
            # The output's variance over the channels is then a quadratic form of the window.
            covariance = weight.T @ weight / len(weight)
            variance = (windows @ covariance * windows).sum(dim=-1, keepdim=True).clamp(min=0)
            windows = windows * (variance + norm.eps).rsqrt()
            # The norm's scale multiplies the weights, and its shift is another column.
            weight = torch.cat([weight * norm.weight[:, None], norm.bias[:, None]], dim=1)
        filler = -weight.shape[1] % 8  # Matrix units want a multiple of 8 columns.
        windows = F.pad(windows, (0, 1 + filler), value=1)
        weight = F.pad(weight, (0, filler))
        return F.linear(windows.flatten(0, 1), weight).relu_().view(*windows.shape[:2], -1)


class _ResidualBlock(nn.Module):
    """Two unpadded layers with a skip connection, which map [B, T, C] to [B, T - 4, C]."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = _Layer(channels, channels, kernel=3, stride=1, relu=True)
        self.second = _Layer(channels, channels, kernel=3, stride=1, relu=False)
        nn.init.zeros_(self.second.norm.weight)  # The block starts as the identity.

    def forward(self, x: Tensor) -> Tensor:
        residual: Tensor = self.second(self.first(x))
        return x[:, BLOCK_REACH:-BLOCK_REACH] + residual
