"""The base class of encoders of audio, which pads, streams and checks the waveform."""

from abc import abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.errors import InputError
from cpc.models.interfaces import Encoder

LOUDEST = 16  # This lets filters overshoot, and noise stand in for audio, but not integer scale.


class AudioEncoder(Encoder):
    """Turns n samples at 16 kHz into n // hop frames, each centred on its own hop.

    The waveform is padded once, here, and subclasses pad nothing. A frame then depends on its
    receptive field alone, so it is the same in a padded batch or in a chunk.

    Args:
        dim: The width of z.
        hop: The samples between neighbouring frames.
        receptive_field: The samples that one frame sees.
    """

    hop: int
    time_axis = 1

    def __init__(self, *, dim: int, hop: int, receptive_field: int) -> None:
        super().__init__(dim=dim)
        if not 0 < hop <= receptive_field:
            raise InputError(f"hop={hop} must be from 1 to receptive_field={receptive_field}.")
        self.hop = hop
        self.receptive_field = receptive_field
        self.left_padding = (receptive_field - hop) // 2
        self.first_centre = (receptive_field - 1) / 2 - self.left_padding  # In samples.

    @abstractmethod
    def encode(self, padded: Tensor) -> Tensor:
        """Map `padded` [B, (T - 1) * hop + receptive_field] to [B, T, Dz]."""

    def forward(self, inputs: Tensor) -> Tensor:
        """Map audio [B, samples] to z [B, samples // hop, Dz]."""
        return self._checked_latents(self.pad(inputs), inputs.shape[1] // self.hop)

    def stream(self, chunk: Tensor, pending: Tensor | None, *, last: bool) -> tuple[Tensor, Tensor]:
        """Return the latents that `chunk` [B, samples] completes, and the samples still pending."""
        _require_audio(chunk, least=0)
        if pending is None:
            pending = chunk.new_zeros(len(chunk), self.left_padding)
        is_transposed = len(chunk) > 64 and chunk.shape[1] in (1, 2)  # Microphones give it so.
        if len(chunk) != len(pending) or is_transposed:
            raise InputError(
                f"the chunk is {list(chunk.shape)}; pass [batch, samples], with one batch size."
            )
        pending = torch.cat([pending, chunk], dim=1)
        spare = self.left_padding if last else self.receptive_field - self.hop
        frames = (pending.shape[1] - spare) // self.hop
        if frames < 1:
            return pending.new_zeros(len(pending), 0, self.dim), pending
        padded = F.pad(pending, (0, self.samples_seen(frames) - pending.shape[1]))
        return self._checked_latents(padded, frames), pending[:, frames * self.hop :]

    def check(self, inputs: Tensor) -> None:
        """Refuse audio at the scale of integers."""
        if (inputs.abs() > LOUDEST).any():
            raise InputError("audio goes far past -1 to 1; divide 16-bit samples by 32768.")

    def pad(self, audio: Tensor) -> Tensor:
        """Extend `audio` [B, samples] with silence, to exactly what its frames see."""
        _require_audio(audio, least=self.hop)
        samples = audio.shape[1]
        return F.pad(audio, (self.left_padding, self.inputs_seen(samples // self.hop) - samples))

    def samples_seen(self, frames: int) -> int:
        """Return how many samples `frames` consecutive frames see, padding included."""
        return (frames - 1) * self.hop + self.receptive_field

    def inputs_seen(self, positions: int) -> int:
        """Return the number of the first sample that the first `positions` frames do not see."""
        return self.samples_seen(positions) - self.left_padding

    def _checked_latents(self, padded: Tensor, frames: int) -> Tensor:
        z = self.encode(padded)
        if z.shape[1:] != (frames, self.dim):
            raise InputError(
                f"{type(self).__name__}.encode gave {list(z.shape[1:])} where its hop, receptive "
                f"field and dim promise {[frames, self.dim]}; correct those, and pad nothing."
            )
        return z


def _require_audio(audio: Tensor, *, least: int) -> None:
    if audio.ndim != 2 or audio.shape[1] < least or not audio.is_floating_point():
        length = f", with at least {least} samples" if least else ""
        raise InputError(
            f"audio is {audio.dtype} {list(audio.shape)}; pass floats in -1 to 1, shaped "
            f"[batch, samples]{length}."
        )
