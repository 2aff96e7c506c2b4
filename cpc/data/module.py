"""The one DataModule, for every modality."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import rank_zero_info
from torch.utils.data import DataLoader

from cpc.data.batches import Batch, Batches
from cpc.data.decoders import Decoder
from cpc.data.shards import Shards
from cpc.errors import InputError, require_positive
from cpc.hardware import usable_cores


class ShardDataModule(pl.LightningDataModule):
    """Batches from the training split, as one endless epoch. The test split is never read.

    Args:
        path: A folder written by `cpc prepare`.
        decoder: Turns an item into the encoder's input.
        batch_size: Windows a step, in each process.
        num_workers: Loader processes. The default is none on a CPU, and up to 4 for a GPU.
    """

    def __init__(
        self,
        path: str | Path,
        decoder: Decoder,
        batch_size: int = 8,
        num_workers: int | None = None,
    ) -> None:
        super().__init__()
        require_positive(batch_size=batch_size)
        self.shards = Shards(path)
        if (modality := self.shards.manifest.modality) != decoder.modality:
            raise InputError(f"{path} holds {modality}, not {decoder.modality}; change the recipe.")
        self.decoder, self.batch_size, self.num_workers = decoder, batch_size, num_workers
        self.seed = torch.initial_seed()  # As set by seed_everything.
        self.speaker_run = 1  # The task raises this for same-speaker negatives.

    def batches(self, *, rank: int = 0, world_size: int = 1) -> Batches:
        return Batches(
            self.shards,
            self.shards.items("train"),
            self.decoder,
            batch_size=self.batch_size,
            seed=self.seed,
            speaker_run=self.speaker_run,
            rank=rank,
            world_size=world_size,
        )

    def train_dataloader(self) -> DataLoader[Batch]:
        trainer = self.trainer
        assert trainer is not None
        batches = self.batches(rank=trainer.global_rank, world_size=trainer.world_size)
        if len(unused := batches.sampler.unused_groups):
            speakers = ", ".join(self.shards.manifest.classes["speaker"][each] for each in unused)
            rank_zero_info(f"Left out, with too little audio to fill a batch: speakers {speakers}")
        on_gpu, workers = trainer.strategy.root_device.type == "cuda", self.num_workers
        if workers is None:
            workers = min(4, max(1, usable_cores() // trainer.num_devices - 1)) if on_gpu else 0
        return DataLoader(
            batches,
            batch_size=None,
            sampler=_BatchNumbers(trainer),
            num_workers=workers,
            pin_memory=on_gpu,
        )


class _BatchNumbers:
    """Counts on from where the trainer is, so that a resumed run replays nothing."""

    def __init__(self, trainer: pl.Trainer) -> None:
        self._trainer = trainer

    def __iter__(self) -> Iterator[int]:
        return count(self._trainer.global_step * self._trainer.accumulate_grad_batches)
