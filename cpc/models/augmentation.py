"""Random changes to patches, batched, as functions of noise that the caller draws."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.errors import InputError

LUMA = (0.299, 0.587, 0.114)
PATCH_NOISE = 13  # Uniform numbers that each patch takes.


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """All but `flip="image"` is drawn separately for each patch. The defaults change nothing.

    Args:
        flip: Mirror half of the images, or half of the patches.
        trim: Take a square this many pixels smaller from anywhere in a patch, and pad it back.
        zoom: Magnify a part of the patch that is up to this share narrower, and lower.
        rotate: Turn by up to this many degrees.
        jitter: Scale brightness, contrast and saturation by up to this share.
        hue: Turn hues by up to this share of the colour circle.
        grey: The chance of losing all colour.
        one_channel: The chance of keeping just one of red, green and blue.
    """

    flip: Literal["none", "image", "patch"] = "none"
    trim: int = 0
    zoom: float = 0.0
    rotate: float = 0.0
    jitter: float = 0.0
    hue: float = 0.0
    grey: float = 0.0
    one_channel: float = 0.0

    def __post_init__(self) -> None:
        limits = {"trim": math.inf, "zoom": 0.9, "rotate": 180, "hue": 0.5}
        for name, value in vars(self).items():
            if name != "flip" and not 0 <= value <= limits.get(name, 1):
                raise InputError(
                    f"{name}={value} must be in 0 to {limits.get(name, 1)}; change it."
                )
        if self.flip not in ("none", "image", "patch"):
            raise InputError(f"flip={self.flip!r} is unknown; choose from none, image, patch.")

    def __call__(self, patches: Tensor, noise: Tensor) -> Tensor:
        """Change `patches` [N, 3, P, P] in 0 to 1, given uniform `noise` [N, PATCH_NOISE].

        A patch is made from its own pixels alone.
        """
        flip, geometry, colours = noise.to(patches.dtype).split([1, 5, 7], dim=1)
        if self.flip == "patch":
            patches = mirror_some(patches, flip[:, 0])
        if self.jitter or self.hue or self.grey or self.one_channel:
            patches = self._recolour(patches, colours)
        if self.trim or self.zoom or self.rotate:
            patches = self._warp(patches, geometry)
        return patches

    def _recolour(self, patches: Tensor, noise: Tensor) -> Tensor:
        """All the changes are linear in a pixel's colour, so they make one matrix a patch."""
        brightness, contrast, saturation, hue, grey, single, channel = noise.T[..., None, None]
        brightness, contrast, saturation = (
            1 + self.jitter * (2 * each - 1) for each in (brightness, contrast, saturation)
        )
        identity = torch.eye(3, dtype=noise.dtype, device=noise.device)
        to_grey = luma(identity[..., None, None]).view(1, 3)
        to_colour = identity - to_grey
        quarter_turn = (identity.roll(1, 0) - identity.roll(-1, 0)) / math.sqrt(3)
        angle = 2 * math.pi * self.hue * (2 * hue - 1)
        turned = (angle.cos() * identity + angle.sin() * (to_colour @ quarter_turn)) @ to_colour
        matrix = to_grey + saturation * (grey >= self.grey) * turned
        kept = torch.arange(3, device=noise.device) == (3 * channel).floor().clamp(max=2)
        matrix = matrix.where(single >= self.one_channel, kept.to(matrix.dtype)) * brightness
        pixels = patches.flatten(2)
        level = (matrix @ pixels.mean(dim=2, keepdim=True)).mean(dim=1, keepdim=True)
        changed = torch.baddbmm(level * (1 - contrast), matrix * contrast, pixels)
        return changed.clamp_(0, 1).view_as(patches)

    def _warp(self, patches: Tensor, noise: Tensor) -> Tensor:
        side = patches.shape[-1]
        sizes, places, turn = noise.split(2, dim=1)
        scale = 1 - self.zoom * sizes
        # In these units the patch spans -1 to 1. The trim moves by whole pixels, to blur nothing.
        pixels = (places * (self.trim + 1)).floor().clamp(max=self.trim) - self.trim // 2
        shift = 2 * pixels / side + (1 - scale) * (2 * places - 1)
        angle = math.radians(self.rotate) * (2 * turn - 1)
        rotation = torch.cat([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=1)
        affine = torch.cat([rotation.view(-1, 2, 2) * scale[:, None], shift[..., None]], dim=2)
        grid = F.affine_grid(affine, list(patches.shape), align_corners=False)
        warped = F.grid_sample(patches, grid, padding_mode="reflection", align_corners=False)
        if not self.trim:
            return warped
        inside = torch.arange(side, device=patches.device) - self.trim // 2
        is_inside = (inside >= 0) & (inside < side - self.trim)
        return warped.where(is_inside & is_inside[:, None], 0.5)


def mirror_some(images: Tensor, noise: Tensor) -> Tensor:
    """Mirror those of `images` [N, C, H, W] whose uniform `noise` [N] is over a half."""
    return images.flip(3).where(noise[:, None, None, None] > 0.5, images)


def luma(images: Tensor) -> Tensor:
    """[N, 3, H, W] to [N, 1, H, W]."""
    red, green, blue = images.split(1, dim=1)
    grey: Tensor = LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
    return grey
