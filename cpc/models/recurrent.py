"""Recurrent context networks. They keep no state between calls: the caller holds it."""

from abc import abstractmethod
from itertools import pairwise

import torch
from torch import Tensor, nn

from cpc.errors import InputError, require_positive
from cpc.models.interfaces import Context, State, continuations


class _RecurrentContext(Context):
    """What the GRU and the LSTM share: stacked layers whose memory clears between segments.

    The state is the last segment number [B], and the memory [memory_parts, layers, B, Dc].
    """

    reads_sequences = True
    layer_type: type[nn.GRU] | type[nn.LSTM]
    memory_parts: int  # A GRU has a hidden state, and an LSTM also has a cell state.

    def __init__(self, latent_dim: int, *, dim: int = 256, layers: int = 1) -> None:
        """Build the layers.

        Args:
            latent_dim: The width of z.
            dim: The width of c.
            layers: The number of stacked recurrent layers.
        """
        super().__init__(dim=dim)
        require_positive(layers=layers)
        self.latent_dim = latent_dim
        input_widths = [latent_dim] + [dim] * (layers - 1)
        self.layers = nn.ModuleList(
            self.layer_type(width, dim, batch_first=True) for width in input_widths
        )

    def forward(
        self, z: Tensor, segment: Tensor | None = None, state: State | None = None
    ) -> tuple[Tensor, State]:
        """Map `z` [B, T, Dz] to c [B, T, Dc], and the state from which a later call continues.

        Memory is cleared wherever `segment` [B, T] changes.
        """
        if z.ndim != 3 or z.shape[2] != self.latent_dim:  # The kernels would read out of bounds.
            raise InputError(
                f"z is {list(z.shape)}; pass [batch, time, dim], {self.latent_dim} wide."
            )
        if state is None:
            memory = z.new_zeros(self.memory_parts, len(self.layers), len(z), self.dim)
            previous = z.new_zeros(len(z), dtype=torch.int32) if segment is None else segment[:, 0]
        else:
            previous, memory = state
        if segment is None:
            c, memory = self._run_layers(z, memory)
            return c, (previous, memory)
        # The fused kernels cannot reset, so they run between the positions where any row does.
        continues = continuations(segment, previous)
        resets = (~continues).any(dim=0).nonzero().flatten().tolist()
        pieces = []
        for start, stop in pairwise(sorted({0, *resets, z.shape[1]})):
            c, memory = self._run_layers(z[:, start:stop], memory * continues[:, start, None])
            pieces.append(c)
        return torch.cat(pieces, dim=1), (segment[:, -1], memory)

    def _run_layers(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Run all the layers over `x` [B, T, Dz], and return their output and the new memory."""
        device = x.device.type
        # The cast is explicit because cuDNN's autocast can pick float16, whose gradients underflow
        # unless they are scaled.
        if torch.is_autocast_enabled(device) and self._gains_from_autocast(x):
            dtype = torch.get_autocast_dtype(device)
        else:
            dtype = next(self.parameters()).dtype
        new_memories = []
        with torch.autocast(device, enabled=False):
            for layer, layer_memory in zip(self.layers, memory.to(dtype).unbind(1), strict=True):
                x, new_memory = self._run_layer(x.to(dtype), layer_memory, _weights(layer, dtype))
                new_memories.append(new_memory)
        return x, torch.stack(new_memories, dim=1)

    def _gains_from_autocast(self, x: Tensor) -> bool:
        """Say whether the layers are faster in 16 bits on the device of `x`."""
        return x.is_cuda

    @abstractmethod
    def _run_layer(self, x: Tensor, memory: Tensor, weights: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return one layer's output [B, T, Dc], and its new memory [memory_parts, B, Dc]."""


def _weights(layer: nn.Module, dtype: torch.dtype) -> list[Tensor]:
    """Return the layer's weights in `dtype`. On a GPU they share one buffer, as cuDNN wants."""
    weights = list(layer.parameters())
    if not weights[0].is_cuda:
        return [weight.to(dtype) for weight in weights]
    buffer = torch.cat([weight.flatten() for weight in weights]).to(dtype)
    pieces = buffer.split([weight.numel() for weight in weights])
    return [piece.view_as(weight) for piece, weight in zip(pieces, weights, strict=True)]


class GRUContext(_RecurrentContext):
    """A GRU, which is the CPC paper's context network for sequences.

    It maps latents [B, T, Dz] to contexts [B, T, Dc].

    Args:
        latent_dim: The width of z.
        dim: The width of c.
        layers: The number of stacked recurrent layers.
        averaging: Initialise the GRU as an exponential moving average of z. A small data set is
            not enough to learn that.

    Example:
        ```python
        import torch
        from cpc.models import GRUContext

        context = GRUContext(32, dim=256)
        c, state = context(torch.randn(2, 100, 32))
        assert c.shape == (2, 100, 256)
        later, state = context(torch.randn(2, 10, 32), state=state)  # The same sequences go on.
        ```
    """

    layer_type = nn.GRU
    memory_parts = 1

    def __init__(
        self, latent_dim: int, *, dim: int = 256, layers: int = 1, averaging: bool = False
    ) -> None:
        super().__init__(latent_dim, dim=dim, layers=layers)
        if averaging:
            for layer in self.layers:
                self._initialise_as_average(layer)

    def _initialise_as_average(self, layer: nn.Module) -> None:
        """Leave the gates about half open, and let the candidate state copy the input."""
        for weight in layer.parameters():
            weight.data.mul_(0.1)
        # The rows belong to the reset gate, the update gate and the candidate state, in that order.
        candidate_weights = layer.get_parameter("weight_ih_l0").data[2 * self.dim :]
        candidate_weights += 0.5 * torch.eye(*candidate_weights.shape)

    def _run_layer(self, x: Tensor, memory: Tensor, weights: list[Tensor]) -> tuple[Tensor, Tensor]:
        # For a single step, as when an agent acts, the fused kernel does not recoup its set-up.
        if x.shape[1] == 1:
            hidden = torch.gru_cell(x[:, 0], memory[0], *weights)
            return hidden[:, None], hidden[None]
        return torch.gru(
            x,
            memory.contiguous(),
            weights,
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=torch.is_grad_enabled(),
            bidirectional=False,
            batch_first=True,
        )


class LSTMContext(_RecurrentContext):
    """An LSTM, which is about as accurate as the GRU and much faster on a CPU.

    It maps latents [B, T, Dz] to contexts [B, T, Dc]. Unlike the GRU, it has a fused CPU kernel.

    Example:
        ```python
        import torch
        from cpc.models import LSTMContext

        context = LSTMContext(32, dim=256, layers=2)
        c, state = context(torch.randn(2, 100, 32))
        assert c.shape == (2, 100, 256)
        ```
    """

    layer_type = nn.LSTM
    memory_parts = 2

    def _gains_from_autocast(self, x: Tensor) -> bool:
        return True

    def _run_layer(self, x: Tensor, memory: Tensor, weights: list[Tensor]) -> tuple[Tensor, Tensor]:
        if x.shape[1] == 1:
            hidden, cell = torch.lstm_cell(x[:, 0], memory.unbind(), *weights)
            return hidden[:, None], torch.stack([hidden, cell])
        c, hidden, cell = torch.lstm(
            x,
            memory.contiguous().chunk(2),
            weights,
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=torch.is_grad_enabled(),
            bidirectional=False,
            batch_first=True,
        )
        return c, torch.cat([hidden, cell])
