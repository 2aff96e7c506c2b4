"""What an encoder and a context network must provide. Subclass these to plug in your own."""

import inspect
from abc import ABCMeta, abstractmethod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.errors import InputError, require_positive
from cpc.positions import PADDING

State = tuple[Tensor, ...]  # What a context network remembers between two calls.


class _RemembersArguments(ABCMeta):
    """Stores the arguments of the outermost constructor, so that a subclass need do nothing."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        component = super().__call__(*args, **kwargs)
        signature = inspect.signature(component.__init__)
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()  # A later change of a default must not alter a stored model.
        component.arguments = {}
        for name, value in call.arguments.items():
            if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                component.arguments.update(value)
            else:
                component.arguments[name] = value
        return component


class Component(nn.Module, metaclass=_RemembersArguments):
    """An encoder or a context network: a module that a checkpoint can rebuild.

    Attributes:
        dim: The width of its output.
        arguments: What its constructor was given, which is recorded automatically.
    """

    arguments: dict[str, Any]

    def __init__(self, *, dim: int) -> None:
        super().__init__()
        require_positive(dim=dim)
        self.dim = int(dim)  # A NumPy integer would not load from a checkpoint.


class Encoder(Component):
    """Maps inputs to latents z [B, *S, Dz]. A subclass needs only a constructor and `forward`.

    No latent may depend on much later inputs, or on the rest of the batch. So no normalisation
    may span the batch or time.

    Attributes:
        hop: How many time steps of the input make one position of z. It is needed only for
            batches that have `lengths`.
        overlap: How many of the nearest positions share so much input that none may be a target.
        time_axis: The axis of the inputs along which the positions advance. If it is None, the
            check for causality accepts any axis.

    Example:
        ```python
        class Sensors(Encoder):
            hop = 1

            def __init__(self, channels: int, dim: int = 32) -> None:
                super().__init__(dim=dim)
                self.linear = nn.Linear(channels, dim)

            def forward(self, inputs):  # [batch, time, channels] to [batch, time, dim]
                return self.linear(inputs).relu()
        ```
    """

    hop: int | None = None
    overlap = 0
    time_axis: int | None = None

    @abstractmethod
    def forward(self, inputs: Tensor) -> Tensor:
        """Map `inputs` [B, ...] to z [B, *S, Dz]."""

    def check(self, inputs: Tensor) -> None:
        """Refuse inputs that would give wrong features. Training checks its first batch alone."""

    def noise_dim(self, inputs: Tensor) -> int:
        """Return how many random numbers `training_views` needs for each of `inputs`."""
        return 0

    def training_views(self, inputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latents to predict and those that the context reads. Either may be augmented.

        `noise` [B, noise_dim] is standard normal, and the same however ranks share the batch.
        """
        z = self(inputs)
        return z, z

    def segment(self, z: Tensor, lengths: Tensor) -> Tensor:
        """Mark the positions [B, *S] of `z` with 0, or with PADDING beyond the `lengths` [B]."""
        segment = z.new_zeros(z.shape[:-1], dtype=torch.int32)
        if self.hop is None:
            return segment
        is_real = torch.arange(z.shape[1], device=z.device) < (lengths // self.hop)[:, None]
        return segment.where(is_real, PADDING)

    def inputs_seen(self, positions: int) -> int | None:
        """Return how many time steps of the input the first `positions` see, if that is known."""
        return None


class Context(Component):
    """Summarises latents causally along axis 1. Its constructor takes Dz as its first argument.

    Attributes:
        reads_sequences: True if it can read nothing but [B, T, Dz].
        directions: With 2 or 4, c consists of that many equal parts, each causal in its own
            direction through a grid: down, right, up and left.
    """

    reads_sequences = False
    directions = 1

    @abstractmethod
    def forward(
        self, z: Tensor, segment: Tensor | None = None, state: State | None = None
    ) -> tuple[Tensor, State]:
        """Map `z` [B, *S, Dz] to c [B, *S, Dc], and the state with which to go on.

        Memory is cleared wherever `segment` [B, *S] changes. None means one sequence a row, which
        also suits padding at the end, since a causal network cannot see it.
        """


def continuations(segment: Tensor, previous: Tensor) -> Tensor:
    """Mark where `segment` [B, T] stays as it was, given the number `previous` [B] before it."""
    return segment == torch.cat([previous[:, None], segment[:, :-1]], dim=1)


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
