"""Pairs the labels of prepared recordings with an encoder's frames."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from cpc.data.audio import phones
from cpc.data.shards import Integers, Shards
from cpc.data.shards.manifest import NO_LABEL
from cpc.models import AudioEncoder

# A phone label goes to the frame that is nearest in time, or to the frame of the same number.
Alignment = Literal["centre", "start"]


@dataclass(frozen=True)
class FrameLabels:
    """The labels of `task` in `shards`. A recording's own class labels all of its frames."""

    shards: Shards
    task: str
    alignment: Alignment = "centre"

    def of_recording(
        self, item: int, encoder: AudioEncoder, *, start: int = 0
    ) -> tuple[Integers, Integers]:
        """Return the frame of each label of `item`, when encoded from sample `start`, and it."""
        frame_count = (self.shards.index["length"][item] - start) // encoder.hop
        if self.task != "phone":
            return np.arange(frame_count), np.full(frame_count, self._item_classes[item])
        labels = phones.read(self.shards, item)
        if self.alignment == "centre":
            samples = phones.label_centres(len(labels)) - encoder.first_centre
        else:
            samples = np.arange(len(labels), dtype=np.float64) * phones.LABEL_HOP
        frames = np.rint((samples - start) / encoder.hop).astype(np.int64)
        is_known = labels != NO_LABEL
        return np.minimum(frames, frame_count - 1)[is_known], labels[is_known]

    def of_windows(
        self, items: Integers, starts: Integers, samples: int, encoder: AudioEncoder
    ) -> Tensor:
        """Return the label, or NO_LABEL, of each frame [items, frames] of crops from `starts`."""
        targets = np.full((len(items), samples // encoder.hop), NO_LABEL)
        for row in np.flatnonzero(self._is_labelled[items]):
            frames, labels = self.of_recording(items[row], encoder, start=starts[row])
            is_inside = (frames >= 0) & (frames < targets.shape[1])
            targets[row, frames[is_inside]] = labels[is_inside]
        return torch.from_numpy(targets)

    @cached_property
    def _item_classes(self) -> Integers:
        return self.shards.classes_of(self.task)

    @cached_property
    def _is_labelled(self) -> np.ndarray:
        return self.shards.has_labels(self.task)
