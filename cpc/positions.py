"""The positions of a sequence or a grid: which are padding, and the directions through them."""

from typing import NamedTuple

from torch import Tensor

from cpc.errors import InputError

PADDING = -1  # The segment number of a position that holds no data.


class Direction(NamedTuple):
    """A direction through the positions of a tensor [B, *S, ...]: an axis, forwards or back."""

    axis: int
    sign: int

    def turn(self, x: Tensor) -> Tensor:
        """Rearrange `x` so that this direction runs forwards along axis 1."""
        return (x.flip(self.axis) if self.sign < 0 else x).transpose(1, self.axis)

    def turn_back(self, x: Tensor) -> Tensor:
        """Undo `turn`."""
        x = x.transpose(1, self.axis)
        return x.flip(self.axis) if self.sign < 0 else x


# The first is down, which for a sequence is forwards. Then come right, up and left.
DIRECTIONS = Direction(1, 1), Direction(2, 1), Direction(1, -1), Direction(2, -1)


def require_directions(count: int) -> None:
    """Refuse a number of directions other than 1, 2 or 4."""
    if count not in (1, 2, 4):
        raise InputError(f"directions={count} must be 1, 2 or 4; change it.")
