"""Frozen features of whole recordings, paired with their labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cpc.data import audio, phones
from cpc.data.batches import Batches
from cpc.data.decoders import AudioWindows
from cpc.data.shards import Integers
from cpc.errors import InputError
from cpc.models import AudioEncoder, MFCCEncoder
from cpc.models.backbone import encode_in_chunks
from cpc.tasks.probe.labelling import UNLABELLED, Labelling, Network
from cpc.tasks.probe.store import Labelled

Alignment = Literal["centre", "start"]
SUPERVISED_BATCH = 8
BATCH_SECONDS = 500  # Many recordings side by side keep a recurrent network busy...
CHUNK_SECONDS = 20  # ...and a short stretch of them at a time keeps activations small.


@dataclass(frozen=True)
class AudioLabelling(Labelling):
    alignment: Alignment = "centre"

    unit, plain, passes, most_dev_files = "frame", "mfcc", 3, np.inf
    penalties = 1e-3, 1e-4, 1e-5, 1e-7

    def plain_network(self) -> Network:
        return Network(MFCCEncoder(), None, {})

    def items(self, split: str) -> Integers:
        items = self.shards.items(split)
        return items[self._has_labels(items)]

    def _has_labels(self, items: Integers) -> NDArray[np.bool_]:
        sizes = self.shards.index[f"{phones.PHONES}_size"][items]
        return np.logical_or(sizes > 0, self.task == "speaker")

    def frames_and_labels(
        self, item: int, encoder: AudioEncoder, *, start: int = 0
    ) -> tuple[Integers, Integers]:
        """Each label of `item`, and its frame when the audio is encoded from sample `start`."""
        row = self.shards.index[item]
        length = (row["length"] - start) // encoder.hop
        if self.task == "speaker":
            return np.arange(length), np.full(length, row["group"])
        labels = phones.read(self.shards, item)
        if self.alignment == "centre":
            times = phones.label_centres(len(labels)) - encoder.first_centre
        else:
            times = np.arange(len(labels), dtype=np.float64) * phones.LABEL_HOP
        frames = np.rint((times - start) / encoder.hop).astype(np.int64)
        return np.minimum(frames, length - 1), labels

    def of_windows(
        self, items: Integers, starts: Integers, samples: int, encoder: AudioEncoder
    ) -> Tensor:
        """The label, or UNLABELLED, of each frame [items, frames] of crops from `starts`."""
        targets = np.full((len(items), samples // encoder.hop), UNLABELLED)
        for number in np.flatnonzero(self._has_labels(items)):
            frames, labels = self.frames_and_labels(items[number], encoder, start=starts[number])
            inside = (frames >= 0) & (frames < targets.shape[1])
            targets[number, frames[inside]] = labels[inside]
        return torch.from_numpy(targets)

    def extract(
        self, network: Network, items: Integers, device: torch.device
    ) -> Iterator[tuple[int, Labelled]]:
        shards, encoder = self.shards, _audio_encoder(network)
        lengths = np.maximum(shards.index["length"], encoder.hop)
        longest_first = items[np.argsort(-lengths[items], kind="stable")]
        while len(longest_first):
            samples = int(lengths[longest_first[0]])
            size = max(1, BATCH_SECONDS * audio.SAMPLE_RATE // samples)
            batch, longest_first = longest_first[:size], longest_first[size:]
            waveforms = audio.read_windows(shards, batch, np.zeros_like(batch), samples)
            frames = max(16, CHUNK_SECONDS * audio.SAMPLE_RATE // (encoder.hop * len(batch)))
            with torch.no_grad():
                inputs = torch.from_numpy(waveforms).to(device)
                chunks = encode_in_chunks(encoder, network.context, inputs, frames=frames)
                features = torch.cat(list(chunks), dim=1).cpu()
            for item, sequence in zip(batch.tolist(), features, strict=True):
                chosen, labels = map(torch.from_numpy, self.frames_and_labels(item, encoder))
                self.require_finite(picked := sequence[chosen], item)
                yield 1, Labelled(picked, labels)

    def training_batches(
        self, network: Network, items: Integers, *, seed: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        encoder, decoder = _audio_encoder(network), AudioWindows()
        batches = Batches(self.shards, items, decoder, batch_size=SUPERVISED_BATCH, seed=seed)
        for crops in map(batches.crops, count()):
            # This keeps frames where they lie in the whole recording.
            crops = crops._replace(starts=crops.starts - crops.starts % encoder.hop)
            targets = self.of_windows(crops.items, crops.starts, decoder.window, encoder)
            yield decoder.decode(self.shards, crops), targets


def _audio_encoder(network: Network) -> AudioEncoder:
    if not isinstance(network.encoder, AudioEncoder):
        raise InputError(
            f"{type(network.encoder).__name__} is no encoder of audio; give the checkpoint its own "
            "kind of data, or derive it from cpc.models.AudioEncoder."
        )
    return network.encoder
