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
FACTORS = {"shape": 3, "scale": 6, "rotation": 40, "x": 32, "y": 32}  # The values that each takes.


class Sprites(ABC):
    classes: Tensor  # [N, factors]: which value of each factor.

    @abstractmethod
    def images(self, items: Tensor) -> Tensor:
        """[items, 1, SIDE, SIDE], of 0 and 1."""


class Rendered(Sprites):
    """Every combination of the factors once, drawn when it is asked for."""

    def __init__(self) -> None:
        self.classes = torch.cartesian_prod(*map(torch.arange, FACTORS.values()))

    def images(self, items: Tensor) -> Tensor:
        shape, scale, rotation, x, y = self.classes[items].T[..., None, None]
        radius, angle = 6 + 1.2 * scale, 2 * math.pi * rotation / 39
        pixels = torch.arange(SIDE) + 0.5
        across, down = (pixels - 16.5 - x) / radius, (pixels[:, None] - 16.5 - y) / radius
        u = across * angle.cos() + down * angle.sin()
        v = across * angle.sin() - down * angle.cos()
        square = torch.maximum(u.abs(), v.abs()) < 0.9
        ellipse = (u / 1.25).square() + (v / 0.7).square() < 1
        heart = u.square() + (1.25 * v + 0.45 - 0.9 * u.abs().sqrt()).square() < 1
        return square.where(shape == 0, ellipse.where(shape == 1, heart))[:, None].float()


class Official(Sprites):
    """dSprites (Matthey et al. 2017). Its `metadata` is pickled, and is never read."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            try:
                arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
                classes, images = arrays["latents_classes"][:, 1:], arrays["imgs"]  # 0 is colour.
                self.classes = torch.from_numpy(classes.astype(np.int64))
                self._bits = np.packbits(images.reshape(len(classes), SIDE * SIDE), axis=1)
                if not ((classes >= 0) & (classes < list(FACTORS.values()))).all():
                    raise ValueError
            except (zipfile.BadZipFile, zlib.error, LookupError, ValueError, TypeError) as error:
                raise InputError(
                    f"{path} is no whole dSprites file; give the official .npz, or leave it out."
                ) from error

    def images(self, items: Tensor) -> Tensor:
        pixels = np.unpackbits(self._bits[items.numpy()], axis=1)
        return torch.from_numpy(pixels).view(-1, 1, SIDE, SIDE).float()
