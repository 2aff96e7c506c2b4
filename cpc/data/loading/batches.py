"""The numbered sequence of one rank's batches."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from cpc.data.decoders import Crops, Decoder
from cpc.data.loading.sampler import WindowSampler
from cpc.data.shards import Integers, Shards


class Batch(NamedTuple):
    """One rank's batch. All its randomness follows from `seed` and `number`.

    Attributes:
        inputs: The encoder's inputs, [B, ...].
        lengths: How much of each input is not padding, [B].
        number: Its place among the run's batches, from 0.
        position: Where a stream stands after this batch.
        seed: The seed of the run.
    """

    inputs: Tensor
    lengths: Tensor
    number: int
    position: str = ""
    seed: int = 0

    def shared_seed(self) -> int:
        """Return a seed for this batch that is the same on every rank."""
        return self._derived_seed(1)

    def seed_of_rank(self, rank: int) -> int:
        """Return a seed for this batch that is particular to `rank`."""
        return self._derived_seed(rank + 2)

    def _derived_seed(self, stream: int) -> int:
        sequence = np.random.SeedSequence([self.seed, self.number, stream])
        return int(sequence.generate_state(1, np.uint64)[0])


class Batches(Dataset[Batch]):
    """One rank's random batches of `items`, indexed by the batch's number.

    Each `speaker_run` consecutive windows share a speaker.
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
        self._shards = shards
        self._items = items
        self._decoder = decoder
        self._seed = seed
        self._rank = rank
        self._accumulation = accumulation
        self._step_shape = accumulation, world_size, batch_size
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
        """Return this rank's share of the crops of batch `number`."""
        step, batch_in_step = divmod(number, self._accumulation)
        share = batch_in_step, self._rank
        chosen, starts = self.sampler.draw(step)
        places = np.random.default_rng([self._seed, step, 1]).random((*self._step_shape, 2))
        items = self._items[chosen.reshape(self._step_shape)[share]]
        return Crops(items, starts.reshape(self._step_shape)[share], places[share])

    def __getitem__(self, number: int) -> Batch:
        crops = self.crops(number)
        lengths = np.minimum(self._shards.index["length"][crops.items], self._decoder.window)
        return Batch(self._decoder.decode(self._shards, crops), torch.from_numpy(lengths), number)


class CentreBatches(Dataset[Batch]):
    """The middle of each image of `items` once, in order."""

    def __init__(self, shards: Shards, items: Integers, decoder: Decoder, *, size: int) -> None:
        self._shards = shards
        self._items = items
        self._decoder = decoder
        self._size = size

    def __len__(self) -> int:
        return math.ceil(len(self._items) / self._size)

    def crops(self, number: int) -> Crops:
        """Return the crops of batch `number`."""
        items = self._items[number * self._size :][: self._size]
        return Crops(items, np.zeros_like(items), np.full((len(items), 2), 0.5))

    def __getitem__(self, number: int) -> Batch:
        inputs = self._decoder.decode(self._shards, self.crops(number))
        return Batch(inputs, torch.ones(len(inputs), dtype=torch.int64), number)
