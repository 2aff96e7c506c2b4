"""Encoders on a log-mel spectrogram: a small learned one, and the MFCC baseline."""

import math
from itertools import pairwise

import torch
import torchaudio.functional as AF
from torch import Tensor, nn

from cpc.errors import InputError, require_positive
from cpc.models.audio import AudioEncoder

SAMPLE_RATE = 16_000
WINDOW = 400  # A spectrogram frame covers this many samples, or 25 ms.
HOP = 160  # Frames are this many samples apart, or 10 ms.
EQUALISER_COSINES = 4  # The random equaliser is a sum of this many cosines over the bands.
DELTA_REACH = 4  # A second difference sees this many frames to each side: two for each difference.


class _LogMel(nn.Module):
    """Maps audio [B, samples] to an unpadded log-mel spectrogram [B, T, bands], never autocast."""

    window: Tensor
    filters: Tensor

    def __init__(self, bands: int) -> None:
        super().__init__()
        filters = AF.melscale_fbanks(
            n_freqs=WINDOW // 2 + 1,
            f_min=0.0,
            f_max=SAMPLE_RATE / 2,
            n_mels=bands,
            sample_rate=SAMPLE_RATE,
        )
        self.register_buffer("window", torch.hann_window(WINDOW), persistent=False)
        self.register_buffer("filters", filters, persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        with torch.autocast(audio.device.type, enabled=False):
            spectrum = torch.fft.rfft(audio.unfold(1, WINDOW, HOP) * self.window)
            power: Tensor = spectrum.real.square() + spectrum.imag.square()
            return (power @ self.filters + 1e-6).log()


class LogMelEncoder(AudioEncoder):
    """An MLP on a few neighbouring log-mel frames, at a small part of `WaveformEncoder`'s cost.

    It maps 16 kHz audio [B, samples] to latents [B, samples // 160, Dz], one for every 10 ms.
    In training it can augment what the context network reads. The targets are never augmented.

    Args:
        dim: The width of z.
        bands: The number of mel bands.
        frames: The number of neighbouring spectrogram frames that make one latent.
        hidden: The width of each hidden layer.
        layers: The number of linear layers, the output layer included.
        band_mask: Frequency masking (SpecAugment). In training, up to this many adjacent bands are
            hidden from the context network.
        colouring: Random equalisation. In training, a smooth random equaliser of this strength
            filters what the context network reads.

    Example:
        ```python
        import torch
        from cpc.models import LogMelEncoder

        encoder = LogMelEncoder(dim=32)
        z = encoder(0.1 * torch.randn(2, 16_000))  # Each row is one second of audio.
        assert z.shape == (2, 100, 32)
        ```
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
        self.frames = frames
        self.band_mask = band_mask
        self.colouring = colouring
        self.log_mel = _LogMel(bands)
        widths = [bands * frames] + [hidden] * (layers - 1) + [dim]
        modules: list[nn.Module] = []
        for inputs, outputs in pairwise(widths):
            modules += [nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.ReLU()]
        self.network = nn.Sequential(*modules[:-1])  # The output layer has no ReLU.

    def encode(self, padded: Tensor) -> Tensor:
        """Map `padded` audio [B, (T - 1) * hop + receptive_field] to latents [B, T, Dz]."""
        return self._encode_spectrogram(self._spectrogram(padded))

    def noise_dim(self, inputs: Tensor) -> int:
        """Count a sequence's random numbers: the equaliser's, then the mask's centre and width."""
        return EQUALISER_COSINES + 2 if self.band_mask or self.colouring else 0

    def training_views(self, inputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return clean latents to predict, and augmented ones for the context network to read.

        `inputs` is [B, samples], `noise` is standard normal [B, noise_dim], and both results are
        [B, T, Dz].
        """
        if not self.noise_dim(inputs):
            return super().training_views(inputs, noise)
        clean = self._spectrogram(self.pad(inputs))
        both = torch.cat([clean, self._augment(clean, noise)])
        targets, sources = self._encode_spectrogram(both).chunk(2)
        return targets, sources

    def _spectrogram(self, padded: Tensor) -> Tensor:
        """Return the log-mel spectrogram [B, frames, bands], roughly standardised."""
        log_mel: Tensor = self.log_mel(padded)
        # The constants are fixed, because a clip's own statistics would leak its future.
        return (log_mel + 6) / 4

    def _encode_spectrogram(self, spectrogram: Tensor) -> Tensor:
        neighbouring_frames = spectrogram.unfold(1, self.frames, 1).flatten(2)
        z: Tensor = self.network(neighbouring_frames)
        return z

    def _augment(self, spectrogram: Tensor, noise: Tensor) -> Tensor:
        """Apply one random equaliser and one frequency mask to each sequence."""
        bands = spectrogram.shape[2]
        band = torch.arange(bands, device=spectrogram.device)
        half_periods = torch.arange(EQUALISER_COSINES, device=spectrogram.device)[:, None]
        cosines = (half_periods * band * math.pi / bands).cos()
        amplitudes = noise[:, None, :EQUALISER_COSINES, None]
        equaliser = (amplitudes * cosines).sum(dim=2)  # [B, 1, bands]
        # The normal distribution function turns normal noise into uniform noise.
        centre, width = torch.special.ndtr(noise.T[EQUALISER_COSINES:, :, None, None])
        is_kept = (band - centre * bands).abs() >= width * self.band_mask / 2
        return (spectrogram + self.colouring * equaliser).where(is_kept, 0)


class MFCCEncoder(AudioEncoder):
    """The MFCC baseline: cepstra with their first and second differences. It has no parameters.

    It maps 16 kHz audio [B, samples] to features [B, samples // 160, 3 * coefficients].

    Args:
        coefficients: The number of cepstral coefficients.
        bands: The number of mel bands.

    Example:
        ```python
        import torch
        from cpc.models import MFCCEncoder

        encoder = MFCCEncoder(coefficients=13)
        z = encoder(0.1 * torch.randn(2, 16_000))  # Each row is one second of audio.
        assert z.shape == (2, 100, 39)
        ```
    """

    cosines: Tensor

    def __init__(self, *, coefficients: int = 40, bands: int = 40) -> None:
        receptive_field = WINDOW + 2 * DELTA_REACH * HOP
        super().__init__(dim=3 * coefficients, hop=HOP, receptive_field=receptive_field)
        self.log_mel = _LogMel(bands)
        self.register_buffer("cosines", AF.create_dct(coefficients, bands, "ortho"))

    def encode(self, padded: Tensor) -> Tensor:
        """Map `padded` audio [B, (T - 1) * hop + receptive_field] to features [B, T, Dz]."""
        cepstra = (self.log_mel(padded) @ self.cosines).mT
        deltas = AF.compute_deltas(cepstra)
        features = torch.cat([cepstra, deltas, AF.compute_deltas(deltas)], dim=1).mT
        # The frames at either end are dropped, because their differences saw padding.
        return features[:, DELTA_REACH:-DELTA_REACH]
