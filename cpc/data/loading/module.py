"""The one DataModule, for every modality."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import rank_zero_info

from cpc import ranks
from cpc.data.decoders import Decoder
from cpc.data.loading import held_out as yardstick_data
from cpc.data.loading.batches import Batch, Batches
from cpc.data.loading.loader import Loader
from cpc.data.loading.streaming.sources import Source, find_locations, inspect
from cpc.data.loading.streaming.stream import Position, Stream, share
from cpc.data.shards import Shards
from cpc.errors import InputError, require_positive
from cpc.hardware import usable_cores


class ShardDataModule(pl.LightningDataModule):
    """Training batches, as one endless epoch. A prepared folder's test split is never read.

    Args:
        path: A folder written by `cpc prepare`. Or WebDataset shards to stream: a file, folder,
            pattern or http(s) URL, or a .txt file that lists such.
        decoder: Turns an item into the encoder's input.
        batch_size: Windows or images a step, in each process.
        num_workers: Loader processes. The default is none on a CPU, and up to 4 for a GPU.
        buffer_megabytes: For streamed shards, how much decoded data a process shuffles together.
        skip_bad: For streamed shards, name an undecodable file and go on without it.
        held_out: Training files to set aside for the held-out figures. The default is about 5%.
        seed: Fixes the order of the data, and its augmentation.
    """

    def __init__(
        self,
        path: str | Path,
        decoder: Decoder,
        batch_size: int = 8,
        num_workers: int | None = None,
        buffer_megabytes: float = 512,
        skip_bad: bool = False,
        held_out: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        require_positive(batch_size=batch_size, buffer_megabytes=buffer_megabytes)
        if min(num_workers or 0, held_out or 0) < 0:
            raise InputError("num_workers and held_out cannot be negative; use 0 or more.")
        self._locations = find_locations(str(path)) or []
        self.shards = None if self._locations else Shards(path)
        if self.shards and (modality := self.shards.manifest.modality) != decoder.modality:
            raise InputError(f"{path} holds {modality}, not {decoder.modality}; change the recipe.")
        if not self.shards and not decoder.suffixes:
            raise InputError(f"{decoder.modality} cannot be streamed; run `cpc prepare` first.")
        self.decoder, self.batch_size, self.num_workers = decoder, batch_size, num_workers
        self.buffer_megabytes, self.skip_bad = buffer_megabytes, skip_bad
        self.seed = seed
        self.speaker_run = 1  # The task raises this for same-speaker negatives.
        self._wanted, self._is_set_up = held_out, False
        self.held_out: yardstick_data.HeldOut | None = None
        self._sources: list[Source] = []
        self._position = json.dumps(Position())

    def setup(self, stage: str) -> None:
        if self._is_set_up:
            return
        if self.shards:
            held = yardstick_data.choose_files(self.shards, self._wanted)
            self._items = np.setdiff1d(self.shards.pretraining_items(), held)
            if len(held) and ranks.rank() == 0:
                data = self.shards, held, self._items, self.decoder
                self.held_out = yardstick_data.from_folder(*data)
        else:
            self._sources = ranks.from_first(self._open_streams)
        self._is_set_up = True

    def _open_streams(self) -> list[Source]:
        sources = inspect(self._locations)
        self.held_out, counts = yardstick_data.from_streams(sources, self.decoder, self._wanted)
        return [replace(each, withheld=n) for each, n in zip(sources, counts, strict=True)]

    @property
    def record(self) -> dict[str, Any]:
        """What a run notes of its data. Call `setup` first."""
        heads = repr([(each.size, each.head_crc32) for each in self._sources]).encode()
        return {
            "data_crc32": self.shards.manifest.content_crc32 if self.shards else zlib.crc32(heads),
            "data_folder": str(self.shards.folder.resolve()) if self.shards else None,
            "modality": self.decoder.modality,
        }

    @property
    def fingerprints(self) -> torch.Tensor | None:
        """Those of the files that are trained on, if they are prepared. Call `setup` first."""
        return torch.tensor(self.shards.index["fingerprint"][self._items]) if self.shards else None

    def train_dataloader(self) -> Loader:
        trainer = self.trainer
        assert trainer is not None
        on_gpu, workers = trainer.strategy.root_device.type == "cuda", self.num_workers
        if workers is None:
            workers = min(4, max(1, usable_cores() // trainer.num_devices - 1)) if on_gpu else 0
        if self.shards:
            batches, numbers = self.batches(trainer.accumulate_grad_batches), _BatchNumbers(trainer)
            self.loader = Loader(batches, sampler=numbers, num_workers=workers, pin_memory=on_gpu)
        else:  # One process keeps the order; it decodes on threads.
            stream = self._stream(trainer)
            self.loader = Loader(stream, num_workers=min(1, workers), pin_memory=on_gpu)
        return self.loader

    def batches(self, accumulation: int = 1) -> Batches:
        assert self.shards is not None
        self.setup("fit")
        if self.speaker_run > 1 and not self.shards.groups:
            raise InputError(f"{self.shards.folder} has no speakers; change --model.negatives.")
        batches = Batches(
            self.shards,
            self._items,
            self.decoder,
            batch_size=self.batch_size,
            seed=self.seed,
            speaker_run=self.speaker_run,
            rank=ranks.rank(),
            world_size=ranks.count(),
            accumulation=accumulation,
        )
        if len(unused := batches.sampler.unused_groups):
            names = ", ".join(self.shards.groups[each] for each in unused)
            rank_zero_info(f"Left out, as too short to fill --model.pool_size: {names}")
        return batches

    def _stream(self, trainer: pl.Trainer) -> Stream:
        if self.speaker_run > 1:
            raise InputError("same-speaker negatives need speakers; run `cpc prepare` first.")
        return Stream(
            share(self._sources, rank=ranks.rank(), world_size=ranks.count(), seed=self.seed),
            self.decoder,
            batch_size=self.batch_size,
            accumulation=trainer.accumulate_grad_batches,
            buffer_bytes=int(self.buffer_megabytes * 2**20),
            skip_bad=self.skip_bad,
            seed=(self.seed, ranks.rank()),
            position=Position(*json.loads(self._position)),
            first=next(iter(_BatchNumbers(trainer))),
        )

    def on_before_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        self._position = batch.position  # Not in the loader, which runs ahead.
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {} if self.shards else {"positions": ranks.from_all(self._position)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        positions = state_dict["positions"]
        if len(positions) == ranks.count():
            self._position = positions[ranks.rank()]
        else:  # The shares are new, so each rank begins a sweep in an order not yet used.
            sweep = max(Position(*json.loads(each)).sweep for each in positions)
            self._position = json.dumps(Position(sweep + 1))


class _BatchNumbers:
    """Counts on from where the trainer is, so that a resumed run replays nothing."""

    def __init__(self, trainer: pl.Trainer) -> None:
        self._trainer = trainer

    def __iter__(self) -> Iterator[int]:
        return count(self._trainer.global_step * self._trainer.accumulate_grad_batches)
