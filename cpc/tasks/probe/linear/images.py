"""Frozen features of whole images, paired with their labels."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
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
from cpc.tasks.probe.linear.labelling import WIDE_PENALTIES, Labelling, Network
from cpc.tasks.probe.linear.store import Labelled

SUPERVISED_BATCH = 64


@dataclass(frozen=True)
class ImageLabelling(Labelling):
    plain, passes, most_dev_files = "pixels", 20, 10_000
    penalties = WIDE_PENALTIES

    def plain_network(self) -> Network:
        encoder = PixelEncoder()
        return Network(encoder, None, ImageCrops(encoder.patch, encoder.patch).view())

    def extract(
        self, network: Network, items: Integers, device: torch.device
    ) -> Iterator[tuple[int, Labelled]]:
        decoder = crops_for(network.view)
        batches = CentreBatches(
            self.shards, items, decoder, size=images_at_once(decoder.size, device)
        )
        for batch in _loaded(batches, range(len(batches)), device):
            own = batches.crops(batch.number).items
            with torch.no_grad():
                features = network(batch.inputs.to(device, non_blocking=True)).cpu()
            worst = int(features.isfinite().sum(dim=1).argmin())
            self.require_finite(features[worst], own[worst])
            yield len(own), Labelled(features, self._labels(own), torch.from_numpy(own))

    def training_batches(
        self, network: Network, items: Integers, *, seed: int
    ) -> Generator[tuple[Tensor, Tensor]]:
        size = min(len(items), SUPERVISED_BATCH)
        device = next(network.parameters()).device
        batches = Batches(self.shards, items, crops_for(network.view), batch_size=size, seed=seed)
        return self._augmented(batches, device, seed=[seed])

    def fresh_features(
        self, network: Network, items: Integers, device: torch.device, *, size: int, seed: int
    ) -> Generator[Labelled]:
        """This rank's share of endless random batches of up to `size`, each cropped afresh."""
        batches = Batches(
            self.shards,
            items,
            crops_for(network.view),
            batch_size=max(1, min(len(items), size) // ranks.count()),
            seed=seed,
            rank=ranks.rank(),
            world_size=ranks.count(),
        )
        for inputs, labels in self._augmented(batches, device, seed=[seed, ranks.rank()]):
            with torch.no_grad():
                pieces = inputs.split(images_at_once(inputs.shape[-1], device))
                features = [network(each) for each in pieces]
            yield Labelled(torch.cat(features), labels, torch.zeros_like(labels))

    def _augmented(
        self, batches: Batches, device: torch.device, *, seed: list[int]
    ) -> Generator[tuple[Tensor, Tensor]]:
        """Random crops, half of them mirrored."""
        rng = np.random.default_rng(seed)
        for batch in _loaded(batches, count(), device):
            inputs = batch.inputs.to(device, non_blocking=True)
            noise = torch.from_numpy(rng.random(len(inputs), np.float32)).to(device)
            yield mirror_some(inputs, noise), self._labels(batches.crops(batch.number).items)

    def _labels(self, items: Integers) -> Tensor:
        return torch.from_numpy(self.item_classes[items])


def _loaded(
    batches: Batches | CentreBatches, numbers: Iterable[int], device: torch.device
) -> Iterable[Batch]:
    if device.type != "cuda" or numbers == range(1):  # One batch cannot repay starting workers.
        return map(batches.__getitem__, numbers)
    workers = max(1, min(8, usable_cores() // min(ranks.count(), torch.cuda.device_count()) - 1))
    return Loader(batches, sampler=numbers, num_workers=workers, pin_memory=True)
