"""Labelled features on disk, so that memory stays the same for one hour or a hundred."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import torch
from torch import Tensor

BLOCK_FRAMES = 32  # Read together, since one read a frame would be too slow.
BUFFER_FRAMES = 2**16  # Shuffled together.


class Labelled(NamedTuple):
    features: Tensor  # [frames, dim]
    labels: Tensor  # [frames]


class FeatureStore:
    """Rows of float32 in `file`, each a frame's features and then its label."""

    def __init__(self, file: BinaryIO, pieces: Iterable[Labelled]) -> None:
        self._file, self.frames, self.dim = file, 0, 0
        for features, labels in pieces:
            file.write(torch.cat([features.float(), labels[:, None].float()], dim=1).numpy().data)
            self.frames += len(labels)
            self.dim = features.shape[1]

    def buffers(self, generator: torch.Generator) -> Iterator[Labelled]:
        """Every frame once, in a random order, in large pieces of even size."""
        blocks = torch.randperm(-(self.frames // -BLOCK_FRAMES), generator=generator)
        row_bytes = 4 * (self.dim + 1)
        for chosen in blocks.tensor_split(-(self.frames // -BUFFER_FRAMES)):
            rows = torch.empty(len(chosen) * BLOCK_FRAMES, self.dim + 1)
            memory, filled = rows.numpy().data.cast("B"), 0
            for block in sorted(chosen.tolist()):
                self._file.seek(block * BLOCK_FRAMES * row_bytes)
                filled += self._file.readinto(memory[filled : filled + BLOCK_FRAMES * row_bytes])  # type: ignore[attr-defined]
            rows = rows.index_select(0, torch.randperm(filled // row_bytes, generator=generator))
            yield Labelled(rows[:, :-1], rows[:, -1].long())

    def batches(self, size: int, generator: torch.Generator) -> Iterator[Labelled]:
        """Shuffled batches of about `size`, without end."""
        while True:
            for features, labels in self.buffers(generator):
                count = max(1, len(labels) // size)
                yield from map(Labelled, features.tensor_split(count), labels.tensor_split(count))
