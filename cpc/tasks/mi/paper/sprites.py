"""White shapes on black, 64 pixels a side: the official dSprites file, or a rendering like it."""

import math
import zipfile
import zlib
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cpc.errors import InputError

SIDE = 64
# These are the generative factors, each with the number of values that it takes.
FACTORS = {"shape": 3, "scale": 6, "rotation": 40, "x": 32, "y": 32}


def rotation_angle(rotation: Tensor) -> Tensor:
    """Convert classes of the rotation factor to radians. The last class is a whole turn."""
    return 2 * math.pi * rotation / (FACTORS["rotation"] - 1)


class Sprites(ABC):
    """A data set of N sprites with known generative factors.

    Attributes:
        classes: Which value of each of FACTORS a sprite has, as integers [N, factors].
    """

    classes: Tensor

    @abstractmethod
    def images(self, indices: Tensor) -> Tensor:
        """Return the sprites at `indices` [B] as floats [B, 1, SIDE, SIDE], each 0 or 1."""


class RenderedSprites(Sprites):
    """One sprite for every combination of the factors, which is drawn when it is asked for."""

    def __init__(self) -> None:
        self.classes = torch.cartesian_prod(*(torch.arange(count) for count in FACTORS.values()))

    def images(self, indices: Tensor) -> Tensor:
        """Draw the squares, ellipses and hearts at `indices` [B], as [B, 1, SIDE, SIDE]."""
        shape, scale, rotation, x, y = self.classes[indices].T[..., None, None]
        radius = 6 + 1.2 * scale
        angle = rotation_angle(rotation)
        pixel_centres = torch.arange(SIDE) + 0.5
        across = (pixel_centres - 16.5 - x) / radius
        down = (pixel_centres[:, None] - 16.5 - y) / radius
        # Each pixel gets coordinates along the sprite's own axes, in units of its radius.
        u = across * angle.cos() + down * angle.sin()
        v = across * angle.sin() - down * angle.cos()

        square = torch.maximum(u.abs(), v.abs()) < 0.9
        ellipse = (u / 1.25).square() + (v / 0.7).square() < 1
        heart = u.square() + (1.25 * v + 0.45 - 0.9 * u.abs().sqrt()).square() < 1
        is_inside = torch.where(shape == 0, square, torch.where(shape == 1, ellipse, heart))
        return is_inside[:, None].float()


class OfficialSprites(Sprites):
    """The .npz file of dSprites (Matthey et al. 2017). Its pickled `metadata` is never read."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            try:
                arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
                classes = arrays["latents_classes"][:, 1:]  # Column 0 is the colour, always white.
                pixels = arrays["imgs"].reshape(len(classes), SIDE * SIDE)
                self.classes = torch.from_numpy(classes.astype(np.int64))
                self._packed_pixels = np.packbits(pixels, axis=1)
                if not ((classes >= 0) & (classes < list(FACTORS.values()))).all():
                    raise ValueError("A factor is out of range.")
            except (zipfile.BadZipFile, zlib.error, LookupError, ValueError, TypeError) as error:
                raise InputError(
                    f"{path} is not a complete dSprites file; give the official .npz, or leave it "
                    "out."
                ) from error

    def images(self, indices: Tensor) -> Tensor:
        """Unpack the stored sprites at `indices` [B], as [B, 1, SIDE, SIDE]."""
        pixels = np.unpackbits(self._packed_pixels[indices.numpy()], axis=1)
        return torch.from_numpy(pixels).view(-1, 1, SIDE, SIDE).float()
