"""Encoders on a log-mel spectrogram: a small learned one, and the MFCC baseline."""

import math
from itertools import pairwise

import torch
import torchaudio.functional as AF
from torch import Tensor, nn

from cpc.errors import InputError, require_positive
from cpc.models.interfaces import AudioEncoder

SAMPLE_RATE, WINDOW, HOP = 16_000, 400, 160
RIPPLES = 4  # Cosines in the random equaliser.


class _LogMel(nn.Module):
    """Unpadded 25 ms frames every 10 ms, [B, T, bands], always in full precision."""

    window: Tensor
    filters: Tensor

    def __init__(self, bands: int) -> None:
        super().__init__()
        filters = AF.melscale_fbanks(WINDOW // 2 + 1, 0.0, SAMPLE_RATE / 2, bands, SAMPLE_RATE)
        self.register_buffer("window", torch.hann_window(WINDOW), persistent=False)
        self.register_buffer("filters", filters, persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        with torch.autocast(audio.device.type, enabled=False):
            spectrum = torch.fft.rfft(audio.unfold(1, WINDOW, HOP) * self.window)
            power: Tensor = spectrum.real.square() + spectrum.imag.square()
            return (power @ self.filters + 1e-6).log()


class LogMelEncoder(AudioEncoder):
    """A network on a few neighbouring log-mel frames, at a small part of the paper's cost.

    Args:
        dim: The width of z.
        bands: Mel bands.
        frames: Neighbouring spectrogram frames that make one latent.
        hidden: The width of each hidden layer.
        layers: Layers, the output included.
        band_mask: In training, hide a run of up to this many bands from the context side.
        colouring: In training, the strength of a random smooth equaliser on the context side.
    """

    def __init__(
        self,
        *,
        dim: int = 32,
        bands: int = 64,
        frames: int = 3,
        hidden: int = 256,
        layers: int = 2,
        band_mask: int = 0,
        colouring: float = 0.0,
    ) -> None:
        require_positive(bands=bands, frames=frames, hidden=hidden, layers=layers)
        if not 0 <= band_mask < bands:
            raise InputError(f"band_mask={band_mask} must be in 0 to {bands - 1}; change it.")
        super().__init__(dim=dim, hop=HOP, receptive_field=WINDOW + (frames - 1) * HOP)
        self.frames, self.band_mask, self.colouring = frames, band_mask, colouring
        self.log_mel = _LogMel(bands)
        modules: list[nn.Module] = []
        for inputs, outputs in pairwise([bands * frames, *[hidden] * (layers - 1), dim]):
            modules += [nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.ReLU()]
        self.network = nn.Sequential(*modules[:-1])

    def encode(self, padded: Tensor) -> Tensor:
        return self._latents(self._spectrogram(padded))

    def noise_dim(self, inputs: Tensor) -> int:
        return RIPPLES + 2 if self.band_mask or self.colouring else 0

    def training_views(self, inputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        if not self.noise_dim(inputs):
            return super().training_views(inputs, noise)
        clean = self._spectrogram(self.pad(inputs))
        targets, sources = self._latents(torch.cat([clean, self._augment(clean, noise)])).chunk(2)
        return targets, sources

    def _spectrogram(self, padded: Tensor) -> Tensor:
        log_mel: Tensor = self.log_mel(padded)
        return (log_mel + 6) / 4  # Fixed constants: statistics of the clip would carry its future.

    def _latents(self, spectrogram: Tensor) -> Tensor:
        z: Tensor = self.network(spectrogram.unfold(1, self.frames, 1).flatten(2))
        return z

    def _augment(self, spectrogram: Tensor, noise: Tensor) -> Tensor:
        """One equaliser and one mask for each sequence."""
        bands, device = spectrogram.shape[2], spectrogram.device
        band = torch.arange(bands, device=device)
        ripples = (torch.arange(RIPPLES, device=device)[:, None] * band * math.pi / bands).cos()
        equaliser = (noise[:, None, :RIPPLES, None] * ripples).sum(dim=2)
        centre, width = torch.special.ndtr(noise.T[RIPPLES:, :, None, None])  # Uniform.
        kept = (band - centre * bands).abs() >= width * self.band_mask / 2
        return (spectrogram + self.colouring * equaliser).where(kept, 0)


class MFCCEncoder(AudioEncoder):
    """Cepstra with their first and second differences. It has nothing to learn."""

    cosines: Tensor

    def __init__(self, *, coefficients: int = 40, bands: int = 40) -> None:
        super().__init__(dim=3 * coefficients, hop=HOP, receptive_field=WINDOW + 8 * HOP)
        self.log_mel = _LogMel(bands)
        self.register_buffer("cosines", AF.create_dct(coefficients, bands, "ortho"))

    def encode(self, padded: Tensor) -> Tensor:
        cepstra = (self.log_mel(padded) @ self.cosines).mT
        deltas = AF.compute_deltas(cepstra)
        # Each difference reaches two frames out, so the four at either end saw padding.
        return torch.cat([cepstra, deltas, AF.compute_deltas(deltas)], dim=1).mT[:, 4:-4]
