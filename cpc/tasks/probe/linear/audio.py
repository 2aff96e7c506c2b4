"""Frozen features of whole recordings, paired with their labels."""

from collections.abc import Generator, Iterator
from functools import cached_property, partial
from itertools import count
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from cpc.data.audio import waveforms
from cpc.data.decoders import AudioWindows
from cpc.data.loading.batches import Batches
from cpc.data.shards import Integers
from cpc.models import MFCCEncoder
from cpc.tasks.modalities import Piece
from cpc.tasks.modalities.audio import as_audio_encoder
from cpc.tasks.modalities.frame_labels import FrameLabels
from cpc.tasks.modalities.recordings import features_of_recordings
from cpc.tasks.probe.linear.labelling import WIDE_PENALTIES, Labelling, Network
from cpc.tasks.probe.linear.store import Labelled

SUPERVISED_BATCH = 8


class FrameLabelling(Labelling):
    plain, passes, most_dev_files = "mfcc", 3, np.inf
    penalties: ClassVar[tuple[float, ...]] = 1e-3, 1e-4, 1e-5, 1e-7

    @cached_property
    def frame_labels(self) -> FrameLabels:
        return FrameLabels(self.shards, self.task, self.settings.alignment or "centre")

    def plain_network(self) -> Network:
        return Network(MFCCEncoder(), None, {})

    def extract(
        self, network: Network, items: Integers, device: torch.device
    ) -> Iterator[tuple[int, Labelled]]:
        encoder, begun = as_audio_encoder(network.encoder), dict[int, tuple[Integers, Integers]]()
        for item, first, features, is_last in self._pieces(network, items, device):
            frames, labels = (
                begun.pop(item) if first else self.frame_labels.of_recording(item, encoder)
            )
            begun |= {} if is_last else {item: (frames, labels)}
            within = slice(*frames.searchsorted([first, first + len(features)]))
            chosen = features[torch.from_numpy(frames[within] - first)]
            own = torch.from_numpy(labels[within])
            yield is_last, Labelled(chosen, own, torch.full_like(own, item))

    def _pieces(
        self, network: Network, items: Integers, device: torch.device
    ) -> Iterator[Piece[int]]:
        encoder = as_audio_encoder(network.encoder)
        lengths = dict(zip(items.tolist(), self.shards.index["length"][items], strict=True))
        read = partial(waveforms.read_blocks, self.shards)
        for piece in features_of_recordings(encoder, network.context, lengths, read, device):
            self.require_finite(piece.features, piece.source)
            yield piece

    def training_batches(
        self, network: Network, items: Integers, *, seed: int
    ) -> Generator[tuple[Tensor, Tensor]]:
        encoder, decoder = as_audio_encoder(network.encoder), AudioWindows()
        batches = Batches(self.shards, items, decoder, batch_size=SUPERVISED_BATCH, seed=seed)
        for crops in map(batches.crops, count()):
            # This keeps frames where they lie in the whole recording.
            crops = crops._replace(starts=crops.starts - crops.starts % encoder.hop)
            targets = self.frame_labels.of_windows(
                crops.items, crops.starts, decoder.window, encoder
            )
            yield decoder.decode(self.shards, crops), targets


class RecordingLabelling(FrameLabelling):
    """One class for each recording, whose features are the mean over its frames."""

    passes, most_dev_files, penalties = 20, 10_000, WIDE_PENALTIES

    def extract(
        self, network: Network, items: Integers, device: torch.device
    ) -> Iterator[tuple[int, Labelled]]:
        sums: dict[int, Tensor] = {}
        for item, first, features, is_last in self._pieces(network, items, device):
            sums[item] = sums.get(item, 0) + features.sum(dim=0, dtype=torch.float64)
            if is_last:
                mean = (sums.pop(item) / max(1, first + len(features))).float()
                label = self.item_classes[item]
                yield 1, Labelled(mean[None], torch.tensor([label]), torch.tensor([item]))
