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
        self._rank, self._layout = rank, (accumulation, world_size, batch_size)
        rows = shards.index[items]
        self.sampler = WindowSampler(
            rows["length"],
            rows["group"] if speaker_run > 1 else np.zeros_like(items),
            window=decoder.window,
            size=accumulation * world_size * batch_size,
            run=speaker_run,
            seed=seed,
        )

    def windows(self, number: int) -> tuple[Integers, Integers]:
        """The item and the start of each of this rank's windows."""
        step, turn = divmod(number, self._layout[0])
        drawn = self.sampler.draw(step)
        chosen, starts = (each.reshape(self._layout)[turn, self._rank] for each in drawn)
        return self._items[chosen], starts

    def __getitem__(self, number: int) -> Batch:
        items, starts = self.windows(number)
        lengths = np.minimum(self._shards.index["length"][items], self._decoder.window)
        inputs = self._decoder.decode(self._shards, items, starts)
        return Batch(inputs, torch.from_numpy(lengths), number)
