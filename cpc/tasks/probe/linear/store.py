"""Labelled features on disk, so that memory use stays the same however large the data is."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import torch
from torch import Tensor

BLOCK_ROWS = 32
"""The rows that are read together when shuffling, since one read for each row would be slow."""
BUFFER_ROWS = 2**16
"""The most rows that are shuffled together."""
BUFFER_VALUES = 2**26
"""The most values that are shuffled together, which limits the rows if they are wide."""
SCAN_ROWS = 8192
"""The rows that are read together when searching the whole file."""


class LabelledFeatures(NamedTuple):
    """Rows of features with their labels. A row is what has a label, such as a frame or an image.

    Attributes:
        features: The features [rows, dim].
        labels: The label [rows] of each row.
        items: The item [rows] of the shards that each row comes from.
    """

    features: Tensor
    labels: Tensor
    items: Tensor


class FeatureStore:
    """Writes `pieces` to an empty binary `file`, and reads them back in order or shuffled.

    A row in the file has dim + 2 values of four bytes: the features in float32, and then the label
    and the item in int32. The caller keeps the file open, and closes it.

    Attributes:
        rows: The number of rows.
        dim: The width of the features, or 0 if there are no rows.
        label_counts: The number of rows that have each label.
        buffer_rows: About the most rows in one of the `buffers`.
    """

    def __init__(self, file: BinaryIO, pieces: Iterable[LabelledFeatures]) -> None:
        self._file = file
        self.rows = 0
        self.dim = 0
        self.label_counts: Counter[int] = Counter()
        for piece in pieces:
            file.write(_pack(piece).numpy().data)
            self.label_counts.update(piece.labels.tolist())
            self.rows += len(piece.labels)
            self.dim = piece.features.shape[1]
        self.buffer_rows = min(BUFFER_ROWS, BUFFER_VALUES // max(1, self.dim))

    def in_order(self, size: int) -> Iterator[LabelledFeatures]:
        """Yield every row once, in the order of writing, in pieces of up to `size` rows."""
        for start in range(0, self.rows, size):
            yield _unpack(self._read([start], size))

    def buffers(self, generator: torch.Generator) -> Iterator[LabelledFeatures]:
        """Yield every row once, in a random order, in large pieces of about equal size.

        A piece is made of random blocks of the file, whose rows are then shuffled in memory.
        """
        blocks = torch.randperm(math.ceil(self.rows / BLOCK_ROWS), generator=generator)
        for buffer_blocks in blocks.tensor_split(math.ceil(self.rows / self.buffer_rows)):
            rows = self._read(sorted((buffer_blocks * BLOCK_ROWS).tolist()), BLOCK_ROWS)
            rows = rows.index_select(0, torch.randperm(len(rows), generator=generator))
            yield _unpack(rows)

    def batches(self, size: int, generator: torch.Generator) -> Iterator[LabelledFeatures]:
        """Yield shuffled batches of about `size` rows, without end."""
        while True:
            for buffer in self.buffers(generator):
                num_batches = max(1, len(buffer.labels) // size)
                yield from map(
                    LabelledFeatures,
                    buffer.features.tensor_split(num_batches),
                    buffer.labels.tensor_split(num_batches),
                    buffer.items.tensor_split(num_batches),
                )

    def of_items(self, items: Tensor) -> Iterator[LabelledFeatures]:
        """Yield the rows that come from any of `items`, in the order of writing."""
        for piece in self.in_order(SCAN_ROWS):
            is_wanted = torch.isin(piece.items, items)
            if is_wanted.any():
                yield LabelledFeatures(*(column[is_wanted] for column in piece))

    def _read(self, starts: list[int], size: int) -> Tensor:
        """Read up to `size` packed rows from each of `starts`, into one tensor [rows, dim + 2]."""
        rows = torch.empty(len(starts) * size, self.dim + 2)
        row_bytes = 4 * (self.dim + 2)
        memory = rows.numpy().data.cast("B")
        filled = 0
        for start in starts:
            self._file.seek(start * row_bytes)
            destination = memory[filled : filled + size * row_bytes]
            filled += self._file.readinto(destination)  # type: ignore[attr-defined]
        return rows[: filled // row_bytes]


def _pack(piece: LabelledFeatures) -> Tensor:
    """Return the rows [rows, dim + 2] as the file holds them. The integers keep their bits."""
    integers = torch.stack([piece.labels, piece.items], dim=1).int()
    return torch.cat([piece.features.float(), integers.view(torch.float32)], dim=1)


def _unpack(rows: Tensor) -> LabelledFeatures:
    labels, items = rows[:, -2:].view(torch.int32).long().unbind(dim=1)
    return LabelledFeatures(rows[:, :-2], labels, items)
