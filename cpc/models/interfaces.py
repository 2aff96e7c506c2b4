"""What an encoder and a context network must provide. Subclass these to plug in your own."""

import inspect
from abc import ABCMeta, abstractmethod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.errors import InputError, require_positive
from cpc.positions import PADDING

LOUDEST = 16  # Lets filters overshoot, and noise stand in for audio, but not integer scale.
State = tuple[Tensor, ...]


class _RemembersArguments(ABCMeta):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        part = super().__call__(*args, **kwargs)
        signature = inspect.signature(part.__init__)
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()  # So that a later change of a default cannot alter a stored model.
        part.arguments = {}
        for name, value in call.arguments.items():
            is_keywords = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            part.arguments |= value if is_keywords else {name: value}
        return part


class Component(nn.Module, metaclass=_RemembersArguments):
    """A module of output width `dim` that a checkpoint can rebuild from its `arguments`."""

    arguments: dict[str, Any]

    def __init__(self, *, dim: int) -> None:
        super().__init__()
        require_positive(dim=dim)
        self.dim = int(dim)  # A NumPy integer would not load from a checkpoint.


class Encoder(Component):
    """Maps inputs to latents z [B, *S, Dz]. No normalisation may span the batch or time."""

    overlap = 0  # How many nearest positions share so much input that none may be a target.

    @abstractmethod
    def forward(self, inputs: Tensor) -> Tensor: ...

    def check(self, inputs: Tensor) -> None:
        """Refuse a caller's inputs that would give wrong features. Pretraining skips this."""

    def noise_dim(self, inputs: Tensor) -> int:
        """How many random numbers `training_views` wants for each of `inputs`."""
        return 0

    def training_views(self, inputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The latents to predict and those that the context reads, which may be augmented.

        `noise` [B, noise_dim] is standard normal, and the same however ranks share the batch.
        """
        z = self(inputs)
        return z, z

    def segment(self, z: Tensor, lengths: Tensor) -> Tensor:
        """Number the positions [B, *S] of `z`, given the true `lengths` [B] of the inputs."""
        return z.new_zeros(z.shape[:-1], dtype=torch.int32)


class AudioEncoder(Encoder):
    """Turns n samples at 16 kHz into n // hop frames, each centred on its own hop.

    The waveform is padded once, here, and subclasses pad nothing. A frame then depends on its
    receptive field alone, so it is the same in a padded batch or in a chunk.
    """

    def __init__(self, *, dim: int, hop: int, receptive_field: int) -> None:
        super().__init__(dim=dim)
        if not 0 < hop <= receptive_field:
            raise InputError(f"hop={hop} must be from 1 to receptive_field={receptive_field}.")
        self.hop, self.receptive_field = hop, receptive_field
        self.left_padding = (receptive_field - hop) // 2
        self.first_centre = (receptive_field - 1) / 2 - self.left_padding  # In samples.

    @abstractmethod
    def encode(self, padded: Tensor) -> Tensor:
        """Map `padded` [B, (T - 1) * hop + receptive_field] to [B, T, Dz]."""

    def forward(self, inputs: Tensor) -> Tensor:
        return self._latents_of(self.pad(inputs), inputs.shape[1] // self.hop)

    def stream(self, chunk: Tensor, pending: Tensor | None, *, last: bool) -> tuple[Tensor, Tensor]:
        """The latents that `chunk` [B, samples] completes, and the samples that stay pending."""
        _require_audio(chunk, least=0)
        if pending is None:
            pending = chunk.new_zeros(len(chunk), self.left_padding)
        is_transposed = len(chunk) > 64 and chunk.shape[1] in (1, 2)  # As a microphone gives it.
        if len(chunk) != len(pending) or is_transposed:
            raise InputError(
                f"the chunk is {list(chunk.shape)}; pass [batch, samples], with one batch size."
            )
        pending = torch.cat([pending, chunk], dim=1)
        spare = self.left_padding if last else self.receptive_field - self.hop
        if (frames := (pending.shape[1] - spare) // self.hop) < 1:
            return pending.new_zeros(len(pending), 0, self.dim), pending
        padded = F.pad(pending, (0, self.samples_seen(frames) - pending.shape[1]))
        return self._latents_of(padded, frames), pending[:, frames * self.hop :]

    def _latents_of(self, padded: Tensor, frames: int) -> Tensor:
        if (z := self.encode(padded)).shape[1:] != (frames, self.dim):
            raise InputError(
                f"{type(self).__name__}.encode gave {list(z.shape[1:])} where its hop, receptive "
                f"field and dim promise {[frames, self.dim]}; correct those, and pad nothing."
            )
        return z

    def check(self, inputs: Tensor) -> None:
        if (inputs.abs() > LOUDEST).any():
            raise InputError("audio goes far past -1 to 1; divide 16-bit samples by 32768.")

    def pad(self, audio: Tensor) -> Tensor:
        """Extend `audio` [B, samples] with silence, to exactly what its frames see."""
        _require_audio(audio, least=self.hop)
        samples = audio.shape[1]
        seen = self.samples_seen(samples // self.hop)
        return F.pad(audio, (self.left_padding, seen - self.left_padding - samples))

    def samples_seen(self, frames: int) -> int:
        return (frames - 1) * self.hop + self.receptive_field

    def segment(self, z: Tensor, lengths: Tensor) -> Tensor:
        return padded_after(super().segment(z, lengths), lengths // self.hop)


def _require_audio(audio: Tensor, *, least: int) -> None:
    if audio.ndim != 2 or audio.shape[1] < least or not audio.is_floating_point():
        raise InputError(
            f"audio is {audio.dtype} {list(audio.shape)}; pass floats in -1 to 1, shaped "
            f"[batch, samples]{f', with at least {least} samples' if least else ''}."
        )


class Context(Component):
    """Summarises latents causally along axis 1. Its constructor takes Dz as first argument."""

    reads_sequences = False  # True if it can read nothing but [B, T, Dz].
    directions = 1  # With more, c joins equal parts, each causal along one of DIRECTIONS.

    @abstractmethod
    def forward(
        self, z: Tensor, segment: Tensor | None = None, state: State | None = None
    ) -> tuple[Tensor, State]:
        """Map `z` [B, *S, Dz] to c [B, *S, Dc], and the state with which to go on.

        Memory is cleared wherever `segment` [B, *S] changes. None means one sequence a row, which
        also suits padding at the end, since a causal network cannot see it.
        """


def padded_after(segment: Tensor, counts: Tensor) -> Tensor:
    """Mark all but the first `counts` [B] positions of `segment` [B, T] as PADDING."""
    is_real = torch.arange(segment.shape[1], device=segment.device) < counts[:, None]
    return segment.where(is_real, PADDING)


def continuations(segment: Tensor, previous: Tensor) -> Tensor:
    """Mark where `segment` [B, T] stays as it was, given the number `previous` [B] before it."""
    return segment == torch.cat([previous[:, None], segment[:, :-1]], dim=1)
