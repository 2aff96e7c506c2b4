"""Context networks over a grid of patches, which read it in one, two or four directions."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.errors import InputError, require_positive
from cpc.models.interfaces import Context, State
from cpc.positions import DIRECTIONS, require_directions


class _GridContext(Context):
    """One network for each direction, on a shared projection of z. c concatenates their outputs.

    `make_network` builds a network that is causal down the rows of [B, rows, columns, width].
    The grid is turned so that the same kind of network can serve every direction.
    """

    def __init__(
        self, latent_dim: int, width: int, directions: int, make_network: Callable[[], nn.Module]
    ) -> None:
        require_positive(width=width)
        require_directions(directions)
        super().__init__(dim=directions * width)
        self.directions = directions
        self.input = nn.Sequential(nn.Linear(latent_dim, width), nn.LayerNorm(width))
        self.networks = nn.ModuleList(make_network() for _ in range(directions))

    def forward(
        self, z: Tensor, segment: Tensor | None = None, state: State | None = None
    ) -> tuple[Tensor, State]:
        """Map `z` [B, rows, columns, Dz] to c [B, rows, columns, Dc], and an empty state.

        `z` holds whole images, so there must be no `segment` and no `state`.
        """
        if z.ndim != 4 or segment is not None or state:
            name = type(self).__name__
            raise InputError(f"{name} reads whole grids of patches; change the context network.")
        x = self.input(z)
        contexts = [
            direction.turn_back(network(direction.turn(x)))
            for network, direction in zip(self.networks, DIRECTIONS, strict=False)
        ]
        return torch.cat(contexts, dim=3), ()


class PixelCNNContext(_GridContext):
    """A PixelCNN-style context network for images: residual convolutions that see no later row.

    It maps latents [B, rows, columns, Dz] to contexts [B, rows, columns, Dc], where Dc is
    `directions * width`. Each convolution sees three columns of its own row and of the row before.

    Args:
        latent_dim: The width of z.
        width: The width of c for each direction.
        layers: The number of convolutions. A context sees this many rows back, and this many
            columns to each side.
        directions: 1 reads the grid downwards, 2 also to the right, and 4 also up and to the left.

    Example:
        ```python
        import torch
        from cpc.models import PixelCNNContext

        context = PixelCNNContext(64, width=32, directions=4)
        c, _ = context(torch.randn(2, 7, 7, 64))
        assert c.shape == (2, 7, 7, 128)
        ```
    """

    def __init__(
        self, latent_dim: int, *, width: int = 512, layers: int = 5, directions: int = 1
    ) -> None:
        require_positive(layers=layers)

        def make_network() -> nn.Module:
            return nn.Sequential(*(_RowCausalBlock(width) for _ in range(layers)))

        super().__init__(latent_dim, width, directions, make_network)


class _RowCausalBlock(nn.Module):
    """A residual 2 by 3 convolution over [B, rows, columns, width], written as a linear layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(6 * width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        row = _with_neighbours(x.relu())
        row_before = F.pad(row, (0, 0, 0, 0, 1, -1))
        mixed: Tensor = self.norm(x + self.linear(torch.cat([row_before, row], dim=3)))
        return mixed


class RowGRUContext(_GridContext):
    """A context network for images: a GRU that runs down the rows, with gates on three columns.

    It maps latents [B, rows, columns, Dz] to contexts [B, rows, columns, Dc], where Dc is
    `directions * width`.

    Args:
        latent_dim: The width of z.
        width: The width of c for each direction.
        directions: 1 reads the grid downwards, 2 also to the right, and 4 also up and to the left.

    Example:
        ```python
        import torch
        from cpc.models import RowGRUContext

        context = RowGRUContext(64, width=32)
        c, _ = context(torch.randn(2, 7, 7, 64))
        assert c.shape == (2, 7, 7, 32)
        ```
    """

    def __init__(self, latent_dim: int, *, width: int = 512, directions: int = 1) -> None:
        super().__init__(latent_dim, width, directions, lambda: _RowGRU(width))


class _RowGRU(nn.Module):
    """A convolutional GRU over [B, rows, columns, width], whose time steps are the rows."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # Each layer maps three columns to the reset gate, the update gate and the candidate state.
        self.from_input = nn.Linear(3 * width, 3 * width)
        self.from_memory = nn.Linear(3 * width, 3 * width)

    def forward(self, x: Tensor) -> Tensor:
        memory = torch.zeros_like(x[:, 0])
        rows = []
        for from_input in self.from_input(_with_neighbours(x)).unbind(1):
            input_reset, input_update, input_candidate = from_input.chunk(3, dim=2)
            from_memory = self.from_memory(_with_neighbours(memory))
            memory_reset, memory_update, memory_candidate = from_memory.chunk(3, dim=2)
            reset = (input_reset + memory_reset).sigmoid()
            candidate = (input_candidate + reset * memory_candidate).tanh()
            update = (input_update + memory_update).sigmoid()
            memory = candidate + update * (memory - candidate)
            rows.append(memory)
        return torch.stack(rows, dim=1)


def _with_neighbours(x: Tensor) -> Tensor:
    """Map [..., columns, D] to [..., columns, 3 D]: each column between its two neighbours."""
    padded = F.pad(x, (0, 0, 1, 1))
    return torch.cat([padded[..., :-2, :], x, padded[..., 2:, :]], dim=-1)
