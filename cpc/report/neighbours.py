"""Patches beside their nearest neighbours in latent space."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor

from cpc.data.decoders import ImageCrops
from cpc.data.loading.batches import CentreBatches
from cpc.errors import InputError
from cpc.models import ImageEncoder
from cpc.report.drawing import panels
from cpc.report.study import Run, Variant, picture_each
from cpc.runs.checkpoint import Checkpoint
from cpc.tasks.modalities.images import images_at_once

QUERIES, NEIGHBOURS = 6, 7
MOST_IMAGES, MOST_PIXELS = 2000, 2**22  # That are searched.


def patch_galleries(
    variants: list[Variant], data: Path | None, trust: Sequence[str]
) -> tuple[Figure | None, list[str]]:
    """One for the first run of each variant, and the reasons for any that cannot be drawn."""
    galleries, notes = picture_each(variants, lambda run: _gallery(run, data, trust), "patches")
    if not galleries:
        return None, notes
    across = 3 if len(galleries) > 2 else 2
    figure, axes = panels(len(galleries), across=across, height=7.5 / across)
    for each, (label, patches) in zip(axes, galleries, strict=True):
        each.imshow(_mosaic(patches), interpolation="none")
        each.set_title(label)
        each.set_axis_off()
    return figure, notes


def nearest(z: Tensor, queries: int, neighbours: int) -> tuple[Tensor, Tensor]:
    """For the middle patch of the first images of `z` [N, P, Dz], the closest of other images.

    Gives the image and the patch, each [queries, 1 + neighbours], starting with the query's own.
    """
    directions, middle = F.normalize(z - z.mean(dim=(0, 1)), dim=2), z.shape[1] // 2
    similarities, patches = (directions @ directions[:queries, middle].T).max(dim=1)
    similarities.fill_diagonal_(torch.inf)
    patches.fill_diagonal_(middle)
    images = similarities.topk(min(len(z), 1 + neighbours), dim=0).indices
    return images.T, patches.gather(0, images).T


def _gallery(run: Run, data: Path | None, trust: Sequence[str]) -> Tensor:
    """Patches [queries, 1 + neighbours, 3, side, side]."""
    shards, checkpoint = run.shards(data), Checkpoint.read(run.path)
    encoder = checkpoint.backbone(trust=trust).encoder
    if not isinstance(encoder, ImageEncoder) or not checkpoint.view:
        raise InputError("it has no patches; derive the encoder from cpc.models.ImageEncoder.")
    decoder = ImageCrops(**checkpoint.view)
    items = shards.items("test") if len(shards.items("test")) else shards.items("train")
    items = items[: min(MOST_IMAGES, max(2 * NEIGHBOURS, MOST_PIXELS // decoder.size**2))]
    images = CentreBatches(shards, items, decoder, size=len(items))[0].inputs
    with torch.no_grad():
        z = torch.cat([*map(encoder, images.split(images_at_once(decoder.size, images.device)))])
    chosen, patches = nearest(z.flatten(1, 2), QUERIES, NEIGHBOURS)
    return encoder.cut(images)[chosen, patches // z.shape[2], patches % z.shape[2]]


def _mosaic(patches: Tensor) -> np.ndarray:
    """One picture, with white gaps, and a wider one after the queries."""
    gap = max(1, patches.shape[-1] // 16)
    framed = F.pad(patches, (0, gap, 0, gap), value=255).permute(0, 3, 1, 4, 2)
    picture = framed.flatten(2, 3).flatten(0, 1).numpy()
    return np.insert(picture, [framed.shape[3]] * 3 * gap, 255, axis=1)
