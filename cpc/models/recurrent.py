"""Recurrent context networks. The caller holds the state."""

from abc import abstractmethod
from itertools import pairwise

import torch
from torch import Tensor, nn

from cpc.errors import require_positive
from cpc.models.interfaces import Context, State, continuations


class _Recurrent(Context):
    """The state is the last segment number [B], then the memory, each part [layers, B, Dc]."""

    reads_sequences = True
    cell: type[nn.GRU] | type[nn.LSTM]
    memory_parts: int

    def __init__(self, latent_dim: int, *, dim: int = 256, layers: int = 1) -> None:
        """
        Args:
            latent_dim: The width of z.
            dim: The width of c.
            layers: Stacked recurrent layers.
        """
        super().__init__(dim=dim)
        require_positive(layers=layers)
        self.layers = nn.ModuleList(
            self.cell(inputs, dim, batch_first=True)
            for inputs in [latent_dim, *[dim] * (layers - 1)]
        )

    def forward(
        self, z: Tensor, segment: Tensor | None = None, state: State | None = None
    ) -> tuple[Tensor, State]:
        if state is None:
            memory = z.new_zeros(self.memory_parts, len(self.layers), len(z), self.dim)
            previous = z.new_zeros(len(z), dtype=torch.int32) if segment is None else segment[:, 0]
        else:
            previous, memory = state
        if segment is None:
            c, memory = self._run(z, memory)
            return c, (previous, memory)
        # The fused kernels cannot reset, so run them between the positions where any row does.
        continues = continuations(segment, previous)
        resets = (~continues).any(dim=0).nonzero().flatten().tolist()
        pieces = []
        for start, stop in pairwise(sorted({0, *resets, z.shape[1]})):
            c, memory = self._run(z[:, start:stop], memory * continues[:, start, None])
            pieces.append(c)
        return torch.cat(pieces, dim=1), (segment[:, -1], memory)

    def _run(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        device, memories = x.device.type, []
        # Cast by hand: cuDNN's own autocast can pick float16, whose gradients underflow unscaled.
        is_mixed = torch.is_autocast_enabled(device) and self._gains_from_autocast(x)
        dtype = torch.get_autocast_dtype(device) if is_mixed else next(self.parameters()).dtype
        with torch.autocast(device, enabled=False):
            for layer, start in zip(self.layers, memory.to(dtype).unbind(1), strict=True):
                x, end = self._layer(x.to(dtype), start, _packed(layer, dtype))
                memories.append(end)
        return x, torch.stack(memories, dim=1)

    def _gains_from_autocast(self, x: Tensor) -> bool:
        return x.is_cuda

    @abstractmethod
    def _layer(self, x: Tensor, memory: Tensor, weights: list[Tensor]) -> tuple[Tensor, Tensor]: ...


def _packed(layer: nn.Module, dtype: torch.dtype) -> list[Tensor]:
    """The layer's weights in `dtype`. cuDNN wants them as views of one buffer."""
    weights = list(layer.parameters())
    if not weights[0].is_cuda:
        return [weight.to(dtype) for weight in weights]
    buffer = torch.cat([weight.flatten() for weight in weights]).to(dtype)
    pieces = buffer.split([weight.numel() for weight in weights])
    return [piece.view_as(weight) for piece, weight in zip(pieces, weights, strict=True)]


class GRUContext(_Recurrent):
    """The paper's context network."""

    cell, memory_parts = nn.GRU, 1

    def __init__(
        self, latent_dim: int, *, dim: int = 256, layers: int = 1, averaging: bool = False
    ) -> None:
        """
        Args:
            latent_dim: The width of z.
            dim: The width of c.
            layers: Stacked recurrent layers.
            averaging: Start as a fading average of z, which little data cannot teach.
        """
        super().__init__(latent_dim, dim=dim, layers=layers)
        for layer in self.layers if averaging else ():
            from_input, *_ = [each.data.mul_(0.1) for each in layer.parameters()]
            from_input[2 * dim :] += 0.5 * torch.eye(dim, from_input.shape[1])  # The new state's.

    def _layer(self, x: Tensor, memory: Tensor, weights: list[Tensor]) -> tuple[Tensor, Tensor]:
        if x.shape[1] == 1:  # As when an agent acts. The fused kernel's set-up would cost more.
            hidden = torch.gru_cell(x[:, 0], memory[0], *weights)
            return hidden[:, None], hidden[None]
        is_training = torch.is_grad_enabled()
        return torch.gru(x, memory.contiguous(), weights, True, 1, 0.0, is_training, False, True)


class LSTMContext(_Recurrent):
    """About as accurate as the GRU, and much faster on a CPU, where it has a fused kernel."""

    cell, memory_parts = nn.LSTM, 2

    def _gains_from_autocast(self, x: Tensor) -> bool:
        return True

    def _layer(self, x: Tensor, memory: Tensor, weights: list[Tensor]) -> tuple[Tensor, Tensor]:
        if x.shape[1] == 1:
            hidden, cell = torch.lstm_cell(x[:, 0], memory.unbind(), *weights)
            return hidden[:, None], torch.stack([hidden, cell])
        is_training, start = torch.is_grad_enabled(), memory.contiguous().chunk(2)
        c, hidden, cell = torch.lstm(x, start, weights, True, 1, 0.0, is_training, False, True)
        return c, torch.cat([hidden, cell])
