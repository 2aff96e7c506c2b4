"""The base class of encoders of audio, which pads, streams and checks the waveform."""

from abc import abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.errors import InputError
from cpc.models.interfaces import Encoder

LOUDEST = 16  # This lets filters overshoot, and noise stand in for audio, but not integer scale.
TRIAL_FRAMES = 4
SEAM_TOLERANCE = 0.02  # Of a latent's size. A GPU's TensorFloat-32 stays well below it.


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
        self._is_known_to_stream = False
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
            if not self.training and not self._is_known_to_stream:
                self.require_streamable(chunk)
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

    @torch.no_grad()
    def require_streamable(self, like: Tensor) -> None:
        """Refuse an encoder, in eval mode, whose frames would change at the seams between chunks.

        The trial audio gets the type and device of `like`.
        """
        generator = torch.Generator().manual_seed(0)
        audio = 0.1 * torch.randn(1, self.samples_seen(2 * TRIAL_FRAMES), generator=generator)
        audio = audio.to(like)
        with torch.autocast(audio.device.type, enabled=False):
            whole = self._checked_latents(audio, 2 * TRIAL_FRAMES)
            first = self.encode(audio[:, : self.samples_seen(TRIAL_FRAMES)])
            second = self.encode(audio[:, TRIAL_FRAMES * self.hop :])
        error = (torch.cat([first, second], dim=1) - whole).square().mean(dim=2).sqrt().max()
        if error > SEAM_TOLERANCE * whole.square().mean().sqrt():
            raise InputError(
                f"the frames of {type(self).__name__} depend on more than its receptive_field of "
                f"{self.receptive_field} samples, so they would be wrong at the seams between "
                "chunks; state its whole receptive field, and pad nothing in `encode`."
            )
        self._is_known_to_stream = True

    def check(self, inputs: Tensor) -> None:
        """Refuse audio of another shape than [B, samples], or at the scale of integers."""
        _require_audio(inputs, least=0)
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
