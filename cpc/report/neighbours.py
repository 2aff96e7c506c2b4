"""Shows patches of images beside their nearest neighbours in latent space."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor

from cpc.data.decoders import ImageCrops
from cpc.data.loading.batches import CentreBatches
from cpc.data.shards import Shards
from cpc.errors import InputError
from cpc.models import ImageEncoder
from cpc.report.drawing import label_panel, panels
from cpc.report.run import Run
from cpc.runs.checkpoint import Checkpoint
from cpc.tasks.modalities.images import crops_for, images_at_once

QUERIES = 6
NEIGHBOURS = 7
# The search covers at most this many images, and fewer if they would exceed this many pixels.
MOST_IMAGES = 2000
MOST_PIXELS = 2**22
WHITE = 255


def find_similar_patches(run: Run, data: Path | None, trust: Sequence[str]) -> Tensor:
    """Return query patches with their neighbours, as bytes [queries, 1 + neighbours, 3, H, W]."""
    shards = run.shards(data)
    checkpoint = Checkpoint.read(run.path)
    encoder = checkpoint.backbone(trust=trust).encoder
    if not isinstance(encoder, ImageEncoder) or not checkpoint.view:
        raise InputError("it has no patches; derive the encoder from cpc.models.ImageEncoder.")
    decoder = crops_for(checkpoint.view)
    images = _images_to_search(shards, decoder)
    batches = images.split(images_at_once(decoder.size, images.device))
    with torch.no_grad():
        z = torch.cat([encoder(batch) for batch in batches])  # [N, rows, columns, Dz]
    image_indices, patch_indices = nearest(z.flatten(1, 2), QUERIES, NEIGHBOURS)
    columns = z.shape[2]
    return encoder.cut(images)[image_indices, patch_indices // columns, patch_indices % columns]


def nearest(z: Tensor, queries: int, neighbours: int) -> tuple[Tensor, Tensor]:
    """Find the patches of other images that are closest to the middle patch of the first images.

    Args:
        z: The latents of N images with P patches each [N, P, Dz].
        queries: How many images give a query.
        neighbours: How many other images give their closest patch, for each query.

    Returns:
        The indices of the images, and of the patch in each. Both are [queries, 1 + neighbours],
        and a row starts with the query itself.
    """
    directions = F.normalize(z - z.mean(dim=(0, 1)), dim=2)
    middle = z.shape[1] // 2
    cosines = directions @ directions[:queries, middle].T  # [N, P, queries]
    best_cosines, best_patches = cosines.max(dim=1)
    best_cosines.fill_diagonal_(torch.inf)  # Each query comes first in its own row.
    best_patches.fill_diagonal_(middle)
    images = best_cosines.topk(min(len(z), 1 + neighbours), dim=0).indices
    return images.T, best_patches.gather(0, images).T


def draw_galleries(galleries: dict[str, Tensor]) -> Figure:
    """Draw a panel for each result of `find_similar_patches`, titled with its key."""
    across = 3 if len(galleries) > 2 else 2
    figure, all_axes = panels(len(galleries), across=across, height=7.5 / across + 0.3)
    for axes, (label, patches) in zip(all_axes, galleries.items(), strict=True):
        axes.imshow(_mosaic(patches), interpolation="none")
        label_panel(
            axes,
            title=label,
            subtitle="neighbours like their query are better",
            x="query, then its neighbours, nearest first",
            y="one query in each row",
        )
        axes.set(xticks=[], yticks=[], frame_on=False)
    return figure


def _images_to_search(shards: Shards, decoder: ImageCrops) -> Tensor:
    """Return central crops [N, 3, H, W] of test images, or of training images if there are none."""
    items = shards.items("test")
    if len(items) == 0:
        items = shards.items("train")
    count = min(MOST_IMAGES, max(2 * NEIGHBOURS, MOST_PIXELS // decoder.size**2))
    items = items[:count]
    return CentreBatches(shards, items, decoder, size=len(items))[0].inputs


def _mosaic(patches: Tensor) -> np.ndarray:
    """Tile patches [rows, columns, 3, H, W] into one picture, with a wide gap after the queries."""
    gap = max(1, patches.shape[-1] // 16)
    framed = F.pad(patches, (0, gap, 0, gap), value=WHITE)
    tiles = framed.permute(0, 3, 1, 4, 2)  # [rows, H, columns, W, 3]
    picture = tiles.flatten(2, 3).flatten(0, 1).numpy()
    after_queries = np.full(3 * gap, framed.shape[-1])
    return np.insert(picture, after_queries, WHITE, axis=1)
