"""Labelled features on disk, so that memory stays the same however large the data is."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import torch
from torch import Tensor

BLOCK_ROWS = 32  # Read together, since one read a row would be too slow.
BUFFER_ROWS, BUFFER_VALUES = 2**16, 2**26  # The most that are shuffled together.


class Labelled(NamedTuple):
    """A row is a frame or an image."""

    features: Tensor  # [rows, dim]
    labels: Tensor  # [rows]
    items: Tensor  # [rows], the item of the shards that each row is from


class FeatureStore:
    """Rows of float32 in `file`, each of features and then the bits of a label and an item."""

    def __init__(self, file: BinaryIO, pieces: Iterable[Labelled]) -> None:
        self._file, self.rows, self.dim = file, 0, 0
        self.label_counts: Counter[int] = Counter()
        for features, labels, items in pieces:
            numbers = torch.stack([labels, items], dim=1).int().view(torch.float32)
            file.write(torch.cat([features.float(), numbers], dim=1).numpy().data)
            self.label_counts.update(labels.tolist())
            self.rows += len(labels)
            self.dim = features.shape[1]
        self.buffer_rows = min(BUFFER_ROWS, BUFFER_VALUES // max(1, self.dim))

    def in_order(self, size: int) -> Iterator[Labelled]:
        for first in range(0, self.rows, size):
            yield _labelled(self._read([first], size))

    def buffers(self, generator: torch.Generator) -> Iterator[Labelled]:
        """Every row once, in a random order, in large pieces of even size."""
        blocks = torch.randperm(-(self.rows // -BLOCK_ROWS), generator=generator)
        for chosen in blocks.tensor_split(-(self.rows // -self.buffer_rows)):
            rows = self._read(sorted((chosen * BLOCK_ROWS).tolist()), BLOCK_ROWS)
            rows = rows.index_select(0, torch.randperm(len(rows), generator=generator))
            yield _labelled(rows)

    def batches(self, size: int, generator: torch.Generator) -> Iterator[Labelled]:
        """Shuffled batches of about `size`, without end."""
        while True:
            for buffer in self.buffers(generator):
                count = max(1, len(buffer.labels) // size)
                yield from map(Labelled, *(column.tensor_split(count) for column in buffer))

    def of_items(self, items: Tensor) -> Iterator[Labelled]:
        """The rows that are from `items`."""
        for piece in self.in_order(BLOCK_ROWS * 256):
            if (wanted := torch.isin(piece.items, items)).any():
                yield Labelled(*(column[wanted] for column in piece))

    def _read(self, firsts: list[int], size: int) -> Tensor:
        """Up to `size` rows from each of `firsts`."""
        rows, row_bytes = torch.empty(len(firsts) * size, self.dim + 2), 4 * (self.dim + 2)
        memory, filled = rows.numpy().data.cast("B"), 0
        for first in firsts:
            self._file.seek(first * row_bytes)
            filled += self._file.readinto(memory[filled : filled + size * row_bytes])  # type: ignore[attr-defined]
        return rows[: filled // row_bytes]


def _labelled(rows: Tensor) -> Labelled:
    labels, items = rows[:, -2:].view(torch.int32).long().unbind(dim=1)
    return Labelled(rows[:, :-2], labels, items)
