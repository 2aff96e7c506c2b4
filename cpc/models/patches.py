"""What all encoders of images share: cutting an image into a grid of patches."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from cpc.errors import InputError, require_positive
from cpc.models.augmentation import PATCH_NOISE, Augmentation, luma, mirror_some
from cpc.models.interfaces import Encoder


class ImageEncoder(Encoder):
    """Turns images [B, 3, H, W] into latents [B, rows, columns, Dz], each from one patch alone.

    Args:
        dim: The width of z.
        patch: The side of a patch, in pixels.
        stride: The distance between neighbouring patches.
        greyscale: Show the network no colour, in training or after it.
    """

    time_axis = 2  # The first direction runs down the rows.

    def __init__(
        self,
        *,
        dim: int,
        patch: int = 64,
        stride: int = 32,
        greyscale: bool = False,
        **augmentation: Any,
    ) -> None:
        super().__init__(dim=dim)
        require_positive(patch=patch, stride=stride)
        self.patch = patch
        self.stride = stride
        self.colours = 1 if greyscale else 3
        self.overlap = (patch - 1) // stride
        self.augmentation = Augmentation(**augmentation)
        if self.augmentation.trim >= patch:
            raise InputError(f"trim={self.augmentation.trim} leaves nothing of a patch; lower it.")

    @abstractmethod
    def encode(self, patches: Tensor) -> Tensor:
        """Map `patches` [N, colours, patch, patch], centred on 0, to [N, Dz]."""

    def forward(self, inputs: Tensor) -> Tensor:
        """Map images [B, 3, H, W] to z [B, rows, columns, Dz]."""
        return self._latents(self._scaled(self.cut(inputs)))

    def check(self, inputs: Tensor) -> None:
        """Refuse images that were normalised, or that are floats up to 255."""
        if inputs.is_floating_point() and ((inputs - 0.5).abs() > 0.75).any():
            raise InputError("the images go far past 0 to 1; pass uint8, and normalise nothing.")

    def noise_dim(self, inputs: Tensor) -> int:
        """Ask for one random number for each image, and several for each patch."""
        return 1 + self.cut(inputs).shape[1:3].numel() * PATCH_NOISE

    def training_views(self, inputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Augment each patch, and use its latent both as a target and for the context."""
        uniform = torch.special.ndtr(noise)
        if self.augmentation.flip == "image":
            inputs = mirror_some(inputs, uniform[:, 0])
        grid = self._scaled(self.cut(inputs))
        with torch.autocast(inputs.device.type, enabled=False):
            patches = self.augmentation(grid.flatten(0, 2), uniform[:, 1:].reshape(-1, PATCH_NOISE))
        z = self._latents(patches.view_as(grid))
        return z, z

    def cut(self, images: Tensor) -> Tensor:
        """Return a view [B, rows, columns, 3, patch, patch] of the patches of `images`."""
        is_pixels = images.dtype == torch.uint8 or images.is_floating_point()
        has_shape = images.ndim == 4 and images.shape[1] == 3
        if not (is_pixels and has_shape and min(images.shape[2:]) >= self.patch):
            raise InputError(
                f"the images are {images.dtype} {list(images.shape)}; pass uint8, or floats in 0 "
                f"to 1, shaped [batch, 3, height, width], with sides of at least {self.patch}."
            )
        rows = images.unfold(2, self.patch, self.stride)
        return rows.unfold(3, self.patch, self.stride).movedim(1, 3)

    def _scaled(self, grid: Tensor) -> Tensor:
        if grid.is_floating_point():
            return grid.contiguous()
        dtype = next((weight.dtype for weight in self.parameters()), torch.float32)
        return grid.to(dtype, memory_format=torch.contiguous_format).div_(255)

    def _latents(self, grid: Tensor) -> Tensor:
        patches = grid.flatten(0, 2)
        patches = luma(patches) if self.colours == 1 else patches
        # Fixed constants: statistics of the image would link its patches.
        z = self.encode(((patches - 0.5) * 4).contiguous(memory_format=torch.channels_last))
        if z.shape != (len(patches), self.dim):
            raise InputError(
                f"{type(self).__name__}.encode gave {list(z.shape)} for {len(patches)} patches; "
                f"return one vector of dim={self.dim} for each."
            )
        return z.reshape(*grid.shape[:3], self.dim)


class PixelEncoder(ImageEncoder):
    """The pixel baseline: a patch's own values. It has nothing to learn."""

    def __init__(self, *, side: int = 16) -> None:
        super().__init__(dim=3 * side**2, patch=side, stride=side)

    def encode(self, patches: Tensor) -> Tensor:
        """Flatten each patch."""
        return patches.flatten(1)
