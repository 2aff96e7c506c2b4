"""The numbered sequence of one rank's batches."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from cpc.data.decoders import Crops, Decoder
from cpc.data.loading.sampler import WindowSampler
from cpc.data.shards import Integers, Shards


class Batch(NamedTuple):
    inputs: Tensor
    lengths: Tensor  # How much of each input is not padding.
    number: int
    position: str = ""  # Where a stream stands after this batch.


class Batches(Dataset[Batch]):
    """Indexed by batch number. Each `speaker_run` consecutive windows share a speaker.

    The windows of a whole step are drawn at once, for all ranks and all `accumulation` batches.
    """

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
        accumulation: int = 1,
    ) -> None:
        self._shards, self._items, self._decoder = shards, items, decoder
        self._seed, self._rank, self._layout = seed, rank, (accumulation, world_size, batch_size)
        rows = shards.index[items]
        self.sampler = WindowSampler(
            rows["length"],
            rows["group"] if speaker_run > 1 else np.zeros_like(items),
            window=decoder.window,
            size=accumulation * world_size * batch_size,
            run=speaker_run,
            seed=seed,
        )

    def crops(self, number: int) -> Crops:
        """This rank's share of batch `number`."""
        step, turn = divmod(number, self._layout[0])
        drawn = self.sampler.draw(step)
        chosen, starts = (each.reshape(self._layout)[turn, self._rank] for each in drawn)
        places = np.random.default_rng([self._seed, step, 1]).random((*self._layout, 2))
        return Crops(self._items[chosen], starts, places[turn, self._rank])

    def __getitem__(self, number: int) -> Batch:
        crops = self.crops(number)
        lengths = np.minimum(self._shards.index["length"][crops.items], self._decoder.window)
        return Batch(self._decoder.decode(self._shards, crops), torch.from_numpy(lengths), number)


class CentreBatches(Dataset[Batch]):
    """The middle of each image of `items` once, in order."""

    def __init__(self, shards: Shards, items: Integers, decoder: Decoder, *, size: int) -> None:
        self._shards, self._items, self._decoder, self._size = shards, items, decoder, size

    def __len__(self) -> int:
        return -(len(self._items) // -self._size)

    def crops(self, number: int) -> Crops:
        items = self._items[number * self._size :][: self._size]
        return Crops(items, np.zeros_like(items), np.full((len(items), 2), 0.5))

    def __getitem__(self, number: int) -> Batch:
        inputs = self._decoder.decode(self._shards, self.crops(number))
        return Batch(inputs, torch.ones(len(inputs), dtype=torch.int64), number)
