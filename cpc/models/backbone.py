"""An encoder and its context network: all that probes and exporters see of a trained model."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cpc.errors import InputError
from cpc.models.audio import AudioEncoder
from cpc.models.interfaces import Context, Encoder, State
from cpc.models.patches import ImageEncoder


class Features(NamedTuple):
    """The representations of a batch.

    Attributes:
        z: The encoder's latents, [B, *S, Dz]. Each describes its own part of the input.
        c: The contexts, [B, *S, Dc]. Each summarises the input up to its position.
    """

    z: Tensor
    c: Tensor


class StreamState(NamedTuple):
    """What `Backbone.stream` carries from one chunk of audio to the next.

    Attributes:
        pending: The samples [B, samples] that frames to come will see.
        memory: The state of the context network.
        has_ended: Whether the last chunk has been given.
    """

    pending: Tensor
    memory: State | None
    has_ended: bool


class Backbone(nn.Module):
    """An encoder and its context network. `cpc.load` returns one.

    Example:
        ```python
        import torch
        from cpc.models import Backbone, LogMelEncoder, LSTMContext

        encoder = LogMelEncoder()
        model = Backbone(encoder, LSTMContext(encoder.dim))
        z, c = model(torch.zeros(1, 16000))
        ```
    """

    def __init__(self, encoder: Encoder, context: Context) -> None:
        super().__init__()
        if isinstance(encoder, ImageEncoder) and context.reads_sequences:
            raise InputError(
                f"{type(context).__name__} reads sequences, not grids of patches; use "
                "cpc.models.PixelCNNContext or cpc.models.RowGRUContext."
            )
        self.encoder = encoder
        self.context = context

    def forward(self, inputs: Tensor) -> Features:
        """Return the latents and contexts of `inputs` [B, ...], a tensor or an array."""
        z = self.encoder(self._checked(inputs))
        c, _ = self.context(z)
        return Features(z, c)

    def stream(
        self, chunk: Tensor, state: StreamState | None = None, *, last: bool = False
    ) -> tuple[Features, StreamState]:
        """Return the frames, if any, that `chunk` [B, samples] completes, and the next state.

        Joined, they are the features of the whole. The final frames come only with `last`.
        """
        if not isinstance(self.encoder, AudioEncoder):
            raise InputError(
                f"{type(self.encoder).__name__} reads no audio; call the model itself."
            )
        if state and state.has_ended:
            raise InputError("that state is from a last chunk; start again with state=None.")
        pending, memory, _ = state or (None, None, False)
        z, pending = self.encoder.stream(self._checked(chunk), pending, last=last)
        c = z.new_zeros(len(z), 0, self.context.dim)
        if z.shape[1]:
            c, memory = self.context(z, None, memory)
        return Features(z, c), StreamState(pending, memory, last)

    def _checked(self, inputs: Tensor) -> Tensor:
        if not isinstance(inputs, Tensor | np.ndarray | list):
            raise InputError(f"the input is a {type(inputs).__name__}; pass a tensor or an array.")
        inputs = torch.as_tensor(inputs)
        weight = next(self.parameters(), None)
        if inputs.is_floating_point() and weight is not None:
            inputs = inputs.to(weight.dtype)  # soundfile and numpy give float64.
        if not torch.compiler.is_compiling():  # A traced graph cannot branch on values.
            self.encoder.check(inputs)
        return inputs
