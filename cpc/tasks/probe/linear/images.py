"""Frozen features of whole images, paired with their labels."""

from collections.abc import Generator, Iterable, Iterator
from itertools import count

import numpy as np
import torch
from torch import Tensor

from cpc import ranks
from cpc.data.decoders import ImageCrops
from cpc.data.loading.batches import Batch, Batches, CentreBatches
from cpc.data.loading.loader import Loader
from cpc.data.shards import Integers
from cpc.hardware import usable_cores
from cpc.models import PixelEncoder
from cpc.models.augmentation import mirror_some
from cpc.tasks.modalities.images import crops_for, images_at_once
from cpc.tasks.probe.linear.extractor import FeatureExtractor
from cpc.tasks.probe.linear.labelling import Labelling
from cpc.tasks.probe.linear.store import LabelledFeatures

SUPERVISED_BATCH_SIZE = 64
MAX_LOADER_WORKERS = 8


class ImageLabelling(Labelling):
    """One class for each image, whose features are the mean over its grid of patches."""

    fixed_baseline = "pixels"
    reports_top5 = True
    reports_neighbours = True

    def fixed_extractor(self) -> FeatureExtractor:
        """Return the extractor of raw pixels, from a thumbnail of the central square."""
        encoder = PixelEncoder()
        return FeatureExtractor(encoder, None, ImageCrops(encoder.patch, encoder.patch).view())

    def extract(
        self, extractor: FeatureExtractor, items: Integers, device: torch.device
    ) -> Iterator[tuple[int, LabelledFeatures]]:
        """Yield one row of features for the central crop of each image."""
        decoder = crops_for(extractor.view)
        batch_size = images_at_once(decoder.size, device)
        batches = CentreBatches(self.shards, items, decoder, size=batch_size)
        for batch in _load(batches, range(len(batches)), device):
            images = batches.crops(batch.number).items
            with torch.no_grad():
                features = extractor(batch.inputs.to(device, non_blocking=True)).cpu()
            # If any row is not finite, then the row with the fewest finite values is not.
            worst = int(features.isfinite().sum(dim=1).argmin())
            self.require_finite(features[worst], images[worst])
            piece = LabelledFeatures(features, self._labels(images), torch.from_numpy(images))
            yield len(images), piece

    def training_batches(
        self, extractor: FeatureExtractor, items: Integers, *, seed: int
    ) -> Generator[tuple[Tensor, Tensor]]:
        """Yield endless random crops [B, 3, size, size], with their labels [B]."""
        batch_size = min(len(items), SUPERVISED_BATCH_SIZE)
        device = next(extractor.parameters()).device
        decoder = crops_for(extractor.view)
        batches = Batches(self.shards, items, decoder, batch_size=batch_size, seed=seed)
        return self._augmented(batches, device, seed=[seed])

    def augmented_features(
        self,
        extractor: FeatureExtractor,
        items: Integers,
        device: torch.device,
        *,
        batch_size: int,
        seed: int,
    ) -> Generator[LabelledFeatures]:
        """Yield this rank's share of endless batches of the features of new random crops."""
        batches = Batches(
            self.shards,
            items,
            crops_for(extractor.view),
            batch_size=max(1, min(len(items), batch_size) // ranks.count()),
            seed=seed,
            rank=ranks.rank(),
            world_size=ranks.count(),
        )
        for inputs, labels in self._augmented(batches, device, seed=[seed, ranks.rank()]):
            with torch.no_grad():
                chunks = inputs.split(images_at_once(inputs.shape[-1], device))
                features = [extractor(chunk) for chunk in chunks]
            # Training does not read the rows' items.
            yield LabelledFeatures(torch.cat(features), labels, torch.zeros_like(labels))

    def _augmented(
        self, batches: Batches, device: torch.device, *, seed: list[int]
    ) -> Generator[tuple[Tensor, Tensor]]:
        """Yield the random crops of `batches` with their labels, and mirror half of the crops."""
        rng = np.random.default_rng(seed)
        for batch in _load(batches, count(), device):
            inputs = batch.inputs.to(device, non_blocking=True)
            noise = torch.from_numpy(rng.random(len(inputs), np.float32)).to(device)
            yield mirror_some(inputs, noise), self._labels(batches.crops(batch.number).items)

    def _labels(self, items: Integers) -> Tensor:
        return torch.from_numpy(self.item_labels[items])


def _load(
    batches: Batches | CentreBatches, numbers: Iterable[int], device: torch.device
) -> Iterable[Batch]:
    """Decode the batches with these `numbers`, in worker processes if they feed a GPU."""
    is_single_batch = numbers == range(1)  # One batch cannot recoup the cost of starting workers.
    if device.type != "cuda" or is_single_batch:
        return map(batches.__getitem__, numbers)
    cores_per_rank = usable_cores() // min(ranks.count(), torch.cuda.device_count())
    workers = max(1, min(MAX_LOADER_WORKERS, cores_per_rank - 1))
    return Loader(batches, sampler=numbers, num_workers=workers, pin_memory=True)
