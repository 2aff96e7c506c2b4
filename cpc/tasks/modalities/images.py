"""Images: square crops, encoded as a grid of patches."""

from collections.abc import Iterator, Mapping
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpc.data.decoders import ImageCrops
from cpc.data.files.folders import work_ahead
from cpc.data.files.items import Item
from cpc.data.images import finding, pixels
from cpc.errors import InputError
from cpc.models import Backbone, ImageEncoder
from cpc.tasks.modalities.interface import Modality
from cpc.tasks.modalities.reader import FileReader, Piece, ReportFailure, describe_failure

# The images that are encoded together have about this many pixels in all.
CPU_PIXELS = 2**16
GPU_PIXELS = 2**22


class Images(Modality):
    """Photographs and other pictures."""

    encoder_type = ImageEncoder
    example_unit = "images"
    position_unit = "patches"

    def view_of(self, inputs: Tensor) -> dict[str, int]:
        """Take `inputs` [B, 3, H, W] to be whole images, scaled to their shorter side."""
        side = min(inputs.shape[2:])
        return ImageCrops(size=side, resize=side).view()

    def reader(self, model: Backbone, view: dict[str, int], device: torch.device) -> FileReader:
        """Return a reader of image files."""
        return ImageReader(model, crops_for(view).view(), device)


class ImageReader(FileReader):
    """Encodes the central crop of each image, at the scale of training."""

    modality = "images"
    suffixes = finding.SUFFIXES
    default_features = "z"

    def about(self) -> dict[str, Any]:
        """Give the size of the crop, and of the image that it is cut from."""
        return {"central_crop": self.view}

    def pieces(
        self, sources: Mapping[str, Path], features: str, fail: ReportFailure
    ) -> Iterator[Piece[str]]:
        """Yield one grid [rows, columns, dim] for each image."""
        batch_size = images_at_once(self.view["size"], self.device)
        for batch in batched(self._central_crops(sources, fail), batch_size):
            names, crops = zip(*batch, strict=True)
            inputs = torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2)
            grids = self.model.encoder(inputs.to(self.device))
            if features == "c":
                grids, _ = self.model.context(grids)
            for name, grid in zip(names, grids.cpu(), strict=True):
                yield Piece(name, 0, grid, is_last=True)

    def _central_crops(
        self, sources: Mapping[str, Path], fail: ReportFailure
    ) -> Iterator[tuple[str, pixels.Pixels]]:
        def central_crop(name: str) -> pixels.Pixels:
            content = finding.read_image(sources[name].parent, Item(name, sources[name].name))
            return pixels.crop(content, **self.view, place=(0.5, 0.5))

        for name, job in work_ahead(central_crop, list(sources), quiet=True):
            try:
                yield name, job.result()
            except InputError as error:
                fail(name, f"{error}; save it again as JPEG or PNG")
            except OSError as error:
                fail(name, describe_failure(sources[name], error))


def crops_for(view: dict[str, int]) -> ImageCrops:
    """Return the decoder of a checkpoint's `view`, or refuse one that is not of images."""
    if view.keys() != {"size", "resize"}:
        raise InputError("the checkpoint was not trained on images; give it its own kind of data.")
    return ImageCrops(**view)


def images_at_once(side: int, device: torch.device) -> int:
    """Return how many square images of `side` pixels to encode together on `device`."""
    return max(1, (CPU_PIXELS if device.type == "cpu" else GPU_PIXELS) // side**2)
