"""Context networks over a grid of patches, which look one, two or four ways."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.errors import InputError, require_positive
from cpc.models.interfaces import Context, State
from cpc.positions import DIRECTIONS, Direction, require_directions


class _GridContext(Context):
    """A network for each direction, on a shared projection of z. c joins their outputs."""

    def __init__(
        self, latent_dim: int, width: int, directions: int, downwards: Callable[[], nn.Module]
    ) -> None:
        require_positive(width=width)
        require_directions(directions)
        super().__init__(dim=directions * width)
        self.directions = directions
        self.input = nn.Sequential(nn.Linear(latent_dim, width), nn.LayerNorm(width))
        self.networks = nn.ModuleList(downwards() for _ in range(directions))

    def forward(
        self, z: Tensor, segment: Tensor | None = None, state: State | None = None
    ) -> tuple[Tensor, State]:
        """`z` [B, rows, columns, Dz] holds whole images, so there is no segment and no state."""
        if z.ndim != 4 or segment is not None or state:
            name = type(self).__name__
            raise InputError(f"{name} reads whole grids of patches; change the context network.")
        x = self.input(z)
        pairs = zip(self.networks, DIRECTIONS, strict=False)
        return torch.cat([_along(way, network, x) for network, way in pairs], dim=3), ()


def _along(direction: Direction, downwards: nn.Module, x: Tensor) -> Tensor:
    return direction.turn_back(downwards(direction.turn(x)))


class PixelCNNContext(_GridContext):
    """Residual convolutions, each of which sees three columns of its own row and the row before.

    Args:
        latent_dim: The width of z.
        width: The width of c for each direction.
        layers: Convolutions, and so the rows back and columns aside that a context sees.
        directions: 1 looks down, 2 also right, and 4 also up and left.
    """

    def __init__(
        self, latent_dim: int, *, width: int = 512, layers: int = 5, directions: int = 1
    ) -> None:
        require_positive(layers=layers)

        def downwards() -> nn.Module:
            return nn.Sequential(*(_RowCausal(width) for _ in range(layers)))

        super().__init__(latent_dim, width, directions, downwards)


class _RowCausal(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(6 * width, width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        row = _with_neighbours(x.relu())
        row_before = F.pad(row, (0, 0, 0, 0, 1, -1))
        mixed: Tensor = self.norm(x + self.linear(torch.cat([row_before, row], dim=3)))
        return mixed


class RowGRUContext(_GridContext):
    """A GRU down the rows, whose gates see three columns.

    Args:
        latent_dim: The width of z.
        width: The width of c for each direction.
        directions: 1 looks down, 2 also right, and 4 also up and left.
    """

    def __init__(self, latent_dim: int, *, width: int = 512, directions: int = 1) -> None:
        super().__init__(latent_dim, width, directions, lambda: _RowGRU(width))


class _RowGRU(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_input, self.from_memory = (nn.Linear(3 * width, 3 * width) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        memory, rows = torch.zeros_like(x[:, 0]), []
        for row in self.from_input(_with_neighbours(x)).unbind(1):
            reset, keep, new = row.chunk(3, dim=2)
            old_reset, old_keep, old = self.from_memory(_with_neighbours(memory)).chunk(3, dim=2)
            new = (new + (reset + old_reset).sigmoid() * old).tanh()
            memory = new + (keep + old_keep).sigmoid() * (memory - new)
            rows.append(memory)
        return torch.stack(rows, dim=1)


def _with_neighbours(x: Tensor) -> Tensor:
    """[..., columns, D] to [..., columns, 3 D]: the left neighbour, itself, and the right one."""
    padded = F.pad(x, (0, 0, 1, 1))
    return torch.cat([padded[..., :-2, :], x, padded[..., 2:, :]], dim=-1)
