"""Frozen features of whole recordings, paired with their labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from cpc.data import audio, phones
from cpc.data.shards import Integers, Shards
from cpc.errors import InputError
from cpc.models import AudioEncoder, Context
from cpc.models.backbone import encode_in_chunks
from cpc.tasks.probe.store import Labelled

Task = Literal["phone", "speaker"]
Alignment = Literal["centre", "start"]
UNLABELLED = -1
BATCH_SECONDS = 500  # Many recordings side by side keep a recurrent network busy...
CHUNK_SECONDS = 20  # ...and a short stretch of them at a time keeps activations small.


@dataclass(frozen=True)
class Labelling:
    shards: Shards
    task: Task
    alignment: Alignment = "centre"

    def __post_init__(self) -> None:
        if self.task not in self.shards.manifest.classes:
            raise InputError(
                f"{self.shards.folder} has no {self.task} labels; prepare it with --alignments."
            )
        if self.classes < 2:
            raise InputError(f"{self.shards.folder} has a single {self.task}; a probe needs two.")

    @property
    def classes(self) -> int:
        return len(self.shards.manifest.classes[self.task])

    def items(self, split: str) -> Integers:
        """The items of `split` that have labels."""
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
        count = (row["length"] - start) // encoder.hop
        if self.task == "speaker":
            return np.arange(count), np.full(count, row["group"])
        labels = phones.read(self.shards, item)
        if self.alignment == "centre":
            times = phones.label_centres(len(labels)) - encoder.first_centre
        else:
            times = np.arange(len(labels), dtype=np.float64) * phones.LABEL_HOP
        frames = np.rint((times - start) / encoder.hop).astype(np.int64)
        return np.minimum(frames, count - 1), labels

    def of_windows(
        self, items: Integers, starts: Integers, samples: int, encoder: AudioEncoder
    ) -> torch.Tensor:
        """The label, or UNLABELLED, of each frame [items, frames] of crops from `starts`."""
        targets = np.full((len(items), samples // encoder.hop), UNLABELLED)
        for number in np.flatnonzero(self._has_labels(items)):
            frames, labels = self.frames_and_labels(items[number], encoder, start=starts[number])
            inside = (frames >= 0) & (frames < targets.shape[1])
            targets[number, frames[inside]] = labels[inside]
        return torch.from_numpy(targets)


def extract(
    encoder: AudioEncoder,
    context: Context | None,
    labelling: Labelling,
    items: Integers,
    device: torch.device,
) -> Iterator[Labelled]:
    """Yield c, or z if there is no `context`, for the labelled frames of one item at a time."""
    shards = labelling.shards
    lengths = np.maximum(shards.index["length"], encoder.hop)
    longest_first = items[np.argsort(-lengths[items], kind="stable")]
    while len(longest_first):
        samples = int(lengths[longest_first[0]])
        size = max(1, BATCH_SECONDS * audio.SAMPLE_RATE // samples)
        batch, longest_first = longest_first[:size], longest_first[size:]
        waveforms = torch.from_numpy(
            audio.read_windows(shards, batch, np.zeros_like(batch), samples)
        )
        frames = max(16, CHUNK_SECONDS * audio.SAMPLE_RATE // (encoder.hop * len(batch)))
        with torch.no_grad():
            chunks = encode_in_chunks(encoder, context, waveforms.to(device), frames=frames)
            features = torch.cat(list(chunks), dim=1).cpu()
        for item, sequence in zip(batch.tolist(), features, strict=True):
            chosen, labels = map(torch.from_numpy, labelling.frames_and_labels(item, encoder))
            if not (picked := sequence[chosen]).sum().isfinite():
                raise InputError(f"features of {shards.name(item)} are not finite; retrain.")
            yield Labelled(picked, labels)
