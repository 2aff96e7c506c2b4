"""Frozen features of whole recordings, paired with their labels."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from cpc.data.audio import phones, waveforms
from cpc.data.decoders import AudioWindows
from cpc.data.loading.batches import Batches
from cpc.data.shards import Integers
from cpc.data.shards.manifest import NO_LABEL
from cpc.errors import InputError
from cpc.models import AudioEncoder, MFCCEncoder
from cpc.tasks.extraction import Piece, features_of_recordings
from cpc.tasks.probe.linear.labelling import WIDE_PENALTIES, Labelling, Network
from cpc.tasks.probe.linear.store import Labelled

Alignment = Literal["centre", "start"]
SUPERVISED_BATCH = 8


@dataclass(frozen=True)
class AudioLabelling(Labelling):
    alignment: Alignment = "centre"

    unit, plain, passes, most_dev_files = "frame", "mfcc", 3, np.inf
    penalties: ClassVar[tuple[float, ...]] = 1e-3, 1e-4, 1e-5, 1e-7

    def plain_network(self) -> Network:
        return Network(MFCCEncoder(), None, {})

    def frames_and_labels(
        self, item: int, encoder: AudioEncoder, *, start: int = 0
    ) -> tuple[Integers, Integers]:
        """Each label of `item`, and its frame when the audio is encoded from sample `start`."""
        length = (self.shards.index["length"][item] - start) // encoder.hop
        if self.task != "phone":
            return np.arange(length), np.full(length, self.item_classes[item])
        labels = phones.read(self.shards, item)
        if self.alignment == "centre":
            times = phones.label_centres(len(labels)) - encoder.first_centre
        else:
            times = np.arange(len(labels), dtype=np.float64) * phones.LABEL_HOP
        frames = np.rint((times - start) / encoder.hop).astype(np.int64)
        return np.minimum(frames, length - 1)[labels != NO_LABEL], labels[labels != NO_LABEL]

    def of_windows(
        self, items: Integers, starts: Integers, samples: int, encoder: AudioEncoder
    ) -> Tensor:
        """The label, or NO_LABEL, of each frame [items, frames] of crops from `starts`."""
        targets = np.full((len(items), samples // encoder.hop), NO_LABEL)
        for number in np.flatnonzero(self.is_labelled[items]):
            frames, labels = self.frames_and_labels(items[number], encoder, start=starts[number])
            inside = (frames >= 0) & (frames < targets.shape[1])
            targets[number, frames[inside]] = labels[inside]
        return torch.from_numpy(targets)

    def extract(
        self, network: Network, items: Integers, device: torch.device
    ) -> Iterator[tuple[int, Labelled]]:
        encoder, begun = _audio_encoder(network), dict[int, tuple[Integers, Integers]]()
        for item, first, features, is_last in self._pieces(network, items, device):
            frames, labels = begun.pop(item) if first else self.frames_and_labels(item, encoder)
            begun |= {} if is_last else {item: (frames, labels)}
            within = slice(*frames.searchsorted([first, first + len(features)]))
            chosen = features[torch.from_numpy(frames[within] - first)]
            own = torch.from_numpy(labels[within])
            yield is_last, Labelled(chosen, own, torch.full_like(own, item))

    def _pieces(
        self, network: Network, items: Integers, device: torch.device
    ) -> Iterator[Piece[int]]:
        encoder = _audio_encoder(network)
        lengths = dict(zip(items.tolist(), self.shards.index["length"][items], strict=True))
        read = partial(waveforms.read_blocks, self.shards)
        for piece in features_of_recordings(encoder, network.context, lengths, read, device):
            self.require_finite(piece.features, piece.recording)
            yield piece

    def training_batches(
        self, network: Network, items: Integers, *, seed: int
    ) -> Generator[tuple[Tensor, Tensor]]:
        encoder, decoder = _audio_encoder(network), AudioWindows()
        batches = Batches(self.shards, items, decoder, batch_size=SUPERVISED_BATCH, seed=seed)
        for crops in map(batches.crops, count()):
            # This keeps frames where they lie in the whole recording.
            crops = crops._replace(starts=crops.starts - crops.starts % encoder.hop)
            targets = self.of_windows(crops.items, crops.starts, decoder.window, encoder)
            yield decoder.decode(self.shards, crops), targets


class RecordingLabelling(AudioLabelling):
    """One class for each recording, whose features are the mean over its frames."""

    unit, passes, most_dev_files, penalties = "file", 20, 10_000, WIDE_PENALTIES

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


def _audio_encoder(network: Network) -> AudioEncoder:
    if not isinstance(network.encoder, AudioEncoder):
        raise InputError(
            f"{type(network.encoder).__name__} is no encoder of audio; give the checkpoint its own "
            "kind of data, or derive it from cpc.models.AudioEncoder."
        )
    return network.encoder
