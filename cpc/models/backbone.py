"""An encoder and its context network: all that probes and exporters see of a trained model."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cpc.errors import InputError
from cpc.models.interfaces import AudioEncoder, Context, Encoder
from cpc.models.patches import ImageEncoder


class Features(NamedTuple):
    z: Tensor  # [B, *S, Dz]
    c: Tensor  # [B, *S, Dc]


class Backbone(nn.Module):
    def __init__(self, encoder: Encoder, context: Context) -> None:
        super().__init__()
        if isinstance(encoder, ImageEncoder) and context.reads_sequences:
            raise InputError(
                f"{type(context).__name__} reads sequences, not grids of patches; use "
                "cpc.models.PixelCNNContext or cpc.models.RowGRUContext."
            )
        self.encoder, self.context = encoder, context

    def forward(self, inputs: Tensor) -> Features:
        inputs = torch.as_tensor(inputs)
        weight = next(self.parameters(), None)
        if inputs.is_floating_point() and weight is not None:
            inputs = inputs.to(weight.dtype)  # soundfile and numpy give float64.
        if not torch.compiler.is_compiling():  # A traced graph cannot branch on values.
            self.encoder.check(inputs)
        z = self.encoder(inputs)
        c, _ = self.context(z)
        return Features(z, c)


def encode_in_chunks(
    encoder: AudioEncoder, context: Context | None, audio: Tensor, *, frames: int
) -> Iterator[Tensor]:
    """Yield c, or z if there is no `context`, for `audio` [B, samples], `frames` at a time."""
    padded, state = encoder.pad(audio), None
    for first in range(0, audio.shape[1] // encoder.hop, frames):
        start = first * encoder.hop
        features = encoder.encode(padded[:, start : start + encoder.samples_seen(frames)])
        if context is not None:
            features, state = context(features, None, state)
        yield features
