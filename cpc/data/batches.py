"""The endless, numbered sequence of one rank's training batches."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from cpc.data.decoders import Decoder
from cpc.data.sampler import WindowSampler
from cpc.data.shards import Integers, Shards


class Batch(NamedTuple):
    inputs: Tensor
    lengths: Tensor  # How much of each input is not padding.
    number: int


class Batches(Dataset[Batch]):
    """Indexed by batch number. Each `speaker_run` consecutive windows share a speaker."""

    def __init__(
        self,
        shards: Shards,
        items: Integers,
        decoder: Decoder,
        *,
        batch_size: int,
        seed: int,
        speaker_run: int = 1,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self._shards, self._items, self._decoder = shards, items, decoder
        self._share = slice(rank * batch_size, (rank + 1) * batch_size)
        rows = shards.index[items]
        self.sampler = WindowSampler(
            rows["length"],
            rows["group"] if speaker_run > 1 else np.zeros_like(items),
            window=decoder.window,
            size=batch_size * world_size,
            run=speaker_run,
            seed=seed,
        )

    def windows(self, number: int) -> tuple[Integers, Integers]:
        """The item and the start of each of this rank's windows."""
        chosen, starts = self.sampler.draw(number)
        return self._items[chosen[self._share]], starts[self._share]

    def __getitem__(self, number: int) -> Batch:
        items, starts = self.windows(number)
        lengths = np.minimum(self._shards.index["length"][items], self._decoder.window)
        inputs = self._decoder.decode(self._shards, items, starts)
        return Batch(inputs, torch.from_numpy(lengths), number)
