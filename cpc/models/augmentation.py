"""Data augmentation for batches of image patches.

The caller draws the random numbers, so that a patch is augmented alike on any number of ranks.
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.errors import InputError

LUMA = (0.299, 0.587, 0.114)  # The weights of red, green and blue in a pixel's grey level.
NOISE_WIDTHS = (1, 5, 7)  # Uniform numbers that a patch takes for its flip, warp and colours.
PATCH_NOISE = sum(NOISE_WIDTHS)


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The random changes that an image encoder makes to its patches in training.

    Every change but `flip="image"` is drawn separately for each patch. The defaults change nothing.
    Image encoders take these options as their own keyword arguments.

    Args:
        flip: Mirror half of the images, or half of the patches.
        trim: Crop a square this many pixels smaller from anywhere in a patch, and pad it back.
        zoom: Magnify a part of the patch whose width and height are up to this fraction smaller.
        rotate: Rotate by up to this many degrees.
        jitter: Scale brightness, contrast and saturation by up to this fraction.
        hue: Shift hues by up to this fraction of the colour circle.
        grey: The probability of converting a patch to greyscale.
        one_channel: The probability of keeping just one of red, green and blue.

    Example:
        ```python
        import torch
        from cpc.models.augmentation import PATCH_NOISE, Augmentation

        augment = Augmentation(flip="patch", trim=4, jitter=0.4)
        patches = torch.rand(10, 3, 16, 16)
        assert augment(patches, torch.rand(10, PATCH_NOISE)).shape == (10, 3, 16, 16)
        ```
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
        limits = {
            "trim": math.inf,
            "zoom": 0.9,
            "rotate": 180,
            "jitter": 1,
            "hue": 0.5,
            "grey": 1,
            "one_channel": 1,
        }
        for name, limit in limits.items():
            value = getattr(self, name)
            if not 0 <= value <= limit:
                raise InputError(f"{name}={value} must be in 0 to {limit}; change it.")
        if self.flip not in ("none", "image", "patch"):
            raise InputError(f"flip={self.flip!r} is unknown; choose from none, image, patch.")

    def __call__(self, patches: Tensor, noise: Tensor) -> Tensor:
        """Augment `patches` [N, 3, P, P] in 0 to 1, given uniform `noise` [N, PATCH_NOISE].

        Each augmented patch is made from that patch's pixels alone.
        """
        flip_noise, warp_noise, colour_noise = noise.to(patches.dtype).split(NOISE_WIDTHS, dim=1)
        if self.flip == "patch":
            patches = mirror_some(patches, flip_noise[:, 0])
        if self.jitter or self.hue or self.grey or self.one_channel:
            patches = self._recolour(patches, colour_noise)
        if self.trim or self.zoom or self.rotate:
            patches = self._warp(patches, warp_noise)
        return patches

    def _recolour(self, patches: Tensor, noise: Tensor) -> Tensor:
        """Apply every change of colour. All are linear, so they make one 3 by 3 matrix a patch."""
        draws = noise.T[..., None, None]  # [7, N, 1, 1], to broadcast over the matrices
        brightness, contrast, saturation = 1 + self.jitter * _signed(draws[:3])
        hue_draw, grey_draw, one_channel_draw, channel_draw = draws[3:]

        # A pixel is its grey level plus a colour, and hue and saturation change only the colour.
        identity = torch.eye(3, dtype=noise.dtype, device=noise.device)
        to_grey = luma(identity[..., None, None]).view(1, 3)
        to_colour = identity - to_grey
        quarter_turn = (identity.roll(1, 0) - identity.roll(-1, 0)) / math.sqrt(3)
        angle = 2 * math.pi * self.hue * _signed(hue_draw)
        hue_rotation = angle.cos() * identity + angle.sin() * (to_colour @ quarter_turn)
        keeps_colour = grey_draw >= self.grey
        matrix = to_grey + saturation * keeps_colour * (hue_rotation @ to_colour)

        channel = (3 * channel_draw).floor().clamp(max=2)
        to_one_channel = (torch.arange(3, device=noise.device) == channel).to(matrix.dtype)
        keeps_all_channels = one_channel_draw >= self.one_channel
        matrix = matrix.where(keeps_all_channels, to_one_channel) * brightness

        # Contrast scales each value's distance from the mean of the recoloured patch.
        pixels = patches.flatten(2)
        mean = (matrix @ pixels.mean(dim=2, keepdim=True)).mean(dim=1, keepdim=True)
        recoloured = torch.baddbmm(mean * (1 - contrast), matrix * contrast, pixels)
        return recoloured.clamp_(0, 1).view_as(patches)

    def _warp(self, patches: Tensor, noise: Tensor) -> Tensor:
        """Apply the trim, the zoom and the rotation, as one affine map for each patch."""
        side = patches.shape[-1]
        zoom_draws, shift_draws, angle_draw = noise.split([2, 2, 1], dim=1)
        scale = 1 - self.zoom * zoom_draws
        # The trim moves by whole pixels, so that it blurs nothing.
        trim_pixels = (shift_draws * (self.trim + 1)).floor().clamp(max=self.trim) - self.trim // 2
        # In the units of `affine_grid`, the patch spans -1 to 1.
        shift = 2 * trim_pixels / side + (1 - scale) * _signed(shift_draws)
        angle = math.radians(self.rotate) * _signed(angle_draw)
        rotation = torch.cat([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=1)
        affine = torch.cat([rotation.view(-1, 2, 2) * scale[:, None], shift[..., None]], dim=2)
        grid = F.affine_grid(affine, list(patches.shape), align_corners=False)
        warped = F.grid_sample(patches, grid, padding_mode="reflection", align_corners=False)
        if not self.trim:
            return warped
        # The border around the trimmed square becomes mid-grey.
        index_in_square = torch.arange(side, device=patches.device) - self.trim // 2
        is_inside = (index_in_square >= 0) & (index_in_square < side - self.trim)
        return warped.where(is_inside & is_inside[:, None], 0.5)


def _signed(uniform: Tensor) -> Tensor:
    """Map noise that is uniform in 0 to 1 to noise that is uniform in -1 to 1."""
    return 2 * uniform - 1


def mirror_some(images: Tensor, noise: Tensor) -> Tensor:
    """Mirror those of `images` [N, C, H, W] whose uniform `noise` [N] is over a half."""
    return images.flip(3).where(noise[:, None, None, None] > 0.5, images)


def luma(images: Tensor) -> Tensor:
    """Convert RGB `images` [N, 3, H, W] to greyscale [N, 1, H, W]."""
    red, green, blue = images.split(1, dim=1)
    grey: Tensor = LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
    return grey
